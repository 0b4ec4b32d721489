"""Sentences and blanks as lines of JSON. A line has up to 10,000 rows and, where they have any, their `Extras`."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from manifests.formats.rows import Extras
from pipeline.caching.atomic_files import digest, file_digest, read_json_lines, write_json_lines

_ROWS_IN_A_LINE = 10_000
_Row = TypeVar("_Row")


def cells_of(row: Extras) -> list[Any]:
    """Its own fields, without the extras."""
    return [getattr(row, name) for name in _own_fields(cast(Any, type(row)))]


@cache
def _own_fields(kind: type) -> list[str]:
    return [field.name for field in fields(kind) if not field.kw_only]


def _in_lines(rows: Iterable[_Row]) -> Iterator[list[_Row]]:
    remaining = iter(rows)
    return iter(lambda: list(itertools.islice(remaining, _ROWS_IN_A_LINE)), [])


def digest_of_rows(rows: Iterable[object]) -> str:
    return digest(list(map(digest, _in_lines(rows))))


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Extras]) -> str:
    """Returns a digest of the rows."""

    def line_of(some: list[Extras]) -> dict[str, Any]:
        further = [row.extras() for row in some]
        return {"columns": columns, "rows": list(map(cells_of, some))} | ({"further": further} if any(further) else {})

    write_json_lines(path, map(line_of, _in_lines(rows)))
    return file_digest(path)


def read_rows(path: Path, make: Callable[..., _Row]) -> Iterator[_Row]:
    """The first two cells are the split and the clip, which many rows share."""
    for line in read_json_lines(path):
        for (split, clip_id, *cells), further in zip(
            line["rows"], line.get("further") or itertools.repeat({}), strict=False
        ):
            extras = {name: _with_tuples(value) for name, value in further.items()}
            yield make(sys.intern(split), sys.intern(clip_id), *cells, **extras)


def _with_tuples(value: object) -> object:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
