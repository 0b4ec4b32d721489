"""Subtitle or audio-description tracks: each cue is a clip of the film that has the track's name."""

import html
import re
from pathlib import Path

import pysubs2

from manifests.errors import DataError
from manifests.formats.rows import Row, make_rows, read_text
from manifests.text.words import BLANK, WORD
from manifests.video_files.finder import LANGUAGE_TAGS

MIN_CUE_SECONDS = 2.0


def read_track(path: Path, root: Path, encoding: str) -> list[Row]:
    return [_widen(row) for row in read_cues(path, root, encoding)]


def read_cues(path: Path, root: Path, encoding: str) -> list[Row]:
    """With the times that the track gives."""
    text = read_text(path, encoding)
    kind = path.suffix.lower()[1:]
    if kind == "vtt":  # pysubs2 would append notes, styles and cue names to the cue before them
        text = "\n\n".join(re.findall(r"^.*-->.*(?:\n.*\S.*)*", text, flags=re.MULTILINE))
    cues = pysubs2.SSAFile.from_string(text, format_=kind)
    if "-->" not in text:
        raise DataError(f"{path} holds no cues; replace or remove it")
    if len(cues) != len(re.findall(r"^\s*[\d:.,]+\s*-->", text, flags=re.MULTILINE)) or not cues:
        raise DataError(f"{path}: a cue's times cannot be read; write them as 00:00:01,000 --> 00:00:03,500")
    film = LANGUAGE_TAGS.sub("", path.relative_to(root).with_suffix("").as_posix())
    rows: list[Row] = []
    for number, cue in enumerate(cues, start=1):
        where, sentence = f"{path} cue {number}", _plain_text(cue.plaintext)
        if cue.end < cue.start:
            raise DataError(f"{where}: it ends before it starts; fix the times")
        if WORD.search(sentence):
            start, end = cue.start / 1000, cue.end / 1000
            rows += [row._replace(start_seconds=start, end_seconds=end) for row in make_rows(where, film, sentence)]
    return rows


def _plain_text(text: str) -> str:
    text = html.unescape(re.sub(r"<\d[\d:.]*>", "", text))
    return BLANK.sub(" ", re.sub(r"^\s*[-–]\s*|[♪♫]", "", text, flags=re.MULTILINE))


def seconds_of(cue: Row) -> tuple[float, float]:
    assert cue.start_seconds is not None
    assert cue.end_seconds is not None
    return cue.start_seconds, cue.end_seconds


def _widen(cue: Row) -> Row:
    """Grow a short cue equally on both sides, as LSMDC does."""
    start, end = seconds_of(cue)
    if end - start < MIN_CUE_SECONDS:
        start = max(0.0, (start + end - MIN_CUE_SECONDS) / 2)
        end = start + MIN_CUE_SECONDS
    return cue._replace(start_seconds=round(start, 3), end_seconds=round(end, 3))
