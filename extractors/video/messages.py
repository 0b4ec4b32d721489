"""What goes to a decode worker, and what comes back."""

from pathlib import Path
from typing import NamedTuple

from extractors.video.sampling import Slot, Span


class Video(NamedTuple):
    """The unit of decoding: a file with all of its clips, so that a film is read once."""

    path: Path
    spans: list[Span]


class Picture(NamedTuple):
    slot: Slot
    data: bytes


class Failure(NamedTuple):
    """Voids the pictures that came for this clip."""

    clip_id: str
    reason: str
    passing: bool
    """Whether another try may succeed."""


class Length(NamedTuple):
    """The answer to a video without spans: how long its header says it is."""

    seconds: float


class Restart:
    """Voids all that came for this video: another decoder starts it over."""


class Finished:
    """The last message about a video."""


Message = Picture | Failure | Length | Restart | Finished
