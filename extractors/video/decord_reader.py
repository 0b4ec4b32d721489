"""The reference decoder: decord, once from the first frame to the last one needed."""

from collections.abc import Callable, Iterator
from pathlib import Path

import decord
import numpy as np

from extractors.video import images
from extractors.video.sampling import KEY_FRAME_SIDE, Collector, Slot

MAX_REPEATED_FRAMES = 3
"""The last frame stands in for this many that cannot be decoded. Packed B-frames cost one or two that way."""


class RefusedError(Exception):
    """A decoder cannot read this file, though another may."""


def read_with_decord(
    path: Path, pictures: list[tuple[Slot, list[int]]], alive: Callable[[], None]
) -> Iterator[tuple[Slot, np.ndarray]]:
    collector = Collector(pictures, images.shrink_for_shot)

    def wanted_frames() -> Iterator[tuple[int, np.ndarray]]:
        size = {"width": KEY_FRAME_SIDE, "height": KEY_FRAME_SIDE}
        reader = decord.VideoReader(str(path.absolute()), **size, num_threads=1, fault_tol=MAX_REPEATED_FRAMES)
        if len(reader) < collector.num_frames:
            raise RefusedError(f"decord finds only {len(reader)} frames")
        # Only next(): get_batch() and skip_frames() seek, and seeking silently returns wrong frames in AVI.
        for number in range(collector.num_frames):
            frame = reader.next()
            alive()
            if collector.wants(number):
                yield number, frame.asnumpy()

    try:
        for slot, frames in collector.collect(wanted_frames()):
            yield slot, np.concatenate(frames)
    except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, AssertionError) as error:
        raise RefusedError(str(error)) from None
