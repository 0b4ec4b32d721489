"""Stored pictures through a backbone, in batches that span clips, as fast as the device allows."""

import copy
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from extractors.backbones.base import Backbone, Features
from extractors.errors import ExtractorError
from extractors.video import images

_GPU_BATCH_PIXELS = 64 * 448 * 448
_CPU_BATCH_PIXELS = 2 * 448 * 448
_MAX_BATCH = 256
_GPU_THREADS = 3  # one reads and decodes, one computes, one copies back


class Batch(NamedTuple):
    pictures: list[bytes]
    clips: np.ndarray
    """The clip of each picture, ascending."""


class BatchFeatures(NamedTuple):
    vectors: np.ndarray
    """float16 (pictures, D)."""
    clips: np.ndarray
    """The distinct clips of the batch."""
    grids: np.ndarray | None
    """float16 (clips, regions, C): the maximum over each clip's pictures in this batch."""


class BatchRunner(AbstractContextManager["BatchRunner"]):
    """Each thread takes a whole batch from bytes to features, so reading overlaps with computing.

    On a CPU a thread uses one core, which makes the features the same on any number of cores.
    """

    def __init__(self, backbone: Backbone, device: str = "cpu", cores: int = 1, *, half: bool | None = None) -> None:
        self.device = torch.device(device)
        if on_gpu := self.device.type == "cuda":
            self.device = torch.device("cuda", self.device.index or 0)
        self._half = on_gpu if half is None else half
        self._original = backbone
        self._backbone = copy.deepcopy(backbone).half().to(self.device) if self._half else self._in_float32
        batch_pixels = _GPU_BATCH_PIXELS if on_gpu else _CPU_BATCH_PIXELS
        self.batch_size = max(1, min(_MAX_BATCH, batch_pixels // backbone.pixels_per_picture))
        self._largest_batch = self.batch_size
        self._num_threads = _GPU_THREADS if on_gpu else cores
        self._threads_before = torch.get_num_threads()
        self._threads = ThreadPoolExecutor(self._num_threads, initializer=self._start_thread)
        self._readers = ThreadPoolExecutor(cores) if on_gpu else None
        if on_gpu:
            torch.cuda.synchronize(self.device)  # the threads' streams do not wait for the copy of the weights
            torch.backends.cudnn.benchmark = True
            warnings.filterwarnings("ignore", message=".*decoding and encoding capabilities of TorchVision.*")

    def __exit__(self, *error: object) -> None:
        for pool in filter(None, (self._threads, self._readers)):
            pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads_before)

    def _start_thread(self) -> None:
        torch.set_num_threads(1)
        if self.device.type == "cuda":  # with a stream of its own, no thread is handed memory that another still uses
            torch.cuda.set_device(self.device)
            torch.cuda.set_stream(torch.cuda.Stream(self.device))

    @cached_property
    def _in_float32(self) -> Backbone:
        return self._original.to(self.device)

    def run(self, batches: Iterable[Batch]) -> Iterator[BatchFeatures]:
        """Results in the order of the batches, with a bounded number in flight."""
        pending: deque[Future[BatchFeatures]] = deque()
        for batch in batches:
            pending.append(self._threads.submit(self._process, batch))
            if len(pending) > 2 * self._num_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    @torch.inference_mode()
    def _process(self, batch: Batch) -> BatchFeatures:
        pixels = self._decode(batch.pictures)
        features = self._forward(self._backbone, pixels)
        if self._half and not _finite(features):
            features = self._forward(self._in_float32, pixels)
        if not _finite(features):
            raise ExtractorError(
                "the backbone's features do not fit float16, so none were stored; check its weights and input scale"
            )
        clips, counts = np.unique(batch.clips, return_counts=True)
        if features.grid is None:
            return BatchFeatures(features.vector.cpu().numpy(), clips, None)
        grids = torch.stack([frames.amax(0) for frames in features.grid.split(counts.tolist())])
        return BatchFeatures(features.vector.cpu().numpy(), clips, grids.cpu().numpy())

    def _decode(self, pictures: list[bytes]) -> Tensor:
        if self.device.type == "cuda" and pictures[0].startswith(b"\xff\xd8"):
            from torchvision.io import ImageReadMode, decode_jpeg

            data = [torch.frombuffer(bytearray(picture), dtype=torch.uint8) for picture in pictures]
            # nvJPEG writes on a private stream, without waiting for earlier users of the memory that it is given.
            torch.cuda.current_stream().synchronize()
            return torch.stack(decode_jpeg(data, ImageReadMode.RGB, self.device))
        each: Callable[..., Iterable[np.ndarray]] = self._readers.map if self._readers else map
        return torch.from_numpy(np.stack(list(each(images.decode, pictures)))).to(self.device).permute(0, 3, 1, 2)

    def _forward(self, backbone: Backbone, pixels: Tensor) -> Features:
        """Features in float16. After running out of memory, goes on in halves."""
        while True:
            size = self._largest_batch
            try:
                chunks = [self._forward_chunk(backbone, chunk, size) for chunk in pixels.split(size)]
            except torch.OutOfMemoryError:
                if size == 1:
                    raise ExtractorError(f"{self.device} has too little free memory for even one picture") from None
                self._largest_batch = min(self._largest_batch, size // 2)
            else:
                vector, grid = (
                    None if column[0] is None else torch.cat(column) for column in zip(*chunks, strict=True)
                )
                assert vector is not None
                return Features(vector, grid)

    def _forward_chunk(self, backbone: Backbone, pixels: Tensor, size: int) -> list[Tensor | None]:
        count = len(pixels)
        if self._half and count < size:  # cuDNN tunes itself anew for each shape: keep to powers of two
            padded = min(size, 1 << (count - 1).bit_length())
            pixels = torch.cat([pixels, pixels[-1:].expand(padded - count, -1, -1, -1)])
        return [None if values is None else values[:count].half() for values in backbone(pixels)]


def _finite(features: Features) -> bool:
    return all(values is None or bool(values.isfinite().all()) for values in features)
