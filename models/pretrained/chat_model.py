"""Loading a chat model that reads pictures: once, in the precision that the device has, on as many GPUs as it needs."""

import inspect
import math
import os
from typing import Any, NamedTuple

import torch

from models.errors import ModelError
from models.learning import processes
from models.method_settings import VisionLanguageConfig
from models.pretrained import hub
from vfib_common.bfloat16 import bfloat16_pays
from vfib_common.guard import current_guard
from vfib_common.hub_loading import CHAT_MODEL, build_model, load_chat_processor, load_model

_SHARE_FOR_WEIGHTS = 0.85
"""Of a GPU's free memory. The rest is for the activations."""
TOKENS_OF_A_PICTURE = 128
_TOKENS_OF_SENTENCES = 256


class ChatModelOutline(NamedTuple):
    processor: Any
    empty_model: Any
    """Its layers and their sizes, without weights."""


def outline_chat_model(config: VisionLanguageConfig) -> ChatModelOutline:
    """Fetches the model and checks its kind. This reads no weights, so it can run on a cluster's login node."""
    folder = hub.fetch(config)
    with hub.loading(config.model, _advice(config)):
        with torch.device("meta"):
            model = build_model(CHAT_MODEL, folder)
        processor = load_chat_processor(folder)
    if model.config.is_encoder_decoder or not getattr(processor, "chat_template", None):
        raise ModelError(f"{config.model} is not a chat model that reads pictures; {_advice(config)}")
    hub.check_tokenizer(processor.tokenizer, model, config.model)
    return ChatModelOutline(processor, model)


def load_chat_model(
    config: VisionLanguageConfig, empty_model: Any, device: torch.device, dtype: torch.dtype, *, trains: bool = False
) -> Any:
    """The weights go straight from their files to the device."""
    placement = _placement(config, _bytes_needed(config, empty_model, dtype.itemsize, trains=trains), device)
    with hub.loading(config.model, _advice(config)):
        model, missing = load_model(CHAT_MODEL, hub.fetch(config), dtype=dtype, **placement)
    if missing:
        raise ModelError(f"{config.model} has no weights for {min(missing)}; {_advice(config)}")
    return model


def _advice(config: VisionLanguageConfig) -> str:
    return f"{config.flag} must be a generative vision-language model, such as {VisionLanguageConfig().model}"


def takes_stored_tokens(model: Any) -> bool:
    return "mm_encoder_outputs" in inspect.signature(model.forward).parameters and hasattr(
        model.config, "image_token_id"
    )


def check_takes_stored_tokens(config: VisionLanguageConfig, empty_model: Any) -> None:
    if not takes_stored_tokens(empty_model):
        raise ModelError(
            f"{config.model} cannot be given the stored output of its vision tower in this version of transformers; "
            f"upgrade transformers, choose another {config.flag}, or use --model-variant vlm without --vision-store"
        )


def check_memory(config: VisionLanguageConfig, device: torch.device, *, trains: bool = False) -> None:
    """Raise if the model will not fit. This reads no weights."""
    model = outline_chat_model(config).empty_model
    number_size = 2 if bfloat16_pays(model, device) and current_guard().enabled else 4
    _placement(config, _bytes_needed(config, model, number_size, trains=trains), device)


def _bytes_needed(config: VisionLanguageConfig, model: Any, number_size: int, *, trains: bool) -> int:
    return model.num_parameters() * number_size + (_training_bytes(config, model, number_size) if trains else 0)


def _training_bytes(config: VisionLanguageConfig, model: Any, number_size: int) -> int:
    """A rough count of what the backward pass keeps of one clip: each layer's activations, and the scores."""
    text = model.config.get_text_config()
    in_a_layer = 10 * text.hidden_size + 4 * getattr(text, "intermediate_size", 4 * text.hidden_size)
    tokens = TOKENS_OF_A_PICTURE * config.frames + _TOKENS_OF_SENTENCES
    return tokens * text.num_hidden_layers * in_a_layer * number_size + _TOKENS_OF_SENTENCES * text.vocab_size * 12


def _placement(config: VisionLanguageConfig, size: int, device: torch.device) -> dict[str, Any]:
    """What tells transformers where the weights go. With several GPUs, accelerate moves the activations along."""
    smaller = f"choose a smaller {config.flag}" + (f" or fewer --{config.section}-frames" if config.frames > 1 else "")
    needs = f"{config.model} needs {size / 1e9:.1f} GB"
    if device.type != "cuda":
        if size > (memory := _memory_of_this_job()):
            raise ModelError(f"{needs}, and this machine or job has {memory / 1e9:.1f}; {smaller}, or use a GPU")
        return {}
    if size <= _room_on(device):
        return {"device_map": {"": device}}
    if processes.count() > 1:
        raise ModelError(
            f"{needs} on each GPU; leave out --run-processes, so that it is spread over them, or {smaller}"
        )
    room = {gpu: _room_on(torch.device("cuda", gpu)) for gpu in range(torch.cuda.device_count())}
    if size > sum(room.values()):
        raise ModelError(
            f"{needs}, and the {len(room)} visible GPU(s) have room for {sum(room.values()) / 1e9:.1f}; "
            f"give the run more GPUs (--slurm-gpus), or {smaller}"
        )
    return {"device_map": "balanced", "max_memory": room}


def _memory_of_this_job() -> float:
    in_slurm = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) << 20 or math.inf
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), in_slurm)


def _room_on(gpu: torch.device) -> int:
    return int(_SHARE_FOR_WEIGHTS * torch.cuda.mem_get_info(gpu)[0])
