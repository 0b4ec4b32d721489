"""Features written out for other programs. `extractors.stores.ready_features` reads them back."""

import json
from pathlib import Path
from urllib.parse import quote

import numpy as np

from extractors.stores import hdf5
from extractors.stores.array_files import EXPORT_INDEX, EXPORT_TIMES
from pipeline.caching.atomic_files import replacing, write_both, write_json
from pipeline.inference.feature_set import FeatureSet


def file_name(clip_id: str) -> str:
    """An id as one harmless name, from which `urllib.parse.unquote` gives it back."""
    name = clip_id.replace("%", "%25").replace("/", "%2F").replace("\0", quote("\0"))
    return "%2E" + name[1:] if name.startswith(".") else name


def export_hdf5(features: FeatureSet, path: Path) -> None:
    with replacing(path) as temporary, hdf5.create(temporary, "export") as file:
        file.attrs["made_by"] = json.dumps(features.made_by)
        for clip_id in features.clip_ids:
            group = file.create_group(file_name(clip_id))
            group.attrs["clip_id"] = clip_id
            for name, values, times in features.arrays(clip_id):
                group[name] = values
                if times is not None:
                    group[f"{name}_times"] = times


def export_npy(features: FeatureSet, folder: Path) -> None:
    """index.json is written last: a folder without it is unfinished."""
    rows = []
    for clip_id in features.clip_ids:
        for name, values, times in features.arrays(clip_id):
            file = f"{name}/{file_name(clip_id)}.npy"
            (folder / name).mkdir(parents=True, exist_ok=True)
            np.save(folder / file, values)
            if times is not None:
                rows += [(clip_id, file, at, round(seconds, 3)) for at, seconds in enumerate(times.tolist())]
    write_both(folder / EXPORT_TIMES, ("clip_id", "file", "row", "seconds"), rows)
    names = {clip_id: f"{file_name(clip_id)}.npy" for clip_id in features.clip_ids}
    write_json(folder / EXPORT_INDEX, {"made_by": features.made_by, "files": names}, indent=1)
