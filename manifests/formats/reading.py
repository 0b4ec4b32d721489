"""The arguments of every reader, and helpers for the readers of published data sets."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from manifests.account import Account
from manifests.config import DataConfig
from manifests.errors import DataError
from manifests.formats.columns import words_of
from manifests.formats.rows import Row, make_rows, read_text
from manifests.text.words import BLANK

_Content = TypeVar("_Content")
_SAYS_WHEN = frozenset({"start", "end", "begin", "onset", "timestamp", "timestamps", "segment", "segments", "span"})


class AnnotationFile(NamedTuple):
    path: Path
    kind: str
    """A key of `FORMATS`, such as `fib`, `manifest` or `track`."""
    split: str | None = None


class Reading(NamedTuple):
    root: Path
    config: DataConfig
    account: Account


class Entry(BaseModel, extra="allow", coerce_numbers_to_str=True):
    """An object of a JSON file. Unknown keys are kept, so that `note_keys` can report them as unused."""


def read_json(path: Path, reading: Reading, layout: type[_Content]) -> _Content:
    try:
        return TypeAdapter(layout).validate_json(read_text(path, reading.config.encoding))
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"[{step!r}]" for step in problem["loc"])
        raise DataError(f"{path}{place}: {problem['msg']}; get the file again, or check --data-format") from None


def note_keys(entries: Iterable[Entry], account: Account, *, not_times: Collection[str] = ()) -> None:
    """Raises for an unknown key that seems to hold times, unless it is among the format's `not_times`."""
    used: dict[str, Any] = {}
    unused: dict[str, Any] = {}
    for entry in entries:
        used |= dict.fromkeys(sorted(entry.model_fields_set - (entry.model_extra or {}).keys()))
        unused |= entry.model_extra or {}
    for key in (key for key in unused if key not in not_times and _SAYS_WHEN.intersection(words_of(key))):
        raise DataError(
            f"the key {key!r} may say when a sentence happens, which this format does not; "
            "write a manifest with the columns video, start, end and sentence, or remove that key"
        )
    account.note(f"keys read: {', '.join(used)}" + (f"; not used: {', '.join(unused)}" if unused else ""))


def caption_rows(where: str, video: str, text: str, account: Account, **fields: Any) -> list[Row]:
    """The caption's row, or an empty list. Users cannot fix a published file, so a bad row is only counted."""
    try:
        return [replace(row, **fields) for row in make_rows(where, video, BLANK.sub(" ", text))]
    except DataError:
        account.count("rows left out for an empty name, or an empty or overlong sentence", where)
        return []
