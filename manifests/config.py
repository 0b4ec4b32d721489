"""The `[data]` and `[blanks]` settings."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, field_validator

FormatName = Literal[
    "manifest", "subtitles", "lsmdc", "lsmdc-captions", "msrvtt", "msvd", "vatex", "activitynet", "tgif", "fiber"
]
_COLUMNS = ("video", "sentence", "answer", "accepted", "context", "start", "end", "duration", "split")


def _parse_columns(text: str | None) -> dict[str, str]:
    pairs = [part.partition("=") for part in (text or "").split(",") if part.strip()]
    renames = {column.strip(): name.strip() for column, sign, name in pairs if sign}
    if len(renames) < len(pairs) or not renames.keys() <= set(_COLUMNS):
        raise ValueError(f"write COLUMN=YOUR_NAME, once each and between commas, for any of {', '.join(_COLUMNS)}")
    return renames


class DataConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    annotations: Path | None = None
    """A manifest file, or a folder with a published data set's files or subtitle tracks. With no data: the demo."""
    videos: Path | None = None
    """The folder that holds the videos, at any depth. Unset: the folder of the annotations."""
    format: FormatName | None = None
    """The format of the annotations. Unset: known by the files' names and content."""
    columns: str | None = None
    """A manifest's own names for columns, such as "video=path,sentence=text". With "start=" none is read as that."""
    tracks: str | None = None
    """Where a film has several subtitle tracks, use those whose names match this, such as *.en.srt."""
    only_present: bool = False
    """Leave out the rows whose video is not there, as with data sets from YouTube. Otherwise their clips fail."""
    context_tracks: str | None = None
    """Subtitle tracks whose names match this, such as *.en.srt, are dialogue to read beside the other tracks' cues."""
    encoding: str = "utf-8"
    """Text encoding of all annotation files without a byte-order mark, such as cp1252."""
    limit: int | None = Field(default=None, ge=1)
    """Use only this many clips, a seeded subset, for a first try."""
    seed: int = 0
    """Seed of that subset, and of the split when the annotations give none."""
    all_test: bool = False
    """Put every row in the test split, to score a model that needs no training on all of a data set."""
    max_failed_fraction: float = Field(default=0.05, ge=0, le=1)
    """The run fails when a larger share of the clips cannot be decoded."""

    @property
    def renames(self) -> dict[str, str]:
        return _parse_columns(self.columns)

    @field_validator("columns")
    @classmethod
    def _known_columns(cls, text: str | None) -> str | None:
        _parse_columns(text)
        return text

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError("not a text encoding that Python knows") from None
        return name


class BlanksConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    mode: Literal["single", "masking", "subdivision"] = "single"
    """One blank per sentence, or several, read by one of the two strategies of the paper's section 3.2."""
    min_count: int | None = Field(default=None, ge=1)
    """A caption's word becomes a blank if training has it this often. Unset: grows with the set, up to 50."""
    show_other_answers: bool = False
    """In the mode single, write the answers of a row's other blanks into the sentence. Otherwise they stay open."""
