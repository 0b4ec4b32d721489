"""The networks that turn pictures into features."""

import torch

from extractors.backbones.base import Backbone, Features, ImageBackbone, PooledShots
from extractors.backbones.c3d import load_c3d
from extractors.backbones.classic import load_googlenet, load_vgg19
from extractors.backbones.flow import Flow
from extractors.backbones.hugging_face import HuggingFaceBackbone, load_hugging_face
from extractors.backbones.user_backbones import check_output, load_user_backbone
from extractors.backbones.video_networks import load_torchvision_network
from extractors.backbones.vision_tower import load_vision_tower
from extractors.config import BackboneConfig, TemporalConfig, VisionConfig
from extractors.errors import ExtractorError
from extractors.streams import flag_of, stream_of
from extractors.video.sampling import PictureKind
from vfib_common.int8 import is_mostly_linear, quantise

__all__ = ["Backbone", "Features", "ImageBackbone", "load_backbone"]


def load_backbone(config: BackboneConfig, *, before_slow_work: bool = True) -> Backbone:
    """The backbone of a stream, on the CPU, in float32. Downloads its weights if need be.

    A published image model is tried on made-up pictures only `before_slow_work`.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # for `weights = random`
        backbone = _load(config)
    if stream_of(config).source == PictureKind.SHOT and isinstance(backbone, ImageBackbone | HuggingFaceBackbone):
        backbone = PooledShots(backbone)
    backbone.eval().requires_grad_(False)
    if config.is_user_code or config.sampling or (config.hugging_face_name and before_slow_work):
        check_output(backbone, config)
    if config.int8:
        if config.backbone in config.built_in or not is_mostly_linear(backbone):
            raise ExtractorError(
                f"{config.backbone} is not a transformer, and would be no faster in int8; "
                f"leave out {flag_of(config, 'int8')}"
            )
        quantise(backbone)
    return backbone


def _load(config: BackboneConfig) -> Backbone:
    if isinstance(config, VisionConfig):
        return load_vision_tower(config)
    if config.is_user_code:
        return load_user_backbone(config)
    if config.hugging_face_name:
        return load_hugging_face(config)
    if config.timm_name:
        from extractors.backbones.timm_models import load_timm

        return load_timm(config)
    if isinstance(config, TemporalConfig) and config.torchvision_name:
        return load_torchvision_network(config)
    if isinstance(config, TemporalConfig) and config.backbone == "flow":
        return Flow(config)
    if isinstance(config, TemporalConfig) and config.backbone == "c3d":
        return load_c3d(config)
    return load_vgg19(config) if config.backbone == "vgg19" else load_googlenet(config)
