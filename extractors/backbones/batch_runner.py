"""Stored pictures through a backbone, in batches that span clips, as fast as the device allows."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from extractors.backbones.base import Backbone
from extractors.backbones.guarded_backbone import GuardedBackbone
from extractors.backbones.pixels import GPU_JPEG, decode_on_cpu, decode_on_gpu, is_jpeg, level_error
from vfib_fast_paths.guard import current_guard, guarding

_GPU_BATCH_PIXELS = 64 * 448 * 448
_CPU_BATCH_PIXELS = 2 * 448 * 448
_MAX_BATCH = 256
_GPU_THREADS = 3  # one batch is decoded, one computed and one copied back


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
        if self.device.type == "cuda":
            self.device = torch.device("cuda", self.device.index or 0)
        on_gpu = self.device.type != "cpu"
        batch_pixels = _GPU_BATCH_PIXELS if self.device.type == "cuda" else _CPU_BATCH_PIXELS * (4 if on_gpu else 1)
        self.batch_size = max(1, min(_MAX_BATCH, batch_pixels // backbone.pixels_per_picture))
        self._guard = current_guard()
        self._backbone = GuardedBackbone(backbone, self.device, self.batch_size, self._guard, half=half)
        self._num_threads = _GPU_THREADS if on_gpu else cores
        self._threads_before = torch.get_num_threads()
        self._threads = ThreadPoolExecutor(self._num_threads, initializer=self._start_thread)
        self._readers = ThreadPoolExecutor(cores) if on_gpu else None

    def __exit__(self, *error: object) -> None:
        for pool in filter(None, (self._threads, self._readers)):
            pool.shutdown(cancel_futures=True)
        self._backbone.close()
        torch.set_num_threads(self._threads_before)

    def _start_thread(self) -> None:
        torch.set_num_threads(1)
        if self.device.type == "cuda":  # with a stream of its own, no thread is handed memory that another still uses
            torch.cuda.set_device(self.device)
            torch.cuda.set_stream(torch.cuda.Stream(self.device))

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
        with guarding(self._guard):
            features = self._backbone(self._decode(batch.pictures))
        clips, counts = np.unique(batch.clips, return_counts=True)
        if features.grid is None:
            return BatchFeatures(features.vector.cpu().numpy(), clips, None)
        grids = torch.stack([frames.amax(0) for frames in features.grid.split(counts.tolist())])
        return BatchFeatures(features.vector.cpu().numpy(), clips, grids.cpu().numpy())

    def _decode(self, pictures: list[bytes]) -> Tensor:
        def plain() -> Tensor:
            pixels = decode_on_cpu(pictures, self._readers.map if self._readers else map)
            return pixels.to(self.device) if self.device.type == "cuda" else pixels

        if self.device.type == "cuda" and is_jpeg(pictures[0]):
            return self._guard.run(GPU_JPEG, lambda: decode_on_gpu(pictures, self.device), plain, level_error)
        return plain()
