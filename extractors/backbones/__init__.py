"""The networks that turn pictures into features."""

import torch

from extractors.backbones.base import Backbone, ImageBackbone, PooledShots
from extractors.backbones.c3d import load_c3d
from extractors.backbones.classic import load_googlenet, load_vgg19
from extractors.config import BackboneConfig, TemporalConfig

__all__ = ["Backbone", "load_backbone"]


def load_backbone(config: BackboneConfig) -> Backbone:
    """The backbone of a spatial or temporal stream, on the CPU, in float32. Downloads its weights if need be."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # for `weights = random`
        if not isinstance(config, TemporalConfig):
            backbone: Backbone = _image_backbone(config)
        elif config.backbone == "c3d":
            backbone = load_c3d(config)
        else:
            backbone = PooledShots(_image_backbone(config))
    return backbone.eval().requires_grad_(False)


def _image_backbone(config: BackboneConfig) -> ImageBackbone:
    if config.backbone.startswith("timm/"):
        from extractors.backbones.timm_models import load_timm

        return load_timm(config)
    return load_vgg19(config) if config.backbone == "vgg19" else load_googlenet(config)
