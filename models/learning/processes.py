"""Training in several processes, with torch's DistributedDataParallel. In one process, none of this does anything."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

_Value = TypeVar("_Value")


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def is_first() -> bool:
    """Only the first process writes files and reports."""
    return number() == 0


def number() -> int:
    return distributed.get_rank() if count() > 1 else 0


def own_share(rows: Tensor) -> Tensor:
    """This process's part of a batch."""
    return rows.tensor_split(count())[number()]


def summed(value: Tensor) -> Tensor:
    """Over all the processes."""
    if count() > 1:
        distributed.all_reduce(value := value.clone())
    return value


def as_the_first_has_it(value: _Value) -> _Value:
    """For whatever decides how training goes on, since two devices may round differently."""
    shared = [value]
    if count() > 1:
        distributed.broadcast_object_list(shared)
    return shared[0]


def gathered(own: _Value) -> list[_Value]:
    """This value of every process."""
    values = [own] * count()
    if count() > 1:
        distributed.all_gather_object(values, own)
    return values


class SharedGradients:
    """Calls a function of a module's parameters, so that its backward pass averages their gradients over processes."""

    def __init__(self, module: nn.Module, function: Callable[..., Any]) -> None:
        self._parallel = None
        if count() > 1:
            called = _Called(module, function)
            # torch deprecates `broadcast_buffers`, but its successor would send a buffer on the CPU over NCCL.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._parallel = DistributedDataParallel(called, broadcast_buffers=False, find_unused_parameters=True)
        self.call: Callable[..., Any] = self._parallel or function

    def postponed(self, postpone: bool) -> AbstractContextManager[object]:
        """Within the block, gradients only add up in this process. The next pass outside it averages them all."""
        return self._parallel.no_sync() if self._parallel and postpone else nullcontext()


class _Called(nn.Module):
    def __init__(self, module: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self._function = module, function

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **options)
