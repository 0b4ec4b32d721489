"""Precision and threads."""

import torch

from models.networks.network import Network

_SINGLE_THREAD_PARAMETERS = 5_000_000


def autocast(device: torch.device) -> torch.autocast:
    """bf16 on a GPU that has it, float32 elsewhere. The cache of cast weights cannot be used in a CUDA graph."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def useful_threads(network: Network, cores: int) -> int:
    """A small network gets one thread: more gain little, and would make its sums depend on the number of cores."""
    return 1 if sum(parameter.numel() for parameter in network.parameters()) < _SINGLE_THREAD_PARAMETERS else cores
