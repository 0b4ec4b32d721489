"""The part of a vision-language model that turns a picture into tokens. No remote code is ever run."""

import inspect
from typing import Any

import torch
from torch import Tensor

from extractors.backbones.base import Backbone, Features
from extractors.config import VisionConfig
from extractors.errors import ExtractorError
from extractors.video.sampling import KEY_FRAME_SIDE
from vfib_common.cpu_kernels import keep_tokens_in_rows
from vfib_common.hub_files import PROCESSOR, TOKENIZER, HubError, model_folder
from vfib_common.hub_loading import CHAT_MODEL, load_chat_processor, load_model, resizes_only_on_cpu


class VisionTower(Backbone):
    """A key frame's vector is all of its tokens, one after another.

    Some models, such as Qwen3-VL, also feed the picture into their first layers. Those tokens follow, layer by layer.
    """

    pixels_per_picture = 2 * KEY_FRAME_SIDE**2

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model, self._processor = model, processor
        keep_tokens_in_rows(model)
        self._inputs = set(inspect.signature(model.get_image_features).parameters)

    def forward(self, pixels: Tensor) -> Features:
        pictures = [[picture] for picture in (pixels.cpu() if resizes_only_on_cpu(self._processor) else pixels)]
        inputs = self._processor(images=pictures, input_data_format="channels_first", return_tensors="pt")
        inputs = inputs.to(device=pixels.device, dtype=self.model.dtype)
        output = self.model.get_image_features(**{name: inputs[name] for name in inputs.keys() & self._inputs})
        levels = [output.pooler_output, *(output.get("deepstack_features") or ())]
        return Features(torch.cat([torch.cat(list(level)).reshape(len(pixels), -1) for level in levels], 1))


def load_vision_tower(config: VisionConfig) -> Backbone:
    name = str(config.hugging_face_name)
    try:
        folder = model_folder(name, config.revision, [TOKENIZER, PROCESSOR])
        processor = load_chat_processor(folder).image_processor
        whole, missing = load_model(CHAT_MODEL, folder, dtype="auto")  # the language model is never widened
        if missing or not hasattr(whole.base_model, "get_image_features"):
            raise HubError("it has no trained vision tower")
    except (HubError, AttributeError) as error:
        advice = getattr(error, "advice", "") or "--vlm-model must be a generative vision-language model"
        raise ExtractorError(f"{name} cannot be loaded ({error}); {advice}") from None
    model, decoder = whole.base_model, whole.get_decoder()
    for part in [part for part, module in model.named_children() if module is decoder]:
        delattr(model, part)
    return VisionTower(model.float(), processor)
