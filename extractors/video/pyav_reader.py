"""PyAV as the decoder for what decord cannot read, or reads without complaint but badly.

Long videos: while decord waits for a frame it queues packets, and it decodes all that it has queued. Nothing limits
either, so it can come to hold a whole file and all of its frames. MPEG streams, or recordings that start between key
frames: it rewinds after indexing a file and lands on a later frame, so every frame comes too early. And mirrored or
HDR pictures, which it leaves as they are stored.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from extractors.video import images
from extractors.video.clock import Stamp, stamped_frames
from extractors.video.container import open_video
from extractors.video.decord_reader import RefusedError
from extractors.video.display import as_shown
from extractors.video.probe import Timeline
from extractors.video.sampling import KEY_FRAME_SIDE, Collector, Slot

_MAX_DECORD_BYTES = 1e9


def too_long_for_decord(path: Path, timeline: Timeline) -> bool:
    """True from about a minute of video."""
    return path.stat().st_size + len(timeline.times) * KEY_FRAME_SIDE**2 * 3 > _MAX_DECORD_BYTES


def read_with_pyav(
    path: Path, pictures: list[tuple[Slot, list[int]]], alive: Callable[[], None], stamps: np.ndarray | None = None
) -> Iterator[tuple[Slot, np.ndarray]]:
    """With the `stamps` of a timeline, it refuses at the first frame that carries another time."""
    collector, scaler = Collector(pictures, images.shrink_for_shot), VideoReformatter()

    def wanted_frames(frames: Iterator[tuple[Stamp, av.VideoFrame]]) -> Iterator[tuple[int, np.ndarray]]:
        for number in range(collector.num_frames):
            stamp, frame = next(frames, (None, None))
            if frame is None:
                raise RefusedError(f"only {number} frames can be decoded")
            if stamps is not None and stamp != stamps[number]:
                raise RefusedError(f"frame {number} does not carry its time")
            alive()
            if collector.wants(number):
                yield number, as_shown(frame, KEY_FRAME_SIDE, scaler)

    with open_video(path) as (container, stream):
        try:
            for slot, frames in collector.collect(wanted_frames(stamped_frames(container, stream))):
                yield slot, np.concatenate(frames)
        except av.InvalidDataError as error:
            raise RefusedError(error.strerror) from None
