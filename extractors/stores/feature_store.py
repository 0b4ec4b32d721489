"""Reading features by clip id from the shards of one stream."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from extractors.errors import ExtractorError
from extractors.stores import hdf5
from extractors.video.sampling import MAX_SHOTS

MAX_FRAME_STEPS = 20
"""A model that reads key frames in order gets at most this many, evenly spaced."""


class _Array(NamedTuple):
    """A contiguous float16 dataset, read straight from its file: no HDF5 lock, and no handle to keep or to fork."""

    path: Path
    version: tuple[int, int]
    offset: int
    row_shape: tuple[int, ...]

    def read_into(self, target: np.ndarray, first_row: int) -> np.ndarray:
        row_bytes = 2 * int(np.prod(self.row_shape))
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            unchanged = _version(os.fstat(descriptor)) == self.version
            count = os.preadv(descriptor, [target.data.cast("B")], self.offset + first_row * row_bytes)
        finally:
            os.close(descriptor)
        if not unchanged or count != target.nbytes:
            raise ExtractorError(f"{self.path} changed while it was being read; run again")
        return target


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_size


class _Entry(NamedTuple):
    arrays: dict[str, _Array]
    row: int
    first_vector: int
    times: np.ndarray


class FeatureStore:
    """The spatial or the temporal features of a data set. Safe across threads, forks and pickling."""

    def __init__(self, shards: Iterable[Path]) -> None:
        self._entries: dict[str, _Entry] = {}
        self.row_shapes: dict[str, tuple[int, ...]] = {}
        for path in shards:
            with hdf5.open_store(path) as file:
                arrays = {
                    name: _Array(path, _version(path.stat()), file[name].id.get_offset(), file[name].shape[1:])
                    for name in ("vectors", "grids")
                    if name in file
                }
                self.row_shapes.update({name: array.row_shape for name, array in arrays.items()})
                times, edges = file["times"][:], [0, *np.cumsum(file["counts"][:]).tolist()]
                for row, clip_id in enumerate(hdf5.read_names(file, "clip_ids")):
                    self._entries[clip_id] = _Entry(arrays, row, edges[row], times[edges[row] : edges[row + 1]])

    def __contains__(self, clip_id: object) -> bool:
        return clip_id in self._entries

    @property
    def clip_ids(self) -> list[str]:
        return list(self._entries)

    def times(self, clip_id: str) -> np.ndarray:
        """Seconds in the video of each key frame or shot."""
        return self._entries[clip_id].times

    def vectors(self, clip_id: str) -> np.ndarray:
        """float16 (key frames or shots, D)."""
        entry = self._entries[clip_id]
        target = np.empty((len(entry.times), *self.row_shapes["vectors"]), "<f2")
        return entry.arrays["vectors"].read_into(target, entry.first_vector)

    def grid(self, clip_id: str, target: np.ndarray | None = None) -> np.ndarray:
        """float16 (regions, C)."""
        entry = self._entries[clip_id]
        target = np.empty(self.row_shapes["grids"], "<f2") if target is None else target
        return entry.arrays["grids"].read_into(target, entry.row)


class StreamView:
    """One store as a model reads it: a fixed (steps, width) array per clip, and how many steps are real.

    `grid`: the regions. `frames`: key-frame vectors. `summary`: their maximum. `shots`: shot vectors.
    """

    def __init__(self, store: FeatureStore, stream: str) -> None:
        if not store.row_shapes:
            raise ExtractorError("no clip could be decoded, so there are no features; see failed_clips.csv")
        self._store, self._stream = store, stream
        if stream == "grid":
            self.shape = store.row_shapes["grids"]
        else:
            longest = max(len(store.times(clip_id)) for clip_id in store.clip_ids)
            steps = {"frames": min(longest, MAX_FRAME_STEPS), "summary": 1, "shots": MAX_SHOTS}[stream]
            self.shape = (steps, *store.row_shapes["vectors"])

    def read(self, clip_ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """float16 (clips, steps, width) and int64 (clips,). A clip without features has no real step."""
        values, counts = np.zeros((len(clip_ids), *self.shape), "<f2"), np.zeros(len(clip_ids), np.int64)
        for at, clip_id in enumerate(clip_ids):
            if clip_id not in self._store:
                continue
            if self._stream == "grid":
                counts[at] = len(self._store.grid(clip_id, values[at]))
                continue
            vectors = self._store.vectors(clip_id)
            if self._stream == "summary":
                vectors = vectors.max(0, keepdims=True)
            elif len(vectors) > self.shape[0]:
                vectors = vectors[np.linspace(0, len(vectors) - 1, self.shape[0]).round().astype(int)]
            values[at, : len(vectors)], counts[at] = vectors, len(vectors)
        return values, counts
