"""The reference decoder: decord, once from the first frame to the last one needed."""

from collections.abc import Callable, Iterator
from pathlib import Path

import decord
import numpy as np

from extractors.video import images
from extractors.video.sampling import KEY_FRAME_SIDE, Collector, Slot

MAX_REPEATED_FRAMES = 0
"""decord repeats a frame for each that it cannot decode. All later ones would then come too early."""


class RefusedError(Exception):
    """A decoder cannot read this file, though another may."""


def read_with_decord(
    path: Path, pictures: list[tuple[Slot, list[int]]], alive: Callable[[], None]
) -> Iterator[tuple[Slot, np.ndarray]]:
    collector = Collector(pictures, images.shrink_for_shot)

    def wanted_frames() -> Iterator[tuple[int, np.ndarray]]:
        size = {"width": KEY_FRAME_SIDE, "height": KEY_FRAME_SIDE}
        tolerance = MAX_REPEATED_FRAMES or "0.000000001"  # as a share of the frames, since 0 would mean no limit
        reader = decord.VideoReader(str(path.absolute()), **size, num_threads=1, fault_tol=tolerance)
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
