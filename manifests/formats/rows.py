"""One annotation, whatever file it came from."""

import codecs
import io
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

from w3lib.encoding import read_bom

from manifests.errors import DataError
from manifests.text.words import BLANK, clean_sentence, fill_blanks

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Extras:
    """What a row may have besides its sentence. It passes unchanged from the annotation to the blank."""

    context: str = ""
    """Text that a method may read beside the sentence, such as the clip's dialogue."""
    accepted: tuple[str, ...] = ()
    """Other answers that are right too."""
    choices: tuple[str, ...] = ()
    """If there are any, a method answers with one of these. They are in the annotation's order, which letters count."""
    is_question: bool = False
    """Whether the annotation is a question without a blank. Its answer is then stored as a blank that follows it."""
    other_columns: tuple[tuple[str, str], ...] = ()
    """The name and the cell of each column that is only carried into the predictions."""
    unanswered: bool = False
    """A test row without its answers. `sentence` then has the blanks."""
    other_blanks: tuple[tuple[int, int], ...] = ()
    """The character ranges of the sentence's other blanks. They stay hidden, or they could give the answer away."""

    def extras(self) -> dict[str, Any]:
        """The fields of `Extras` that are not empty, by name."""
        return {name: value for name in _EXTRAS if (value := getattr(self, name))}


_EXTRAS = [field.name for field in fields(Extras)]


@dataclass(frozen=True, slots=True)
class Row(Extras):
    video: str
    """The video as the annotation names it: an id, a file name or a path."""
    sentence: str
    """The whole sentence."""
    split: str | None = None
    start_seconds: float | None = None
    end_seconds: float | None = None
    blanked: str | None = None
    """The blanked sentence with its answer filled in; None for a caption. LSMDC's may be shorter than `sentence`."""
    char_range: tuple[int, int] | None = None
    """The first character of the answer in `blanked`, and the one after its last."""


def split_of_folders(path: str) -> str | None:
    """The split that one of the folders in a relative path is named after."""
    return next((SPLIT_NAMES[name] for name in path.lower().split("/")[:-1] if name in SPLIT_NAMES), None)


def make_rows(
    where: str,
    video: str,
    text: str,
    answer: str = "",
    whole_sentence: str = "",
    *,
    split: str | None = None,
    is_a_choice: bool = False,
) -> list[Row]:
    """A row for a caption, or a row for each blank of a sentence whose answers are separated by `|`.

    An answer loses the full stop at its end, unless it `is_a_choice`.
    """
    video = sys.intern(unicodedata.normalize("NFC", video.strip()).replace("\\", "/"))
    text, answer = clean_sentence(text, where), clean_sentence(answer, where)
    if not video or not text:
        raise DataError(f"{where}: the {'sentence' if video else 'video'} is empty; fill it in or drop the row")
    num_blanks = len(BLANK.findall(text))
    if not num_blanks and not answer:
        return [Row(video, text, split)]
    if not answer and split == "test":
        return [Row(video, text, split, unanswered=True)]
    if not num_blanks:
        raise DataError(
            f"{where}: the answer {answer!r} has no blank; write _____ in its place in the sentence, "
            "or name the column question"
        )
    answers = [word.strip() for word in answer.split("|")] if num_blanks > 1 else [answer]
    if len(answers) != num_blanks or not all(answers):
        raise DataError(
            f"{where}: the sentence has {num_blanks} blank(s) but the answer is {answer!r}; "
            "give one answer for each blank, separated by |, or put a row without answers in the split test"
        )
    blanked, char_ranges = fill_blanks(
        text, answers if is_a_choice else [word.rstrip(".,;:!?") or word for word in answers]
    )
    sentence = clean_sentence(whole_sentence, where) or blanked
    return [
        Row(
            video,
            sentence,
            split,
            blanked=sentence if blanked == sentence else blanked,  # one string in memory
            char_range=shared_range(*own),
            other_blanks=tuple(other for other in char_ranges if other != own),
        )
        for own in char_ranges
    ]


@lru_cache(1 << 16)
def shared_range(start: int, end: int) -> tuple[int, int]:
    """Millions of rows then hold a few thousand tuples."""
    return start, end


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[TextIO]:
    with path.open("rb") as file:
        is_utf_32 = codecs.lookup(encoding).name == "utf-32"  # which w3lib lacks
        marked, mark = (None, None) if is_utf_32 else read_bom(file.read(4))
        file.seek(len(mark or b""))
        try:
            yield io.TextIOWrapper(file, marked or encoding)
        except UnicodeError as error:
            raise DataError(
                f"{path} is not {marked or encoding} text ({error}); save it as UTF-8. If all files without a "
                "byte-order mark share another encoding, such as cp1252, you can name that with --data-encoding"
            ) from None


def read_text(path: Path, encoding: str) -> str:
    """The file's text, with every line ending as `\\n`. A byte-order mark overrules the `encoding`."""
    with _opened(path, encoding) as file:
        return file.read()


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """The file's non-empty lines, with their line numbers. They are read as they are asked for."""
    with _opened(path, encoding) as file:
        yield from ((at, line.removesuffix("\n")) for at, line in enumerate(file, start=1) if line.strip())


def split_tabs(line: str) -> list[str]:
    """Split a line at its tabs. Quotes are kept as text, unless they enclose a whole cell, as spreadsheets do."""
    cells = line.split("\t")
    if '"' not in line:
        return cells
    return [cell[1:-1].replace('""', '"') if _quoted(cell) else cell for cell in cells]


def _quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
