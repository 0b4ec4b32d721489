"""Stored pictures by clip id, for a method that needs more than their stored features."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from extractors.stores.clip_pictures import ClipPictures
from extractors.stores.frame_store import FrameStore
from extractors.stores.views import middles
from extractors.video.sampling import PictureKind


class PictureReader:
    def __init__(self, shards: Iterable[Path], control: str | None = None) -> None:
        self._control = control
        self._shard_of: dict[str, Path] = {}
        for path in shards:
            with FrameStore(path) as store:
                self._shard_of |= dict.fromkeys(store.clip_ids, path)

    def __contains__(self, clip_id: object) -> bool:
        return clip_id in self._shard_of

    def read_all(self, clip_id: str, kind: PictureKind) -> list[np.ndarray]:
        with FrameStore(self._shard_of[clip_id]) as store:
            pictures = ClipPictures(store, clip_id, kind, self._control)
            return [pictures[at] for at in range(len(pictures))]

    def key_frames(self, clip_id: str, count: int) -> list[np.ndarray]:
        """The middle key frame of each of `count` equal stretches, or all if the clip has no more than that."""
        if clip_id not in self._shard_of:
            return []
        with FrameStore(self._shard_of[clip_id]) as store:
            pictures = ClipPictures(store, clip_id, PictureKind.KEY_FRAME, self._control)
            return [pictures[at] for at in middles(len(pictures), count)]
