"""Image and image-text models of transformers, each with its own preprocessing. No remote code is ever run."""

import importlib.util
import math
from typing import Any

import torch
from torch import Tensor

from extractors.backbones.base import Backbone, Features, regions
from extractors.backbones.video_networks import load_hugging_face_network
from extractors.config import BackboneConfig
from extractors.errors import ExtractorError
from extractors.model_cards import FRAME_SECONDS_BY_MODEL_TYPE, model_settings
from extractors.streams import flag_of, stream_of
from extractors.video.sampling import KEY_FRAME_SIDE, PictureKind
from vfib_common.cpu_kernels import keep_tokens_in_rows
from vfib_common.hub_files import PROCESSOR, HubError, model_folder
from vfib_common.hub_loading import build_model, load, load_model, resizes_only_on_cpu

_TEXT_TOWER = ("text_model", "text_projection")


class HuggingFaceBackbone(Backbone):
    """The grid is the patch tokens, or the last feature map.

    The vector is the image embedding of an image-text model, which is in the space of its text embeddings. Otherwise
    it is the pooled output, or the grid's mean where the weights have no pooler.
    """

    def __init__(self, model: Any, processor: Any, *, has_pooler: bool = True) -> None:
        super().__init__()
        self.model, self._processor, self._has_pooler = model, processor, has_pooler
        keep_tokens_in_rows(model)
        key_frame = torch.zeros(1, 3, KEY_FRAME_SIDE, KEY_FRAME_SIDE, dtype=torch.uint8)
        self.pixels_per_picture = self._prepare(key_frame)["pixel_values"].numel() // 3

    def _prepare(self, pixels: Tensor) -> Any:
        images = pixels.cpu() if resizes_only_on_cpu(self._processor) else pixels
        inputs = self._processor(images=images, input_data_format="channels_first", return_tensors="pt")
        return inputs.to(device=pixels.device, dtype=self.model.dtype)

    def forward(self, pixels: Tensor) -> Features:
        output = getattr(self.model, "get_image_features", self.model)(**self._prepare(pixels))
        states = output.last_hidden_state
        # Class and register tokens come first, so the patches are the largest square at the end.
        grid = regions(states) if states.ndim == 4 else states[:, -(math.isqrt(states.shape[1]) ** 2) :]
        pooled = getattr(output, "pooler_output", None) if self._has_pooler else None
        return Features(grid.mean(1) if pooled is None else pooled.flatten(1), grid)


def load_hugging_face(config: BackboneConfig) -> Backbone:
    name, flag = str(config.hugging_face_name), flag_of(config, "backbone")
    if not importlib.util.find_spec("transformers"):
        raise ExtractorError(f'{config.backbone} needs transformers; run `pip install ".[lm]"` in the checkout')
    if config.weights_file:
        raise ExtractorError(
            f"{config.backbone} takes no weights file; save the model to a folder and pass {flag} FOLDER"
        )
    is_random = config.weights == "random"
    try:
        folder = model_folder(name, config.revision, [PROCESSOR], weights=not is_random)
        if model_settings(folder).get("model_type") in FRAME_SECONDS_BY_MODEL_TYPE:
            if stream_of(config).source != PictureKind.SHOT:
                raise ExtractorError(f"{config.backbone} is a video network; pass it as --temporal-backbone")
            return load_hugging_face_network(config, folder)
        processor = load("AutoImageProcessor", folder)
        model, missing = (build_model("AutoModel", folder), set()) if is_random else load_model("AutoModel", folder)
    except HubError as error:
        advice = error.advice or (
            f"{flag} must be an image or image-text model of transformers, such as hf/facebook/dinov2-small, "
            "or a folder with its weights and preprocessor_config.json"
        )
        raise ExtractorError(f"{config.backbone} cannot be loaded ({error}); {advice}") from None
    # transformers fills gaps with random weights. A classifier's file has no pooler, which is then left out.
    if lacking := sorted(key for key in missing if not key.startswith(("pooler.", *_TEXT_TOWER))):
        raise ExtractorError(f"{config.backbone} has no weights for {lacking[0]}; choose another {flag}")
    for unused in _TEXT_TOWER:
        if hasattr(model, unused):
            delattr(model, unused)
    return HuggingFaceBackbone(model, processor, has_pooler=not any(key.startswith("pooler.") for key in missing))
