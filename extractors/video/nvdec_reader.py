"""Decoding on a GPU's video engines, through PyNvVideoCodec (the `nvdec` extra)."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from extractors.video.container import open_video
from extractors.video.decord_reader import RefusedError
from extractors.video.nv12 import Look, to_key_frames, to_shot_frames
from extractors.video.sampling import SHOT_FRAMES, Collector, PictureKind, Slot

# One decoder serves every size up to this. Creating one for each clip cuts the rate to a third.
_MAX_WIDTH, _MAX_HEIGHT = 4096, 2304
_CODECS = ("h264", "hevc", "vp9", "mpeg2video")
_JPEG_RANGE = 2


class _Frame(NamedTuple):
    """Only the frames that become key frames leave the GPU at full size."""

    large: Tensor
    small: np.ndarray


def read_look(path: Path) -> Look:
    """Raises `RefusedError` for what the tensor code does not handle: other depths and chroma, or odd sizes."""
    with open_video(path) as (container, stream):
        if stream.codec_context.codec.canonical_name not in _CODECS:
            raise RefusedError(f"codec {stream.codec_context.name}")
        frame = next(container.decode(stream), None)
        if frame is None or frame.format.name not in ("yuv420p", "yuvj420p") or frame.interlaced_frame:
            raise RefusedError("not progressive 8-bit 4:2:0")
        if frame.width % 2 or frame.height % 2 or frame.width > _MAX_WIDTH or frame.height > _MAX_HEIGHT:
            raise RefusedError(f"size {frame.width}x{frame.height}")
        turns = round(frame.rotation / 90) % 4
        return Look(frame.height, frame.width, frame.colorspace, frame.color_range == _JPEG_RANGE, turns)


class NvdecReader:
    def __init__(self, gpu: int) -> None:
        import PyNvVideoCodec

        self._library, self._gpu = PyNvVideoCodec, gpu
        self._decoder: Any = None

    def read(
        self, path: Path, pictures: list[tuple[Slot, list[int]]], alive: Callable[[], None]
    ) -> Iterator[tuple[Slot, np.ndarray]]:
        collector: Collector[_Frame] = Collector(pictures, shrink=lambda frame: frame._replace(large=torch.empty(0)))
        try:
            for slot, frames in collector.collect(self._frames(path, collector, alive)):
                if slot.kind == PictureKind.SHOT:
                    yield slot, np.concatenate([frame.small for frame in frames])
                else:
                    yield slot, frames[0].large.contiguous().cpu().numpy()
        except Exception as error:  # the library raises several types of its own, and plain Exception
            if not isinstance(error, RefusedError):
                self._decoder = None
            raise RefusedError(str(error)) from None

    def _frames(
        self, path: Path, collector: Collector[_Frame], alive: Callable[[], None]
    ) -> Iterator[tuple[int, _Frame]]:
        look = read_look(path)
        self._open(path)
        for first in range(0, collector.num_frames, SHOT_FRAMES):  # in order and without seeking, like decord
            count = min(SHOT_FRAMES, collector.num_frames - first)
            decoded = self._decoder.get_batch_frames(count)
            if len(decoded) != count:
                raise RefusedError(f"NVDEC finds only {first + len(decoded)} frames")
            alive()
            numbers = [number for number in range(first, first + count) if collector.wants(number)]
            if numbers:
                surfaces = torch.stack([torch.from_dlpack(decoded[number - first]) for number in numbers])
                large = to_key_frames(surfaces.reshape(len(numbers), look.height * 3 // 2, look.width), look)
                # This copy waits for the GPU, so the surfaces are free before the decoder reuses them.
                small = to_shot_frames(large).contiguous().cpu().numpy()
                yield from zip(numbers, map(_Frame, large, small), strict=True)

    def _open(self, path: Path) -> None:
        if self._decoder is None:
            self._decoder = self._library.SimpleDecoder(
                str(path.absolute()), gpu_id=self._gpu, max_width=_MAX_WIDTH, max_height=_MAX_HEIGHT
            )
        else:
            self._decoder.reconfigure_decoder(str(path.absolute()))
