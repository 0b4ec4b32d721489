"""The least that a library must do for a piece of work, with nothing of vfib's around it."""

import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

_BLANKS_AT_ONCE = 128
_PIXELS_AT_ONCE = 8 * 224 * 224


def read_blanks(name: str, sentences: Sequence[Sequence[str]]) -> None:
    """Load a masked language model and pass each sentence through it once, with the output layer only at masks."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32)
    texts = sorted(
        (tokenizer.mask_token.join(pieces) for pieces in sentences), key=lambda text: len(tokenizer.encode(text))
    )
    is_mask = torch.empty(0)
    model.get_output_embeddings().register_forward_pre_hook(lambda layer, states: states[0][is_mask])
    for first in range(0, len(texts), _BLANKS_AT_ONCE):
        batch = tokenizer(texts[first : first + _BLANKS_AT_ONCE], padding=True, return_tensors="pt")
        is_mask = batch["input_ids"] == tokenizer.mask_token_id
        with torch.no_grad():
            model(**batch)


def _decode_one(path: Path) -> None:
    import decord

    reader = decord.VideoReader(str(path), width=448, height=448, num_threads=1)
    for _ in range(len(reader)):
        reader.next()


def decode(paths: Sequence[Path], cores: int) -> None:
    with ProcessPoolExecutor(cores, get_context("fork")) as pool:
        list(pool.map(_decode_one, paths))


def network_seconds(name: str, size: int, count: int, cores: int) -> float:
    """For `count` pictures of the right size that are already in memory, channels-last, with a batch on each core."""
    import timm
    import torch

    model = timm.create_model(name).eval().requires_grad_(False).to(memory_format=torch.channels_last)
    at_once = max(1, _PIXELS_AT_ONCE // size**2)
    batch = torch.randn(at_once, 3, size, size).contiguous(memory_format=torch.channels_last)
    before, started = torch.get_num_threads(), time.perf_counter()
    with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        list(pool.map(lambda first: len(model(batch[: count - first])), range(0, count, at_once)))
    torch.set_num_threads(before)
    return time.perf_counter() - started
