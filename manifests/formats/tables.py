"""Tables with a header (CSV, TSV, JSON, JSON Lines, xlsx) as rows with our names for their columns."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from manifests.account import Account
from manifests.errors import DataError
from manifests.formats.columns import OTHER, Header, Renames, header_of, rivals_of
from manifests.formats.rows import read_text, split_tabs
from manifests.formats.workbook import NO_VALUE, read_sheets
from manifests.text.words import BLANK

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".xlsx")

_DELIMITERS = "\t,;|"
_HEADER_SEARCH_LINES = 50
_SPREADSHEET_ERRORS = frozenset({"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"})

TableRow = tuple[str, dict[str, str]]
"""A row's location for error messages ("clips.csv line 12"), and its cells by column."""
_Lines = Iterable[tuple[str, list[str]]]


class NoHeaderError(DataError):
    """The file may be a table, but it is no manifest."""

    def __init__(self, where: Path | str, found: Iterable[str]) -> None:
        names = ", ".join(repr(name.strip()[:40])[1:-1] for name in found if name.strip())
        super().__init__(
            f"{where}: found no header with the columns video and sentence{f', only {names}' if names else ''}; "
            'add one above the rows, or say which is which, as in --data-columns "video=path,sentence=text"'
        )


class Table(NamedTuple):
    rows: list[TableRow]
    is_repack: bool = False


def read_table(path: Path, encoding: str) -> Iterator[TableRow]:
    return iter(load_table(path, encoding, {}, Account()).rows)


def load_table(path: Path, encoding: str, renames: Renames, account: Account) -> Table:
    table = _load(path, encoding, renames, own := Account())
    if better := _settle_rivals(table, renames):
        return _load(path, encoding, {**renames, **better}, account)
    account.add(own)
    return table


def _settle_rivals(table: Table, renames: Renames) -> dict[str, str]:
    """Where two columns could play one role and differ, the sentence is the one with blanks. Otherwise this raises."""
    better: dict[str, str] = {}
    for column in ("sentence", "start", "end", "accepted") if table.rows and not table.is_repack else ():
        rivals = [] if column in renames else rivals_of(column, table.rows[0][1])
        cells = {name: [own.get(name, "") for _, own in table.rows] for name in (column, *rivals)}
        if not (differing := [name for name in rivals if any(cells[name]) and cells[name] != cells[column]]):
            continue
        fitting = [name for name in (column, *differing) if any(cells[name])]
        with_blanks = [name for name in fitting if column == "sentence" and any(map(BLANK.search, cells[name]))]
        if len(chosen := with_blanks or fitting) > 1:
            rival = differing[0].removeprefix(OTHER)
            raise DataError(
                f"{table.rows[0][0]}: {rival!r} and another column could each be the {column}, and they differ; "
                f'choose, as in --data-columns "{column}={rival}"'
            )
        better |= {} if chosen == [column] else {column: chosen[0].removeprefix(OTHER)}
    return better


def _load(path: Path, encoding: str, renames: Renames, account: Account) -> Table:
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        table = _read_workbook(path, renames, account)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        table = _read_objects(_json_items(path, read_text(path, encoding)), renames, account)
    else:
        table = _read_delimited(path, read_text(path, encoding).split("\n"), renames, account)
    for where, cells in table.rows:
        for column, cell in cells.items():
            if cell == NO_VALUE:
                raise DataError(f"{where}: a formula has no stored result; open the file in a spreadsheet and save it")
            if cell in _SPREADSHEET_ERRORS and not column.startswith(OTHER) and not table.is_repack:
                raise DataError(f"{where}: the {column} is {cell}, a spreadsheet's error; fix or drop the row")
    return table


