"""A work folder's features by clip id, for other programs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from extractors.stores.feature_store import FeatureStore
from extractors.stores.views import evenly_spaced
from extractors.streams import SPATIAL, TEMPORAL, Stream, all_streams
from extractors.video.sampling import MAX_SHOTS
from pipeline.caching.outputs import Stored, whole_folder
from pipeline.errors import PipelineError
from pipeline.features.extractors import FEATURES_FILE
from pipeline.runs.record import find_runs
from pipeline.stages.sharded import left_out_of


class ClipFeatures(NamedTuple):
    """float16. A stream that was not extracted has arrays of size 0, so PyTorch's default collation always works."""

    clip_id: str
    spatial: np.ndarray
    """(regions, C), row by row, max-pooled over the key frames: (196, 512) for VGG-19."""
    temporal: np.ndarray
    """(10, D), zero after the real shots: (10, 4096) for C3D."""
    num_shots: int
    shot_times: np.ndarray
    """(10,) seconds in the video, NaN after the real shots."""


class FeatureSet:
    """Indexed by clip id, or by position, which makes it a PyTorch data set. Safe with several loader workers."""

    def __init__(self, stores: dict[str, FeatureStore], made_by: dict[str, Any]) -> None:
        self._stores = stores
        self.made_by = made_by
        """The settings behind each stream."""
        complete = [store for name, store in stores.items() if not _may_lack_clips(name)]
        self._required = complete or list(stores.values())
        self.clip_ids: list[str] = sorted(set.intersection(*(set(store.clip_ids) for store in self._required)))

    def __len__(self) -> int:
        return len(self.clip_ids)

    def __contains__(self, clip_id: object) -> bool:
        return all(clip_id in store for store in self._required)

    def __getitem__(self, key: str | int) -> ClipFeatures:
        """The two streams of the paper. `arrays` has every stream."""
        clip_id = key if isinstance(key, str) else self.clip_ids[key]
        if clip_id not in self:
            raise KeyError(f"clip {clip_id!r} has no features: it is not in the data set, or is in failed_clips.csv")
        spatial, temporal = self._stores.get(SPATIAL.name), self._stores.get(TEMPORAL.name)
        grid = spatial.grid(clip_id) if spatial else np.zeros((0, 0), np.float16)
        if not temporal:
            return ClipFeatures(clip_id, grid, np.zeros((0, 0), np.float16), 0, np.zeros(0))
        shots, times = (evenly_spaced(rows, MAX_SHOTS) for rows in (temporal.vectors(clip_id), temporal.times(clip_id)))
        padding = MAX_SHOTS - len(shots)
        times = np.pad(times, (0, padding), constant_values=np.nan)
        return ClipFeatures(clip_id, grid, np.pad(shots, ((0, padding), (0, 0))), len(shots), times)

    def key_frames(self, clip_id: str) -> tuple[np.ndarray, np.ndarray]:
        """The vector of each key frame (T, D), and its time in the video (T,)."""
        if not (spatial := self._stores.get(SPATIAL.name)):
            raise PipelineError("there are no spatial features; run ExtractSpatial")
        return spatial.vectors(clip_id), spatial.times(clip_id)

    def arrays(self, clip_id: str) -> Iterator[tuple[str, np.ndarray, np.ndarray | None]]:
        """What is exported: each array's name, its values without padding, and the time of each row if it has one."""
        for name, store in self._stores.items():
            names = all_streams().get(name, Stream(name=name, views={})).exported_as  # its package may be gone
            if clip_id not in store:
                continue
            if "grid" in names:
                yield names["grid"], store.grid(clip_id), None
            yield names["vectors"], store.vectors(clip_id), store.times(clip_id)


def _may_lack_clips(name: str) -> bool:
    """Whether a clip without this stream need not have failed: it may be silent, or left out by a method's setting."""
    return _is_of_a_method(name) or bool((stream := all_streams().get(name)) and stream.is_sound)


def _is_of_a_method(name: str) -> bool:
    """As the tokens of a vision-language model's tower are. Such a stream has only the clips that its method read."""
    return bool((stream := all_streams().get(name)) and stream.config.follows)


def open_features(
    workdir: str | Path = "work", *, run: str | None = None, cachedir: str | Path | None = None
) -> FeatureSet:
    """The features of the latest run of `workdir` that has any, or of the `run` with this name or id.

    `cachedir` is for a cache that has been moved.
    """
    workdir = Path(workdir).absolute()
    if not (found := next((each for each in find_runs(workdir, run) if each.features), None)):
        where = f"the run {run}" if run else workdir
        raise PipelineError(f"{where} has no features; run RunAll, ExtractSpatial or ExtractTemporal there first")
    cache = found.cache_in(workdir, Path(cachedir) if cachedir else None)
    stores, made_by = {}, {}
    for name, features in found.features.items():
        stores[name] = FeatureStore(whole_folder(cache, shard) / FEATURES_FILE for shard in features.shards)
        count = sum(len(left_out_of(Stored(cache, shard))) for shard in features.shards)
        if count and not _is_of_a_method(name):
            raise PipelineError(
                f"{count:,} clips have no {name} features, since the run did not read them; "
                f"run {all_streams()[name].stage_name} with the same flags first"
            )
        # With `fast_shots`, a model that is trained on an export of them scales the shots of a new clip alike.
        made_by[name] = features.settings | ({"fast_shots": True} if features.fast_shots else {})
    return FeatureSet(stores, made_by)
