"""LSMDC's own annotation files: tab-separated, no header, no quoting."""

from pathlib import Path

from manifests.errors import DataError
from manifests.formats.rows import Row, make_rows, read_text, split_tabs
from manifests.text.words import BLANK


def read_lsmdc(path: Path, encoding: str, *, with_blanks: bool, whole_split: str | None = None) -> list[Row]:
    """Rows of a FIB file or a caption file. The clips are already cut, so the four times are not applied."""
    expected = 8 if with_blanks else 6
    rows: list[Row] = []
    for number, line in enumerate(read_text(path, encoding).split("\n"), start=1):
        if not line.strip():
            continue
        where, cells = f"{path} line {number}", split_tabs(line.rstrip())
        if with_blanks and whole_split == "test" and len(cells) in (6, 7) and BLANK.search(cells[-1]):
            rows += make_rows(where, cells[0], cells[-1], split=whole_split)  # its answers are withheld
            continue
        if len(cells) != expected:
            raise DataError(f"{where}: {len(cells)} tab-separated columns, expected {expected}; fix or drop the row")
        if not with_blanks:
            rows += make_rows(where, cells[0], BLANK.sub(" ", cells[5]))
            continue
        # A row is one blank of the benchmark's denominator, even where its word was blanked twice.
        answers = "|".join([cells[7]] * max(1, len(BLANK.findall(cells[6]))))
        rows += make_rows(where, cells[0], cells[6], answers, whole_sentence=cells[5])[:1]
    return rows
