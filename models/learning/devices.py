"""Precision and threads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from models.networks.network import Network

_SINGLE_THREAD_PARAMETERS = 5_000_000


def autocast(device: torch.device) -> torch.autocast:
    """bf16 on a GPU that has it, float32 elsewhere. The cache of cast weights cannot be used in a CUDA graph."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


@contextmanager
def threads_for(networks: Sequence[Network], cores: int) -> Iterator[None]:
    """A small network gets one thread: more gain little, and would make its sums depend on the number of cores."""
    before = torch.get_num_threads()
    largest = max(sum(parameter.numel() for parameter in network.parameters()) for network in networks)
    torch.set_num_threads(1 if largest < _SINGLE_THREAD_PARAMETERS else cores)
    try:
        yield
    finally:
        torch.set_num_threads(before)
