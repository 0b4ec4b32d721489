"""Precision and threads."""

from contextlib import AbstractContextManager

import torch

from models.networks.network import Network

_SMALL_NETWORK_PARAMETERS = 5_000_000


def autocast(device: torch.device) -> torch.autocast:
    """bf16 on a GPU that has it, float32 elsewhere. Released; vfib itself asks the guard first."""
    return mixed_precision(device, enabled=scores_in_bfloat16(device))


def mixed_precision(device: torch.device, *, enabled: bool = True) -> torch.autocast:
    """The cache of cast weights cannot be used in a CUDA graph."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=device.type == "cpu")


def scores_in_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def trains_in_bfloat16(network: Network, device: torch.device) -> bool:
    """On a CPU it pays only for a large network, and only with instructions for it."""
    if device.type != "cpu":
        return scores_in_bfloat16(device)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and not _is_small(network)


def same_random_numbers(device: torch.device) -> AbstractContextManager[None]:
    """What follows the block draws the numbers that the block drew."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda")


def useful_threads(network: Network, cores: int) -> int:
    """A small network gets one thread: more gain little, and would make its sums depend on the number of cores."""
    return 1 if _is_small(network) else cores


def _is_small(network: Network) -> bool:
    return sum(parameter.numel() for parameter in network.parameters()) < _SMALL_NETWORK_PARAMETERS
