"""A user's own manifest, and the two LSMDC repacks, which are manifests with other column names."""

from collections.abc import Iterator
from pathlib import Path

from manifests.errors import DataError
from manifests.formats.rows import SPLIT_NAMES, Row, make_rows
from manifests.formats.tables import read_table
from manifests.formats.times import parse_span, proves_decimal_comma
from manifests.text.words import clean_context, clean_sentence


def timed_rows(path: Path, encoding: str) -> Iterator[tuple[str, dict[str, str], float | None, float | None]]:
    """Each row of a manifest with where it stands, and its start and end in seconds."""
    table = list(read_table(path, encoding))
    decimal_comma = any(proves_decimal_comma(cells.get(name, "")) for _, cells in table for name in ("start", "end"))
    for where, cells in table:
        start, end = parse_span(cells.get("start", ""), cells.get("end", ""), where, decimal_comma=decimal_comma)
        yield where, cells, start, end


def read_manifest(path: Path, encoding: str) -> list[Row]:
    rows: list[Row] = []
    for where, cells, start, end in timed_rows(path, encoding):
        named = cells.get("split", "")
        split = SPLIT_NAMES.get(named.lower())
        if named and not split:
            raise DataError(f"{where}: split {named!r} is not train, val or test; fix or drop the row")
        if rows and bool(split) != bool(rows[0].split):
            raise DataError(f"{where}: some rows name a split and others do not; fill the column or empty it")
        made = make_rows(where, cells["video"], cells["sentence"], cells.get("answer", ""))
        further = {"context": clean_context(cells.get("context", ""), where), "accepted": _accepted(cells, made, where)}
        rows += [row._replace(split=split, start_seconds=start, end_seconds=end, **further) for row in made]
    return rows


def _accepted(cells: dict[str, str], made: list[Row], where: str) -> tuple[str, ...]:
    answers = tuple(filter(None, (clean_sentence(answer, where) for answer in cells.get("accepted", "").split("|"))))
    if answers and (len(made) > 1 or made[0].char_range is None):
        raise DataError(f"{where}: accepted answers need a sentence with exactly one blank; empty that cell")
    return answers
