"""MSVD: `video_corpus.csv` or `AllVideoDescriptions.txt`. The clips are already cut, and named `ID_START_END`."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from manifests.account import Account
from manifests.errors import DataError
from manifests.formats.reading import AnnotationFile, Reading, caption_rows
from manifests.formats.rows import Row, numbered_lines, read_text
from manifests.formats.times import parse_time

MARK = (
    rb"(?i:\A(?=[^\r\n]*\bVideoID\b)(?=[^\r\n]*\bLanguage\b)[^\r\n]*\bDescription\b)"
    rb"|(?:\A\W*|[\r\n])[\w-]{11}_\d+_\d+ (?!vid\d+\s*(?:[\r\n]|\Z))\S"
)
_COLUMNS = ("VideoID", "Start", "End", "Language", "Description")
_LAST_TRAINING_CLIP, _LAST_VALIDATION_CLIP = 1200, 1300


def companions(path: Path) -> list[Path]:
    """`youtube_mapping.txt`, if present. It numbers the 1,970 distributed clips, which defines the usual split."""
    return [mapping] if (mapping := path.with_name("youtube_mapping.txt")).is_file() else []


def read(file: AnnotationFile, reading: Reading) -> list[Row]:
    path, encoding, account = file.path, reading.config.encoding, reading.account
    splits = {name: split for mapping in companions(path) for name, split in _splits(mapping, encoding)}
    rows = []
    for where, clip, text in (
        _table(path, encoding, account) if path.suffix.lower() == ".csv" else _lines(path, encoding)
    ):
        if splits and clip not in splits:
            account.count("rows left out, since youtube_mapping.txt lacks their clip", where)
        else:
            rows += caption_rows(where, clip, text, account, split=splits.get(clip))
    return rows


def _lines(path: Path, encoding: str) -> Iterator[tuple[str, str, str]]:
    for number, line in numbered_lines(path, encoding):
        if not line.startswith("#"):
            clip, *words = line.split()
            yield f"{path.name} line {number}", clip, " ".join(words)


def _table(path: Path, encoding: str, account: Account) -> Iterator[tuple[str, str, str]]:
    text = read_text(path, encoding)
    delimiter = max(",;\t", key=text.partition("\n")[0].count)  # a spreadsheet may have saved it again
    reader = csv.DictReader(io.StringIO(text), restval="", restkey="", delimiter=delimiter, skipinitialspace=True)
    spelling = {name.lower(): name for name in _COLUMNS}
    header = reader.fieldnames = [spelling.get(name.strip().lower(), name) for name in reader.fieldnames or ()]
    if lacking := [name for name in _COLUMNS if name not in header]:
        raise DataError(f"{path} has no column {lacking[0]}; get the file again, or check --data-format")
    account.note(f"columns read: {', '.join(_COLUMNS)}; not used: {', '.join(sorted({*header} - {*_COLUMNS}))}")
    try:
        for cells in reader:
            where = f"{path.name} line {reader.line_num}"
            if unicodedata.normalize("NFKC", cells["Language"]).strip(" .\t").lower() != "english":
                account.count("rows left out, since they are not in English", where)
            elif any(cells.get("", ())):
                account.count("rows left out for more cells than the header has", where)
            else:
                start, end = (f"{parse_time(cells[name].strip(), f'{where}: {name}'):g}" for name in ("Start", "End"))
                yield where, f"{cells['VideoID'].strip()}_{start}_{end}", cells["Description"]
    except csv.Error as error:
        raise DataError(f"{path} line {reader.line_num}: {error}; get the file again") from None


def _splits(path: Path, encoding: str) -> Iterator[tuple[str, str]]:
    for number, line in numbered_lines(path, encoding):
        if not (match := re.fullmatch(r"\s*(\S+)\s+[a-z]*(\d+)\s*", line)):
            raise DataError(
                f"{path} line {number} is not a clip's name and its number, such as vid12; fix or remove it"
            )
        clip = int(match[2])
        yield match[1], "train" if clip <= _LAST_TRAINING_CLIP else "val" if clip <= _LAST_VALIDATION_CLIP else "test"
