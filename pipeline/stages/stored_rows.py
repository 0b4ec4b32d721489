"""Sentences and blanks as JSON: a list for each row and, where rows have any, their later fields beside it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pipeline.caching.atomic_files import digest, read_json, write_json
from vfib_moves import LaterFields

_Row = TypeVar("_Row")


def write_rows(path: Path, columns: Sequence[str], rows: Sequence[LaterFields]) -> str:
    """Returns a digest of the rows."""
    further = [row.later_fields() for row in rows]
    write_json(path, {"columns": columns, "rows": rows} | ({"further": further} if any(further) else {}))
    return digest([rows, further] if any(further) else rows)


def read_rows(path: Path, make: Callable[..., _Row]) -> Iterator[_Row]:
    stored: dict[str, Any] = read_json(path)
    for row, further in zip(stored["rows"], stored.get("further") or [{}] * len(stored["rows"]), strict=True):
        yield make(*row, **{name: _with_tuples(value) for name, value in further.items()})


def _with_tuples(value: object) -> object:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