def as_written(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking text for a formula, as in vfib's own tables."""
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip()[:1] in tuple("=+-@") else cell


def _under_header(header: Header, lines: _Lines, account: Account) -> Table:
    """The first of the `lines` is the header."""
    (_, header_cells), *body = lines
    body = [(where, cells) for where, cells in body if any(map(str.strip, cells)) and cells != header_cells]
    for at, name in enumerate(header.names):
        if not name and any(cells[at].strip() for _, cells in body if at < len(cells)):
            header.positions[f"{OTHER}column {at + 1}"] = at
    account.note(header.describe())
    rows = []
    for where, cells in body:
        named = {
            name: as_written(cells[at].strip()) if at < len(cells) else "" for name, at in header.positions.items()
        }
        if any(map(str.strip, cells[len(header.names) :])):
            if not header.is_repack:
                raise DataError(
                    f"{where}: {len(cells)} cells under a header of {len(header.names)}; "
                    "put double quotes around a cell that holds the separator"
                )
            named |= {"sentence": "", "answer": ""}
        rows.append((where, named))
    return Table(rows, header.is_repack)


def _read_delimited(path: Path, lines: list[str], renames: Renames, account: Account) -> Table:
    for skipped, line in enumerate(lines[:_HEADER_SEARCH_LINES]):
        where = f"{path} line {skipped + 1}"
        for delimiter in _DELIMITERS:
            if header_of(line.split(delimiter), where, renames):
                split = list(_split_lines(path, lines[skipped:], skipped + 1, delimiter))
                if header := header_of(split[0][1], where, renames):
                    titles = (f"{path.name} line {at}" for at, text in enumerate(lines[:skipped], 1) if text.strip())
                    account.count("lines above the header", *titles)
                    return _under_header(header, split, account)
    splits = (line.split(delimiter) for line in lines[:3] for delimiter in _DELIMITERS)
    widest = max(splits, key=len)
    raise NoHeaderError(path, widest)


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


def _json_items(path: Path, text: str) -> Iterator[tuple[str, object]]:
    is_whole = path.suffix.lower() == ".json" and not text.lstrip().partition("\n")[0].rstrip().endswith("}")
    for number, part in enumerate([text] if is_whole else text.split("\n"), start=1):
        try:
            content = json.loads(part) if part.strip() else []
        except json.JSONDecodeError as error:
            advice = "write a list of objects, or one object per line"
            raise DataError(f"{path} line {number + error.lineno - 1}: not JSON ({error.msg}); {advice}") from None
        if isinstance(content, list):
            yield from ((f"{path} item {at}", item) for at, item in enumerate(content, start=1))
        else:
            yield f"{path} line {number}", content


def _read_objects(items: Iterable[tuple[str, object]], renames: Renames, account: Account) -> Table:
    rows, headers = [], {}
    for where, item in items:
        keys = tuple(item) if isinstance(item, dict) else ()
        if keys not in headers:
            headers[keys] = header_of(keys, where, renames)
        if not isinstance(item, dict) or (header := headers[keys]) is None:
            raise NoHeaderError(where, keys[:12])
        values = list(item.values())
        rows.append((where, {name: _json_cell(name, values[at], where) for name, at in header.positions.items()}))
    for each in filter(None, headers.values()):
        account.note(each.describe())
    return Table(rows)


def _json_cell(column: str, value: object, where: str) -> str:
    if column in ("accepted", "choices") and isinstance(value, list):
        return "|".join(_json_cell("an answer", answer, where) for answer in value)
    if isinstance(value, list | dict):
        if column.startswith(OTHER):
            return json.dumps(value, ensure_ascii=False)
        kind = type(value).__name__
        raise DataError(f"{where}: {column} is a {kind}; give one text or number, and one line per sentence")
    is_missing = value is None or value != value
    return "" if is_missing else str(value).strip()


def _read_workbook(path: Path, renames: Renames, account: Account) -> Table:
    sheets, found = read_sheets(path), {}
    for name, rows in sheets.items():
        for skipped, cells in enumerate(rows[:_HEADER_SEARCH_LINES]):
            if header := header_of(cells, f"{path} row {skipped + 1}", renames):
                found[name] = skipped, header
                break
    if len(found) > 1:
        raise DataError(f"{path}: the sheets {', '.join(found)} each hold a manifest; keep one, with a split column")
    if not found:
        first_rows = (cells for rows in sheets.values() for cells in rows[:3])
        raise NoHeaderError(path, max(first_rows, key=lambda cells: sum(map(bool, cells)), default=[]))
    ((name, (skipped, header)),) = found.items()
    account.count("sheets not used", *(other for other, rows in sheets.items() if other != name and rows))
    lines = [(f"{path} row {at}", cells) for at, cells in enumerate(sheets[name], start=1)]
    titles = (f"{path.name} row {at}" for at, cells in enumerate(sheets[name][:skipped], start=1) if any(cells))
    account.count("lines above the header", *titles)
    return _under_header(header, lines[skipped:], account)
