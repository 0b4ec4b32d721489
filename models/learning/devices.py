"""Precision and threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from typing import TypeVar

import torch

from vfib_common.bfloat16 import bfloat16_pays, is_small
from vfib_common.cpu_kernels import CpuKernels

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def mixed_precision(device: torch.device, *, enabled: bool = True) -> torch.autocast:
    """bfloat16 autocast. Its weight cache is on only for the CPU, since a CUDA graph cannot use it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=device.type == "cpu")


@contextmanager
def frozen_in_bfloat16(device: torch.device, *, enabled: bool) -> Iterator[None]:
    """Mixed precision for a transformer whose weights never change, which lets a CPU use faster kernels."""
    with mixed_precision(device, enabled=enabled), CpuKernels() if enabled and device.type == "cpu" else nullcontext():
        yield


def trains_in_bfloat16(network: torch.nn.Module, device: torch.device) -> bool:
    return bfloat16_pays(network, device)


def same_random_numbers(device: torch.device) -> AbstractContextManager[None]:
    """Restores the RNG state after the block, so that the code after it draws the same random numbers."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda")


def useful_threads(network: torch.nn.Module, cores: int) -> int:
    """A small network gets one thread: more gain little, and would make its results depend on the number of cores."""
    return 1 if is_small(network) else cores


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def side_by_side(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Each item gets a share of the threads. That is faster than sharing out each of a network's small steps."""
    threads = torch.get_num_threads()
    count = max(1, min(threads, len(items)))
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(threads // count,))
    with torch_threads(threads), pool:
        contexts = [copy_context() for _ in items]
        return list(pool.map(lambda context, item: context.run(work, item), contexts, items))
