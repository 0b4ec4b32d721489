"""Small files that are written atomically. The JSON files carry a format version."""

import csv
import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.errors import PipelineError

FORMAT = 1


def digest(value: object) -> str:
    """A short key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.part")
    try:
        yield temporary
        os.replace(temporary, path)  # noqa: PTH105
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any], indent: int | None = None) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps({"format": FORMAT, **content}, indent=indent, default=str) + "\n")


def write_json_lines(path: Path, contents: Iterable[dict[str, Any]]) -> None:
    """For a table that is too large to hold in memory as JSON. With one line, it is what `write_json` writes."""
    with replacing(path) as temporary, temporary.open("w") as file:
        file.writelines(json.dumps({"format": FORMAT, **content}, default=str) + "\n" for content in contents)


def read_json(path: Path) -> dict[str, Any]:
    return _checked(json.loads(path.read_bytes()), path)


def read_json_lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        yield from (_checked(json.loads(line), path) for line in file)


def _checked(content: dict[str, Any], path: Path) -> dict[str, Any]:
    if (version := content.pop("format")) > FORMAT:
        raise PipelineError(f"{path} has format {version}, from a newer vfib than this ({FORMAT}); upgrade vfib")
    return content


def read_json_if_whole(path: Path) -> dict[str, Any] | None:
    """None for a file that is missing or damaged."""
    try:
        return read_json(path)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
        return None


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front. The header may be empty."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in (header, *rows) if header else rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell for cell in row
        )
    return text.getvalue()


def one_cell(strings: Sequence[str]) -> str:
    """Words separated by spaces, or by bars if one of them is a phrase."""
    return (" | " if any(" " in string for string in strings) else " ").join(strings)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(csv_text(header, rows), encoding="utf-8", errors="backslashreplace")


def json_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The rows as JSON Lines, for programs. Unlike `csv_text`, it leaves values such as the id -4wsu unescaped."""
    return "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As CSV, JSON Lines or Parquet, by the name's ending."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".jsonl", ".parquet"):
        raise PipelineError(f"{path}: end the name in .csv, .jsonl or .parquet")
    if suffix == ".csv":
        return write_csv(path, header, rows)
    with replacing(path) as temporary:
        if suffix == ".jsonl":
            temporary.write_text(json_lines(header, rows))
        else:
            import pyarrow.parquet

            table = pyarrow.Table.from_pylist([dict(zip(header, row, strict=True)) for row in rows])
            pyarrow.parquet.write_table(table, temporary)
    return None


def write_both(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Write the rows as CSV to `path`, and as JSON Lines to the same name with the extension .jsonl."""
    write_csv(path, header, rows)
    with replacing(path.with_suffix(".jsonl")) as temporary:
        temporary.write_text(json_lines(header, rows))
