"""Tables with a header (CSV, TSV, JSON Lines, xlsx) as rows with lower-case column names."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from manifests.errors import DataError
from manifests.formats.rows import read_text, split_tabs

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".xlsx")

# The first name that a file has is used. Those before and after our own are the repacks' names.
_COLUMN_NAMES = {
    "video": ("video", "key", "video_id"),
    "sentence": ("blank_sentence", "question", "sentence", "caption"),
    "start": ("start", "start_time", "starttime", "begin"),
    "end": ("end", "end_time", "endtime", "stop"),
    "split": ("split",),
    "answer": ("answer",),
    "accepted": ("accepted", "accepted_answers"),
    "context": ("context",),
}
_IN_SECONDS = re.compile(r"_?[(\[_](s|secs?|seconds)[)\]]?$")
_LIKE_A_TIME = {"start": r"(start|begin)(?![a-z])", "end": r"(end|stop)(?![a-z])"}
_HEADER_SEARCH_LINES = 50
OTHER = "other:"
"""Stands before the name of a column that vfib does not read itself."""

TableRow = tuple[str, dict[str, str]]
"""Where a row stands ("clips.csv line 12"), and its cells by column."""


def read_table(path: Path, encoding: str) -> Iterator[TableRow]:
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        return _read_workbook(path)
    text = read_text(path, encoding)
    return _read_json_lines(path, text) if suffix in (".jsonl", ".ndjson") else _read_delimited(path, text)


def _columns(header: Iterable[str], where: str) -> dict[str, int] | None:
    """The position of each column that has a name, or None if this row is not the header."""
    header = list(header)
    names = [_IN_SECONDS.sub("", "_".join(cell.strip().strip('"').lower().split())) for cell in header]
    found = {column: name for column, choices in _COLUMN_NAMES.items() for name in reversed(choices) if name in names}
    if not {"video", "sentence"} <= found.keys():
        return None
    for name in found.values():
        if names.count(name) > 1:
            raise DataError(f"{where}: two columns are named {name!r}; rename one")
    for column, pattern in _LIKE_A_TIME.items() if found["video"] != "key" else ():  # a repack's clips are already cut
        if column not in found and (unread := [name for name in names if re.match(pattern, name)]):
            raise DataError(
                f"{where}: the column {unread[0]!r} would be ignored; name it {column} and give seconds, or remove it"
            )
    columns = {column: names.index(name) for column, name in found.items()}
    for at, cell in enumerate(header):
        if names[at] and at not in columns.values():
            name = OTHER + cell.strip().strip('"')
            columns[f"{name} (column {at + 1})" if name in columns else name] = at
    return columns


def _no_header(path: Path) -> DataError:
    return DataError(f"{path}: found no header with the columns video and sentence; add one above the rows")


def _table_rows(path: Path, rows: Iterable[tuple[str, list[str]]]) -> Iterator[TableRow]:
    header: list[str] = []
    columns = None
    for where, cells in rows:
        if columns is None:  # still in the title
            header, columns = cells, _columns(cells, where)
        elif any(cell.strip() for cell in cells) and cells != header:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise DataError(
                    f"{where}: {len(cells)} cells under a header of {len(header)}; "
                    "put double quotes around a cell that holds the separator"
                )
            yield where, {name: cells[at].strip() if at < len(cells) else "" for name, at in columns.items()}
    if columns is None:
        raise _no_header(path)


def _read_delimited(path: Path, text: str) -> Iterator[TableRow]:
    lines = text.split("\n")
    for skipped, line in enumerate(lines[:_HEADER_SEARCH_LINES]):
        for delimiter in "\t,;|":
            if _columns(line.split(delimiter), f"{path} line {skipped + 1}"):
                return _table_rows(path, _split_lines(path, lines[skipped:], skipped + 1, delimiter))
    raise _no_header(path)


def _split_lines(path: Path, lines: list[str], first: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    if delimiter == "\t":
        yield from ((f"{path} line {number}", split_tabs(line)) for number, line in enumerate(lines, first))
        return
    advice = 'quote the whole cell and double each quote inside it ("")'
    source = io.StringIO("\n".join(line.rstrip() for line in lines))
    reader = csv.reader(source, delimiter=delimiter, strict=True, skipinitialspace=True)
    where = f"{path} line {first}"
    try:
        for cells in reader:
            # Two stray quotes on different lines are valid CSV that swallows the rows between them.
            continued = [line for cell in cells for line in cell.split("\n")[1:]]
            if any(line.count(delimiter) > line.count(delimiter + " ") for line in continued):
                raise DataError(f"{where}: a quote opens here and runs over the following rows; {advice}")
            yield where, cells
            where = f"{path} line {first + reader.line_num}"
    except csv.Error as error:
        raise DataError(f"{where}: {error}; {advice}") from None


def _read_json_lines(path: Path, text: str) -> Iterator[TableRow]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        where = f"{path} line {number}"
        try:
            item = json.loads(line)
        except json.JSONDecodeError as error:
            raise DataError(f"{where}: not JSON ({error.msg}); write one object per line") from None
        columns = _columns(item, where) if isinstance(item, dict) else None
        if columns is None:
            raise DataError(f"{where}: expected an object with the keys video and sentence")
        values = list(item.values())
        if "accepted" in columns and isinstance(answers := values[columns["accepted"]], list):
            values[columns["accepted"]] = "|".join(_json_text(answer, f"{where}: an answer") for answer in answers)
        for at in (at for name, at in columns.items() if name.startswith(OTHER)):
            values[at] = (
                json.dumps(values[at], ensure_ascii=False) if isinstance(values[at], list | dict) else values[at]
            )
        yield where, {name: _json_text(values[at], f"{where}: {name}") for name, at in columns.items()}


def _json_text(value: object, where: str) -> str:
    if isinstance(value, list | dict):
        raise DataError(f"{where} is a {type(value).__name__}; give one text or number, and one line per sentence")
    return "" if value is None else str(value).strip()


def _read_workbook(path: Path) -> Iterator[TableRow]:
    import pandas as pd

    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise DataError(f"{path} is not an xlsx workbook ({error}); save it again, or as CSV") from None
    tables = {}
    for name, sheet in sheets.items():
        rows = [(f"{path} row {at}", [str(cell) for cell in row]) for at, row in enumerate(sheet.to_numpy(), start=1)]
        if any(_columns(cells, where) for where, cells in rows[:_HEADER_SEARCH_LINES]):
            tables[name] = rows
    if len(tables) > 1:
        raise DataError(f"{path}: the sheets {', '.join(tables)} each hold a manifest; keep one, with a split column")
    return _table_rows(path, next(iter(tables.values()), []))
