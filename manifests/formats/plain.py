"""A user's own manifest, and the two LSMDC repacks, which are manifests with other column names."""

from collections.abc import Iterator
from pathlib import Path

from manifests.errors import DataError
from manifests.formats.rows import SPLIT_NAMES, Row, make_rows
from manifests.formats.tables import OTHER, read_table
from manifests.formats.times import parse_span, proves_decimal_comma
from manifests.text.words import clean_context, clean_sentence


def timed_rows(path: Path, encoding: str) -> Iterator[tuple[str, dict[str, str], float | None, float | None]]:
    """Each row of a manifest with where it stands, and its start and end in seconds."""
    table = list(read_table(path, encoding))
    decimal_comma = any(proves_decimal_comma(cells.get(name, "")) for _, cells in table for name in ("start", "end"))
    for where, cells in table:
        start, end = parse_span(cells.get("start", ""), cells.get("end", ""), where, decimal_comma=decimal_comma)
        yield where, cells, start, end


def other_columns(cells: dict[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((name.removeprefix(OTHER), cell) for name, cell in cells.items() if name.startswith(OTHER))


def read_manifest(path: Path, encoding: str, *, whole_split: str | None = None) -> list[Row]:
    """With a `whole_split`, every row is in that one."""
    rows: list[Row] = []
    for where, cells, start, end in timed_rows(path, encoding):
        named = cells.get("split", "")
        split = SPLIT_NAMES.get(named.lower())
        if named and not split:
            raise DataError(f"{where}: split {named!r} is not train, val or test; fix or drop the row")
        split = whole_split or split
        if rows and bool(split) != bool(rows[0].split):
            raise DataError(f"{where}: some rows name a split and others do not; fill the column or empty it")
        made = make_rows(where, cells["video"], cells["sentence"], cells.get("answer", ""), split=split)
        further: dict[str, object] = {
            "context": clean_context(cells.get("context", ""), where),
            "accepted": _accepted(cells, made, where),
        }
        further["other_columns"] = other_columns(cells)
        rows += [row._replace(start_seconds=start, end_seconds=end, **further) for row in made]
    return rows


def _accepted(cells: dict[str, str], made: list[Row], where: str) -> tuple[str, ...]:
    answers = tuple(filter(None, (clean_sentence(answer, where) for answer in cells.get("accepted", "").split("|"))))
    if answers and (len(made) > 1 or made[0].char_range is None):
        raise DataError(f"{where}: accepted answers need a sentence with exactly one blank; empty that cell")
    return answers
