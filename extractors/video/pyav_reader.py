"""PyAV as the decoder for two kinds of video that decord reads without complaint, but badly.

Long ones: while decord waits for a frame it queues packets, and it decodes all that it has queued. Nothing limits
either, so it can come to hold a whole file and all of its frames. And MPEG streams, or recordings that start between
key frames: it rewinds after indexing a file and lands on a later frame, so every frame comes too early.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from extractors.video import images
from extractors.video.decord_reader import MAX_REPEATED_FRAMES, RefusedError
from extractors.video.probe import Timeline, open_video
from extractors.video.sampling import KEY_FRAME_SIDE, Collector, Slot

_MAX_DECORD_BYTES = 1e9


def too_long_for_decord(path: Path, timeline: Timeline) -> bool:
    """True from about a minute of video."""
    return path.stat().st_size + len(timeline.times) * KEY_FRAME_SIDE**2 * 3 > _MAX_DECORD_BYTES


def read_with_pyav(
    path: Path, pictures: list[tuple[Slot, list[int]]], alive: Callable[[], None]
) -> Iterator[tuple[Slot, np.ndarray]]:
    collector, scaler = Collector(pictures, images.shrink_for_shot), VideoReformatter()

    def wanted_frames(frames: Iterator[av.VideoFrame]) -> Iterator[tuple[int, np.ndarray]]:
        for number in range(collector.num_frames):
            if (frame := next(frames, None)) is None:
                raise RefusedError(f"only {number} frames can be decoded")
            alive()
            if collector.wants(number):
                small = scaler.reformat(frame, KEY_FRAME_SIDE, KEY_FRAME_SIDE, "rgb24", threads=1)
                yield number, np.rot90(small.to_ndarray(), round(frame.rotation / 90)).copy()

    with open_video(path) as (container, stream):
        stream.codec_context.thread_count = 1
        try:
            for slot, frames in collector.collect(wanted_frames(_frame_for_each(container.demux(stream)))):
                yield slot, np.concatenate(frames)
        except av.InvalidDataError as error:
            raise RefusedError(error.strerror) from None


def _frame_for_each(packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
    """The first frame that decodes stands in for those lost before it, and the last for a few after it."""
    frame, early_stamps = None, []
    for packet in packets:
        if frame is None and packet.size and not packet.is_discard and packet.pts is not None:
            early_stamps.append(packet.pts)
        for frame in packet.decode():
            lost = sum(frame.pts is not None and stamp < frame.pts for stamp in early_stamps)
            early_stamps.clear()
            yield from itertools.repeat(frame, 1 + lost)
    if frame is not None:
        yield from itertools.repeat(frame, MAX_REPEATED_FRAMES)
