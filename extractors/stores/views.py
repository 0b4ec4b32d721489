"""A store of features in the shape that a method asks for."""

from collections.abc import Sequence

import numpy as np

from extractors.errors import ExtractorError
from extractors.stores.feature_store import FeatureStore
from extractors.streams import stream_with_view


def evenly_spaced(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the rows, the first and the last among them."""
    return rows if len(rows) <= count else rows[np.linspace(0, len(rows) - 1, count).round().astype(int)]


def middles(total: int, count: int) -> np.ndarray:
    """The places of the middle ones of `count` equal stretches, or all places if there are no more than that."""
    return np.unique((2 * np.arange(count) + 1) * total // (2 * count))[:total]


class ViewReader:
    """Gives every clip an array of the same `shape`, (steps, width), and says how many of its steps are real."""

    def __init__(self, store: FeatureStore, view: str) -> None:
        if not store.row_shapes:
            raise ExtractorError("no clip could be decoded, so there are no features; see failed_clips.csv")
        self.view, self._store = view, store
        self._steps, max_steps, pad_to_max = stream_with_view(view).views[view]
        if self._steps == "regions":
            self.shape = store.grid_shape
        elif self._steps == "maximum":
            self.shape = (1, *store.row_shapes["vectors"])
        else:
            longest = max((len(store.times(clip_id)) for clip_id in store.clip_ids), default=1)
            count = max_steps if pad_to_max and not store.max_steps else min(longest, store.max_steps or max_steps)
            self.shape = (count, store.row_shapes["vectors"][0] + (self._steps == "timed"))

    def read(self, clip_ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """float16 (clips, steps, width) and int64 (clips,). A clip without features has no real step."""
        values, counts = np.zeros((len(clip_ids), *self.shape), "<f2"), np.zeros(len(clip_ids), np.int64)
        for at, clip_id in enumerate(clip_ids):
            if clip_id not in self._store:
                continue
            if self._steps == "regions":
                counts[at] = len(self._store.grid(clip_id, values[at]))
                continue
            vectors = self._store.vectors(clip_id)
            if self._steps == "timed":
                times = self._store.times(clip_id)  # ready features have none, and are taken to be a second apart
                seconds = np.arange(len(times)) if np.isnan(times).any() else times - times[0]
                vectors = np.column_stack([vectors, seconds.astype("<f2")])
            vectors = (
                vectors.max(0, keepdims=True) if self._steps == "maximum" else evenly_spaced(vectors, self.shape[0])
            )
            values[at, : len(vectors)], counts[at] = vectors, len(vectors)
        return values, counts
