"""LSMDC's own annotation files: tab-separated, no header, no quoting.

Every row of the benchmark counts as exactly one blank in the accuracy. A faulty row does not stop a run.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from manifests.account import Account
from manifests.errors import DataError
from manifests.formats.reading import caption_rows
from manifests.formats.rows import Row, make_rows, numbered_lines, split_tabs
from manifests.text.words import BLANK, BLANK_MARK

UNREADABLE = "<unreadable>"
"""Placeholder answer for a row that yields no question. Never trained on, so such rows always count as wrong."""
_TIME = re.compile(r"\s*\d+([.:,]\d+)+\s*")


def read_lsmdc(
    path: Path, encoding: str, *, with_blanks: bool, whole_split: str | None = None, account: Account | None = None
) -> list[Row]:
    """Rows of a FIB file or a caption file. The clips are already cut, so the four times are not applied."""
    account, expected = account or Account(), 8 if with_blanks else 6
    lines = _lines_without_titles(path, encoding, account)
    account.note("not using the four times, since the clips are already cut")
    total, unanswered, turned, odd = 0, 0, 0, {}
    for where, cells in lines():
        total, unanswered = total + 1, unanswered + (len(cells) in (6, 7) and bool(BLANK.search(cells[-1])))
        turned += " " in cells[0].strip() and " " not in cells[-1].strip() and not with_blanks
        if len(cells) != expected:
            odd[where] = len(cells)
    if with_blanks and whole_split == "test" and unanswered > total / 2:
        return [withheld_row(where, cells[0], cells[-1], account) for where, cells in lines()]
    if len(odd) > total / 2:
        where, count = next(iter(odd.items()))
        raise DataError(f"{path.parent / where}: {count} tab-separated columns, expected {expected}; check the file")
    if turned > total / 2:
        raise DataError(f"{path} has its sentences in the first column; put the clip first and the sentence last")
    rows: list[Row] = []
    for where, cells in lines():
        if with_blanks:
            sentence, blanked, answer = ("", "", "") if where in odd else cells[5:]
            rows.append(benchmark_row(where, cells[0], blanked, answer, sentence, account))
        elif where in odd:
            account.count(f"rows left out, since they do not have {expected} columns", where)
        else:
            rows += caption_rows(where, cells[0], cells[5], account)
    return rows


def _lines_without_titles(path: Path, encoding: str, account: Account) -> Callable[[], Iterator[tuple[str, list[str]]]]:
    """What reads the file again, a line at a time. Titles and headers have neither times nor a blank."""
    name, titles, total, timed = path.name, dict[str, None](), 0, 0

    def lines() -> Iterator[tuple[str, list[str]]]:
        every = ((f"{name} line {at}", split_tabs(line.rstrip())) for at, line in numbered_lines(path, encoding))
        return (each for each in every if each[0] not in titles)

    for where, cells in lines():
        has_times = any(map(_TIME.fullmatch, cells[1:5]))
        total, timed = total + 1, timed + has_times
        if not (has_times or any(map(BLANK.search, cells))):
            titles[where] = None
    if timed <= total / 4:
        titles.clear()
    account.count("lines left out, since they have neither times nor a blank", *titles)
    return lines


def benchmark_row(where: str, clip: str, blanked: str, answer: str, sentence: str, account: Account) -> Row:
    """Make exactly one question from a benchmark row, even if its answer was blanked twice or not at all."""
    question = blanked if BLANK.search(blanked) else _blank_out(answer, blanked) or _blank_out(answer, sentence)
    try:
        answers = "|".join([answer] * len(BLANK.findall(question)))
        row = make_rows(where, clip, question, answers, whole_sentence=sentence)[0]
    except DataError:
        account.count("rows that give no question, which count as wrong or are left out of training", where)
        return make_rows(where, clip.strip() or UNREADABLE, BLANK_MARK, UNREADABLE)[0]
    if question != blanked:
        account.count("rows without a blank, in which the answer was blanked", where)
    return row


def withheld_row(where: str, clip: str, blanked: str, account: Account) -> Row:
    """Make a row for a test file without answers. Even a faulty line gets one, since each needs a prediction."""
    try:
        if (row := make_rows(where, clip, blanked, split="test")[0]).unanswered:
            return row
    except DataError:
        pass
    account.count("rows that give no question, whose prediction is a guess", where)
    return make_rows(where, clip.strip() or UNREADABLE, BLANK_MARK, split="test")[0]


def check_mostly_readable(rows: list[Row], path: Path) -> None:
    if sum(row.blanked == UNREADABLE for row in rows) > len(rows) / 2:
        raise DataError(f"{path}: most rows have neither a blank nor their answer in the sentence; write _____ for it")


def _blank_out(answer: str, sentence: str) -> str:
    """The sentence with the answer blanked, or "" if it lacks the answer. Falls back to matching part of a word."""
    word = re.escape(answer.strip().rstrip(".,;:!?"))
    for pattern in (rf"(?<!\w){word}(?!\w)", word) if word else ():
        blanked, count = re.subn(pattern, BLANK_MARK, sentence, flags=re.IGNORECASE)
        if count:
            return blanked
    return ""
