"""The `[data]` and `[blanks]` settings."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, field_validator


class DataConfig(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    annotations: Path | None = None
    """A manifest file, or a folder of LSMDC files or subtitle tracks. With no data named, the demo is used."""
    videos: Path | None = None
    """The folder that holds the videos, at any depth. Unset: the folder of the annotations."""
    context_tracks: str | None = None
    """Subtitle tracks whose names match this, such as *.en.srt, are dialogue to read beside the other tracks' cues."""
    encoding: str = "utf-8"
    """Text encoding of the annotations, such as cp1252 or utf-16."""
    limit: int | None = Field(default=None, ge=1)
    """Use only this many clips, a seeded subset, for a first try."""
    seed: int = 0
    """Seed of that subset, and of the split when the annotations give none."""
    all_test: bool = False
    """Put every row in the test split, to score a model that needs no training on all of a data set."""
    max_failed_fraction: float = Field(default=0.05, ge=0, le=1)
    """The run fails when a larger share of the clips cannot be decoded."""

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
