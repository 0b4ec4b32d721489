"""One video file to the pictures of its clips. This runs inside a worker process."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from extractors.config import DecodeConfig
from extractors.errors import VideoError
from extractors.video import images
from extractors.video.decord_reader import RefusedError, read_with_decord
from extractors.video.messages import Failure, Length, Message, Picture, Restart, Video
from extractors.video.probe import Timeline, check_whole, container_seconds, open_video, probe
from extractors.video.pyav_reader import read_with_pyav, too_long_for_decord
from extractors.video.repair import reencode
from extractors.video.sampling import Slot, choose_frames

Reader = Callable[[Path, list[tuple[Slot, list[int]]], Callable[[], None]], Iterator[tuple[Slot, np.ndarray]]]


class Decoder(NamedTuple):
    config: DecodeConfig
    scratch: Path
    alive: Callable[[], None]
    """Called for each sign of progress."""
    gpu_reader: Reader | None = None

    def decode(self, video: Video) -> Iterator[Message]:
        """Try the GPU, then the CPU, then the CPU on a re-encoded copy. Raises `VideoError` if all fail."""
        if not video.spans:
            with open_video(video.path) as (container, _):
                yield Length(container_seconds(container))
            return
        timeline = probe(video.path, self.alive)
        cpu_reader = read_with_pyav if too_long_for_decord(video.path, timeline) else read_with_decord
        readers = (self.gpu_reader, cpu_reader) if timeline.rewinds else (read_with_pyav,)
        for reader in filter(None, readers):
            try:
                yield from self._read(reader, video, timeline)
                return
            except RefusedError:
                yield Restart()
        copy = self.scratch / "copy.mkv"
        try:
            reencode(video.path, copy, self.alive)
            repaired = replace(probe(copy, self.alive), lead_seconds=timeline.lead_seconds)
            check_whole(repaired.duration, timeline.duration)
            yield from self._read(cpu_reader, video._replace(path=copy), repaired)
        except RefusedError as error:
            raise VideoError(f"damaged: it cannot be read even after re-encoding ({error})") from None
        finally:
            copy.unlink(missing_ok=True)

    def _read(self, reader: Reader, video: Video, timeline: Timeline) -> Iterator[Picture | Failure]:
        pictures = []
        for span in video.spans:
            try:
                pictures += choose_frames(timeline, span, self.config.fps)
            except VideoError as error:
                yield Failure(span.clip_id, str(error), temporary=False)
        if pictures:
            for slot, picture in reader(video.path, pictures, self.alive):
                yield Picture(slot, images.encode(picture, self.config.frames))
