"""Every load through transformers goes through here: always from a local folder, and with no code from the hub."""

import os
from pathlib import Path
from typing import Any

import torch

from vfib_common.hub_files import explaining_failures

CHAT_MODEL = "AutoModelForImageTextToText"
"""The class of transformers that loads a vision-language model."""
_LANCZOS = 1
"""Its number in Pillow, by which the files of a processor name it."""


def load_model(auto_class: str, folder: Path, **options: Any) -> tuple[Any, set[str]]:
    """The frozen model, by default in float32 on the CPU, and the names of the tensors that its files lack.

    transformers initialises missing tensors randomly, so the caller must check those names.
    """
    # On a GPU, transformers would fetch and run kernels from the hub: by default, and wherever a config names one.
    no_kernels = {"use_kernels": False, "attn_implementation": None}
    model, found = load(
        auto_class, folder, **{"dtype": torch.float32} | options, **no_kernels, output_loading_info=True
    )
    return model.requires_grad_(False), set(found["missing_keys"])


def build_model(auto_class: str, folder: Path) -> Any:
    """The model that the folder describes, with random weights. Under `torch.device("meta")` it takes no memory."""
    config = load("AutoConfig", folder)
    with explaining_failures(str(folder)):
        return _auto(auto_class).from_config(
            config, dtype=torch.float32, attn_implementation=None, trust_remote_code=False
        )


def load(auto_class: str, folder: Path, **options: Any) -> Any:
    """A tokenizer, a processor or a config, by the name of its class in transformers, such as `AutoTokenizer`."""
    with explaining_failures(str(folder)):
        return _auto(auto_class).from_pretrained(folder, trust_remote_code=False, local_files_only=True, **options)


def load_chat_processor(folder: Path) -> Any:
    """That of a vision-language model. It never cuts a picture up, since a key frame is no larger than one tile."""
    processor = load("AutoProcessor", folder)
    if getattr(getattr(processor, "image_processor", None), "do_image_splitting", False):
        processor.image_processor.do_image_splitting = False
    return processor


def resizes_only_on_cpu(image_processor: Any) -> bool:
    """On a GPU, transformers would take BICUBIC for LANCZOS, and features would differ under the same key."""
    return getattr(image_processor, "resample", None) == _LANCZOS


def _auto(name: str) -> Any:
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # some layers look for a kernel only when they first run
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, name)
