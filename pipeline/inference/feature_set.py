"""A work folder's features by clip id, for other programs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from extractors.stores import hdf5
from extractors.stores.feature_store import FeatureStore
from extractors.video.sampling import MAX_SHOTS
from pipeline.caching.atomic_files import replacing, write_csv, write_json
from pipeline.caching.outputs import Stored
from pipeline.errors import PipelineError
from pipeline.runs.results import recorded_runs
from pipeline.stages.extract_features import FEATURES_FILE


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


class Features:
    """Indexed by clip id, or by position, which makes it a PyTorch data set. Safe with several loader workers."""

    def __init__(self, stores: dict[str, FeatureStore], made_by: dict[str, Any]) -> None:
        self._spatial, self._temporal = stores.get("spatial"), stores.get("temporal")
        self.made_by = made_by
        """The settings behind each stream."""
        self.clip_ids: list[str] = sorted(set.intersection(*(set(store.clip_ids) for store in stores.values())))

    def __len__(self) -> int:
        return len(self.clip_ids)

    def __contains__(self, clip_id: object) -> bool:
        return all(clip_id in store for store in (self._spatial, self._temporal) if store)

    def __getitem__(self, key: str | int) -> ClipFeatures:
        clip_id = key if isinstance(key, str) else self.clip_ids[key]
        if clip_id not in self:
            raise KeyError(f"clip {clip_id!r} has no features: it is not in the data set, or is in failed_clips.csv")
        spatial = self._spatial.grid(clip_id) if self._spatial else np.zeros((0, 0), np.float16)
        if not self._temporal:
            return ClipFeatures(clip_id, spatial, np.zeros((0, 0), np.float16), 0, np.zeros(0))
        shots = self._temporal.vectors(clip_id)
        padding = MAX_SHOTS - len(shots)
        times = np.pad(self._temporal.times(clip_id), (0, padding), constant_values=np.nan)
        return ClipFeatures(clip_id, spatial, np.pad(shots, ((0, padding), (0, 0))), len(shots), times)

    def key_frames(self, clip_id: str) -> tuple[np.ndarray, np.ndarray]:
        """The vector of each key frame (T, D), and its time in the video (T,)."""
        if not self._spatial:
            raise PipelineError("there are no spatial features; run ExtractSpatial")
        return self._spatial.vectors(clip_id), self._spatial.times(clip_id)

    def arrays(self, clip_id: str) -> Iterator[tuple[str, np.ndarray, np.ndarray | None]]:
        """What is exported: each array's name, its values without padding, and the time of each row if it has one."""
        if self._spatial:
            yield "spatial", self._spatial.grid(clip_id), None
            yield "frames", *self.key_frames(clip_id)
        if self._temporal:
            yield "temporal", self._temporal.vectors(clip_id), self._temporal.times(clip_id)


def open_features(workdir: str | Path = "work") -> Features:
    """The features of the latest run of `workdir` that has any."""
    workdir = Path(workdir).absolute()
    run = next((run for run in recorded_runs(workdir) if run["features"]), None)
    if run is None:
        raise PipelineError(f"{workdir} has no features; run RunAll, ExtractSpatial or ExtractTemporal there first")
    stores = {
        section: FeatureStore(whole_folder(workdir / run["cachedir"], name) / FEATURES_FILE for name in made["shards"])
        for section, made in run["features"].items()
    }
    return Features(stores, {section: made["settings"] for section, made in run["features"].items()})


def whole_folder(cachedir: Path, name: str) -> Path:
    stored = Stored(cachedir, name)
    if damage := stored.damage():
        raise PipelineError(f"{damage}; run the pipeline again to rebuild it")
    return stored.folder


def file_name(clip_id: str) -> str:
    """An id as one harmless name, from which `urllib.parse.unquote` gives it back."""
    name = clip_id.replace("%", "%25").replace("/", "%2F").replace("\0", quote("\0"))
    return "%2E" + name[1:] if name.startswith(".") else name


def export_hdf5(features: Features, path: Path) -> None:
    with replacing(path) as temporary, hdf5.create(temporary, "export") as file:
        file.attrs["made_by"] = json.dumps(features.made_by)
        for clip_id in features.clip_ids:
            group = file.create_group(file_name(clip_id))
            group.attrs["clip_id"] = clip_id
            for name, values, times in features.arrays(clip_id):
                group[name] = values
                if times is not None:
                    group[f"{name}_times"] = times


def export_npy(features: Features, folder: Path) -> None:
    """index.json is written last: a folder without it is unfinished."""
    rows = []
    for clip_id in features.clip_ids:
        for name, values, times in features.arrays(clip_id):
            file = f"{name}/{file_name(clip_id)}.npy"
            (folder / name).mkdir(parents=True, exist_ok=True)
            np.save(folder / file, values)
            if times is not None:
                rows += [(clip_id, file, at, round(seconds, 3)) for at, seconds in enumerate(times.tolist())]
    write_csv(folder / "times.csv", ("clip_id", "file", "row", "seconds"), rows)
    names = {clip_id: f"{file_name(clip_id)}.npy" for clip_id in features.clip_ids}
    write_json(folder / "index.json", {"made_by": features.made_by, "files": names}, indent=1)
