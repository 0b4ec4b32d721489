"""Which frames of a video become a clip's key frames and shots. Every decoder uses this choice."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from extractors.errors import VideoError
from extractors.video.probe import Timeline

KEY_FRAME_SIDE = 448
SHOT_FRAMES = 16
SHOT_SIDE = 112
SHOT_RESIZE = (171, 128)
"""Width and height to which a frame is resized before the centre is cropped."""
MAX_SHOTS = 10
MAX_CLIP_HOURS = 4
FLOW_CHANNELS_OF_PLACE = (14, 153)
"""Of a flow vector: the place and strength of what moves, and the maps. The rest is the same anywhere."""
FLOW_SECONDS = 0.04
"""Optical flow is a speed: the motion in this time, which is one frame at 25 a second."""

# Matroska rounds times to milliseconds: a frame due at 0.5 s may be stamped a little later.
_SLACK_SECONDS = 1e-3

_Frame = TypeVar("_Frame")


class PictureKind(IntEnum):
    """What a clip is decoded into. The numbers are those of the column `is_shot` in a store of frames."""

    KEY_FRAME = 0
    SHOT = 1


class TrackKind(IntEnum):
    """What else a stream's backbone may get. Sound has a store of its own, where each piece is filed as a key frame."""

    SOUND = 2


class ShotSampling(NamedTuple):
    """Shots other than the paper's. The `[temporal]` settings of the same names explain the fields."""

    frames: int
    frame_seconds: float | None
    step_seconds: float | None
    size: int
    crop: float
    max_shots: int


class SoundSampling(NamedTuple):
    """The sound track in place of pictures: in mono, and in pieces no longer than Whisper's window."""

    rate: int = 16_000
    piece_seconds: int = 30


Sampling = ShotSampling | SoundSampling


class Span(NamedTuple):
    """The stretch of a video that is one clip. None is the video's own start or end."""

    clip_id: str
    start_seconds: float | None = None
    end_seconds: float | None = None


class Slot(NamedTuple):
    """Which picture this is: its clip, its kind and its time in the video."""

    clip_id: str
    kind: PictureKind
    seconds: float


def lead_of(timeline: Timeline, span: Span) -> float:
    """When the first frame appears on the clock that the span's times are on."""
    return 0.0 if span.start_seconds is None and span.end_seconds is None else timeline.lead_seconds


def ends_far_past(start: float, end: float, duration: float) -> bool:
    """Annotations may overshoot a video's end by a quarter of the clip, within 3 to 30 seconds."""
    return end - duration > min(max(3, (duration - start) / 4), 30)


def clip_times(timeline: Timeline, span: Span) -> tuple[np.ndarray, float, float]:
    """The time of each frame of the video, and the clip's start and end. Raises for a span that is no clip."""
    lead = lead_of(timeline, span)
    times, duration = timeline.times + lead, timeline.duration + lead
    start = span.start_seconds or 0.0
    end = duration if span.end_seconds is None else min(span.end_seconds, duration)
    if start < 0 or (span.end_seconds is not None and span.end_seconds <= start):
        raise VideoError(f"the span from {start} s to {span.end_seconds} s is not a stretch of the video")
    if start >= end:
        raise VideoError(f"the clip starts at {start:.1f} s, but the video ends at {duration:.1f} s")
    if len(times) > 1 and ends_far_past(start, span.end_seconds or end, duration):  # a still image has no length
        raise VideoError(
            f"the clip ends at {span.end_seconds:.1f} s, but the video ends at {duration:.1f} s; check the unit of the "
            "times and that the video is whole, or leave the end empty"
        )
    if end - start > 3600 * MAX_CLIP_HOURS:
        raise VideoError(
            f"the clip lasts {(end - start) / 3600:.1f} hours and the limit is {MAX_CLIP_HOURS}; give a start and end"
        )
    return times, start, end


