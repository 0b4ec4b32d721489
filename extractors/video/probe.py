"""When each frame of a video is on screen, and whether the file is whole.

decord cannot tell either: its times in AVI are garbage, and it takes a truncated file for a short one.
PyAV reads the packets, so a healthy clip still needs no FFmpeg program.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from extractors.errors import VideoError
from extractors.video.clock import Stamp, clock_may_break, has_own_times, is_shown, restamped, stamped_frames
from extractors.video.container import check_against_header, check_whole, container_seconds, held_until, open_video
from extractors.video.display import is_plain

MAX_PICTURE_SIDE = 8192
MAX_VIDEO_HOURS = 12
_CODEC_DELAY_SECONDS = 0.15
_LEAST_HOLD_SECONDS = 0.5
_DECORD_FORMATS = ("avi", "mov", "matroska", "asf", "flv", "ogg", "mxf")
_PACKETS_TO_FIRST_FRAME = 64


@dataclass(frozen=True)
class Timeline:
    times: np.ndarray
    """Seconds after the first frame at which each frame appears, ascending."""
    duration: float
    lead_seconds: float = 0.0
    """How long the sound plays before the first frame. Players, and so subtitles, count from its start."""
    rewinds: bool = True
    """Whether a seek to the start gives the first frame: the file has an index, that frame needs no earlier one, and
    its track is the one that other readers take."""
    plain: bool = True
    """Whether the picture is neither mirrored nor HDR."""
    stamps: np.ndarray | None = None
    """The stamp that each decoded frame must carry. None where frames carry none, and can only be counted."""
    first_seconds: float = 0.0
    """When the first frame appears on the file's own clock, which the sound shares."""


def probe(path: Path, alive: Callable[[], None] = lambda: None) -> Timeline:
    """Takes each packet for a frame, which is quick and nearly always right. The readers notice when it is not."""
    with open_video(path) as (container, stream):
        _check_limits(stream, 0 if clock_may_break(container) else container_seconds(container))
        ends = _Ends()
        opening: list[av.Packet] = []
        stamps, last_ticks = [], 0
        for packet in restamped(container, _own_packets(container, stream, ends)):
            if len(opening) < _PACKETS_TO_FIRST_FRAME:
                opening.append(packet)
            if is_shown(packet):
                stamps.append(packet.pts)
                last_ticks = packet.duration or 0
            alive()
        if not stamps:
            raise VideoError("truncated: the file holds no frames")
        timeline, first = _timeline(container, stream, stamps, last_ticks)
        if (held := held_until(container, stream, ends.byte) - first) > timeline.duration + _LEAST_HOLD_SECONDS:
            timeline = replace(timeline, duration=held)
        _check_limits(stream, timeline.duration)
        end = first + timeline.duration
        check_against_header(container, stream, first, end, max(ends.seconds, end))
        sounds = (sound for sound in container.streams.audio if sound.start_time is not None)
        lead = first - min((float((sound.start_time or 0) * (sound.time_base or 0)) for sound in sounds), default=first)
        return replace(
            timeline,
            first_seconds=first if has_own_times(container) else 0.0,
            lead_seconds=lead if lead > _CODEC_DELAY_SECONDS and has_own_times(container) else 0.0,
            rewinds=_rewinds(container, opening[0], stamps) and stream is container.streams.best("video"),
            plain=_opens_plainly(stream, opening),
        )


def probe_by_decoding(path: Path, guess: Timeline, alive: Callable[[], None]) -> Timeline | None:
    """The frames that there really are, as when each field has a packet of its own. None for damaged packets."""
    with open_video(path) as (container, stream), contextlib.suppress(av.InvalidDataError):
        stamps = []
        for stamp, _ in stamped_frames(container, stream):
            stamps.append(stamp)
            alive()
        if not stamps:
            return None
        timeline, _ = _timeline(container, stream, stamps, 0)
        if timeline.stamps is not None and (np.diff(np.array(stamps)) < 0).any():
            timeline = replace(timeline, stamps=None)  # stamped in decoding order, as after a copy from AVI
        duration = guess.duration if None not in stamps else timeline.duration
        check_whole(timeline.duration, duration - float(guess.duration - guess.times[-1]))
        return replace(guess, times=timeline.times, stamps=timeline.stamps, duration=duration)
    return None


@dataclass
class _Ends:
    seconds: float = 0.0
    """When the last of the other streams ends."""
    byte: int = 0
    """About where in the file the last packet of any stream ends."""


def _own_packets(container: InputContainer, stream: av.VideoStream, ends: _Ends) -> Iterator[av.Packet]:
    """Those of the stream. The `ends` are moved on as it goes."""
    for packet in container.demux():
        ends.byte = max(ends.byte, (packet.pos or 0) + packet.size)
        if packet.stream.index == stream.index:
            yield packet
        elif packet.pts is not None:
            ends.seconds = max(ends.seconds, float((packet.pts + (packet.duration or 0)) * (packet.time_base or 0)))


def _timeline(
    container: InputContainer, stream: av.VideoStream, stamps: list[Stamp], last_ticks: int
) -> tuple[Timeline, float]:
    """Also the time of the first frame on the file's clock."""
    tick, ordered = float(stream.time_base or 0), None
    if None in stamps or len(set(stamps)) < 0.9 * len(stamps):
        times = np.arange(len(stamps)) / float(stream.codec_context.framerate or stream.average_rate or 25)
    else:
        ordered = np.sort(np.array(stamps))
        times = ordered * tick
    first = float(times[0])
    usual_gap = float(np.median(np.diff(times))) if len(times) > 1 else 1 / 25
    duration = float(times[-1]) - first + max(usual_gap, last_ticks * tick)
    return Timeline(times - first, duration, stamps=ordered if has_own_times(container) else None), first


def _rewinds(container: InputContainer, opening: av.Packet, stamps: list[Stamp]) -> bool:
    if container.format.name.partition(",")[0] not in _DECORD_FORMATS or not opening.is_keyframe:
        return False
    return opening.pts is None or all(stamp is None or stamp >= opening.pts for stamp in stamps)


def _opens_plainly(stream: av.VideoStream, opening: list[av.Packet]) -> bool:
    """PyAV shows a display matrix only on a decoded frame, and AVI has neither that nor HDR."""
    if stream.container.format.name == "avi":
        return True
    stream.codec_context.thread_count = 1
    with contextlib.suppress(av.FFmpegError):  # the readers will meet it too
        for packet in opening:
            for frame in stream.decode(packet):
                return is_plain(frame)
    return False


def _check_limits(stream: av.VideoStream, seconds: float) -> None:
    if stream.codec_context is None:
        raise VideoError("its codec is not one that FFmpeg can decode")
    check_size(stream.width, stream.height)
    if seconds > 3600 * MAX_VIDEO_HOURS:
        raise VideoError(f"the video lasts {seconds / 3600:.1f} hours and the limit is {MAX_VIDEO_HOURS}; cut it up")


def check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_PICTURE_SIDE:
        raise VideoError(f"the picture is {width}x{height} and the limit is {MAX_PICTURE_SIDE} a side; scale it down")
