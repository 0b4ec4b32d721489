"""Asking the disk once. A run asks for the state of each of its thousands of outputs many times over."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])
_seen: ContextVar[dict[Hashable, Any] | None] = ContextVar("seen", default=None)


@contextmanager
def one_look() -> Iterator[None]:
    """For a block, or a function, that builds nothing. Within it, the methods that are `looked_up_once` are."""
    token = _seen.set({} if (outer := _seen.get()) is None else outer)
    try:
        yield
    finally:
        _seen.reset(token)


def looked_up_once(method: _Method) -> _Method:
    @wraps(method)
    def remembering(*arguments: Hashable) -> Any:
        if (seen := _seen.get()) is None:
            return method(*arguments)
        if (key := (method, *arguments)) not in seen:
            seen[key] = method(*arguments)
        return seen[key]

    return cast(_Method, remembering)