def choose_frames(timeline: Timeline, span: Span, fps: float) -> list[tuple[Slot, list[int]]]:
    """Each picture of the clip with the numbers of the frames that make it up."""
    times, start, end = clip_times(timeline, span)
    key_times = start + np.arange(max(1, math.ceil((end - start - _SLACK_SECONDS) * fps))) / fps
    on_screen = (np.searchsorted(times, key_times + _SLACK_SECONDS, side="right") - 1).clip(0)
    pictures = [
        (Slot(span.clip_id, PictureKind.KEY_FRAME, float(seconds)), [int(number)])
        for seconds, number in zip(key_times, on_screen, strict=True)
    ]

    first = int(on_screen[0])
    stop = max(first + 1, int(np.searchsorted(times, end - _SLACK_SECONDS)))
    num_runs = max(1, (stop - first) // SHOT_FRAMES)
    for run in np.linspace(0, num_runs - 1, min(num_runs, MAX_SHOTS)).round().astype(int).tolist():
        numbers = [min(first + run * SHOT_FRAMES + step, stop - 1) for step in range(SHOT_FRAMES)]
        pictures.append((Slot(span.clip_id, PictureKind.SHOT, float(times[numbers[0]])), numbers))
    return pictures


def frames_of(times: np.ndarray, start: float, end: float) -> range:
    """The numbers of the frames that are on screen from `start` to `end`."""
    first = max(0, int(np.searchsorted(times, start + _SLACK_SECONDS, side="right")) - 1)
    return range(first, max(first + 1, int(np.searchsorted(times, end - _SLACK_SECONDS))))


def needs_timestamps(times: np.ndarray, start: float, end: float, sampling: ShotSampling) -> bool:
    """Whether the shots are set in seconds, and the clip's frames come too unevenly to be counted in their place."""
    own = times[frames_of(times, start, end)]
    if len(own) < 2 or not (sampling.frame_seconds or sampling.step_seconds):
        return False
    drift = np.abs(own - np.linspace(start, end, len(own), endpoint=False)).max()
    return bool(drift > 1.5 * np.median(np.diff(own)))


def choose_shots(timeline: Timeline, span: Span, sampling: ShotSampling) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the frames of each shot, (shots, frames), and the time of each frame of the video.

    In a clip that is shorter than a shot, the one shot's frames are spread over all of it.
    """
    times, start, end = clip_times(timeline, span)
    frames = frames_of(times, start, end)
    choose = _shots_by_time if needs_timestamps(times, start, end, sampling) else _shots_by_count
    return frames.start + choose(times[frames], start, end, sampling), times


def _shots_by_count(times: np.ndarray, start: float, end: float, sampling: ShotSampling) -> np.ndarray:
    count = len(times)
    rate = count / (end - start)
    stride = max(1, round((sampling.frame_seconds or 0) * rate))
    offsets = np.arange(sampling.frames) * stride
    if offsets[-1] >= count:
        return ((np.arange(sampling.frames) + 0.5) * count / sampling.frames).astype(int)[None]
    step = max(1, round(sampling.step_seconds * rate)) if sampling.step_seconds else sampling.frames * stride
    return _thinned(np.arange(0, count - offsets[-1], step), sampling.max_shots)[:, None] + offsets


def _shots_by_time(times: np.ndarray, start: float, end: float, sampling: ShotSampling) -> np.ndarray:
    def on_screen(seconds: np.ndarray) -> np.ndarray:
        return (np.searchsorted(times, seconds + _SLACK_SECONDS, side="right") - 1).clip(0)

    gap = sampling.frame_seconds or 0
    step = max(sampling.step_seconds or sampling.frames * gap, _SLACK_SECONDS)
    firsts = on_screen(np.arange(start, end, step))
    halfway = (times + np.append(times[1:], max(end, times[-1]))) / 2
    columns = [firsts]
    for at in range(1, sampling.frames):  # the nearest frame, and never the same one twice
        columns.append(np.maximum(np.searchsorted(halfway, times[firsts] + at * gap), columns[-1] + 1))
    shots = np.stack(columns, 1)[columns[-1] < len(times)]
    if not len(shots):
        return on_screen(start + (np.arange(sampling.frames) + 0.5) * (end - start) / sampling.frames)[None]
    return np.unique(_thinned(shots, sampling.max_shots), axis=0)


def _thinned(shots: np.ndarray, most: int) -> np.ndarray:
    """Evenly spaced ones, or the middle one."""
    if len(shots) <= most:
        return shots
    places = [(len(shots) - 1) / 2] if most == 1 else np.linspace(0, len(shots) - 1, most)
    return shots[np.round(places).astype(int)]


class Collector(Generic[_Frame]):
    """Builds the pictures of all of a video's clips from one pass over its frames. Only unfinished shots are held."""

    def __init__(self, pictures: Iterable[tuple[Slot, list[int]]], shrink: Callable[[_Frame], _Frame]) -> None:
        self._shrink = shrink
        self._wanted: dict[int, list[Slot]] = defaultdict(list)
        for slot, numbers in pictures:
            for number in numbers:
                self._wanted[number].append(slot)
        self.num_frames = max(self._wanted, default=-1) + 1
        """How far the video must be read."""

    def wants(self, number: int) -> bool:
        return number in self._wanted

    def collect(self, frames: Iterable[tuple[int, _Frame]]) -> Iterator[tuple[Slot, list[_Frame]]]:
        """Finished pictures, from numbered frames at key-frame size."""
        unfinished: dict[Slot, list[_Frame]] = defaultdict(list)
        for number, frame in frames:
            small = None
            for slot in self._wanted[number]:
                if slot.kind == PictureKind.KEY_FRAME:
                    yield slot, [frame]
                    continue
                small = self._shrink(frame) if small is None else small
                unfinished[slot].append(small)
                if len(unfinished[slot]) == SHOT_FRAMES:
                    yield slot, unfinished.pop(slot)
