"""A video's packets and frames in playing order, each with its time on one unbroken clock."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import av
from av.container import InputContainer

Stamp = int | None
"""A time in the ticks of the video stream."""

_MAX_GAP_SECONDS = 10
"""As in FFmpeg: a longer gap is a break of the clock, and a shorter one a pause of the picture."""


def _has_flag(container: InputContainer, flag: Any) -> bool:
    return bool(container.format.flags & flag)


def clock_may_break(container: InputContainer) -> bool:
    """True for formats such as `.ts`, whose files can be joined end to end."""
    return _has_flag(container, av.format.Flags.ts_discont.value)


def has_own_times(container: InputContainer) -> bool:
    """AVI stores only when each packet is decoded, and a bare stream nothing."""
    return container.format.name != "avi" and not _has_flag(container, av.format.Flags.no_timestamps.value)


def is_shown(packet: av.Packet) -> bool:
    return bool(packet.size) and not packet.is_discard


def restamped(container: InputContainer, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
    """The packets of one stream. Where the clock restarts or jumps, they are moved to follow on."""
    may_break, is_avi = clock_may_break(container), container.format.name == "avi"
    shift, last, step = 0, None, 0
    for packet in packets:
        if is_avi:  # its decoding times keep the gaps of dropped frames
            if packet.size == 1:  # Xvid's filler while it waits for a B-frame: no frame, and no time of its own
                shift -= packet.duration or 0
                continue
            packet.pts = None if packet.dts is None else packet.dts + shift
        elif may_break and packet.dts is not None:
            if last is not None:
                gap = packet.dts + shift - last
                if not -1 < gap * (packet.time_base or 0) <= _MAX_GAP_SECONDS or gap < -step:
                    shift += step - gap
                elif gap > 0:
                    step = gap
            last, step = packet.dts + shift, packet.duration or step
            packet.dts, packet.pts = last, None if packet.pts is None else packet.pts + shift
        yield packet


def stamped_frames(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[Stamp, av.VideoFrame]]:
    """The first frame that decodes stands in for any lost before it, as in a recording begun between key frames."""
    stream.codec_context.thread_count = 1
    early: list[int] = []
    begun = False
    for packet in restamped(container, container.demux(stream)):
        if not begun and is_shown(packet) and packet.pts is not None:
            early.append(packet.pts)
        for frame in packet.decode():
            assert isinstance(frame, av.VideoFrame)
            if not begun and frame.pts is not None:
                yield from zip(sorted(stamp for stamp in early if stamp < frame.pts), itertools.repeat(frame))
            begun = True
            yield frame.pts, frame
