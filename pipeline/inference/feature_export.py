"""Features written out for other programs. `extractors.stores.ready_features` reads them back."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import numpy as np

from extractors.stores import hdf5
from extractors.stores.array_files import EXPORT_INDEX, EXPORT_TIMES
from extractors.streams import all_streams
from pipeline.caching.atomic_files import read_json, replacing, write_both, write_json
from pipeline.errors import PipelineError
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
    """Takes the place of an earlier export there, once it is whole, and leaves the user's other files."""
    old = _files_of_export(folder)
    if foreign := sorted(set(_arrays_in(folder)) - old):
        raise PipelineError(
            f"{foreign[0]} is not part of a finished export, and would pass for part of this one; "
            "delete it, or choose another folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as draft:
        _write_npy(features, Path(draft))
        for path in (*old, folder / EXPORT_INDEX):
            path.unlink(missing_ok=True)
        for name in _array_names():
            with suppress(OSError):  # unless the user keeps other files there
                (folder / name).rmdir()
        new = (path.relative_to(draft) for path in Path(draft).rglob("*") if path.is_file())
        for path in sorted(new, key=lambda path: path == Path(EXPORT_INDEX)):  # without it, a folder is unfinished
            (folder / path).parent.mkdir(exist_ok=True)
            Path(draft, path).replace(folder / path)


def _array_names() -> list[str]:
    return [name for stream in all_streams().values() for name in stream.exported_as.values()]


def _arrays_in(folder: Path) -> list[Path]:
    return [path for name in _array_names() for path in (folder / name).glob("[!.]*.npy")]


def _files_of_export(folder: Path) -> set[Path]:
    try:
        names = set(read_json(folder / EXPORT_INDEX)["files"].values())
    except FileNotFoundError:
        return set()
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PipelineError(
            f"{folder / EXPORT_INDEX} is not that of an export; move it, or choose another folder"
        ) from None
    return {path for path in _arrays_in(folder) if path.name in names}


def _write_npy(features: FeatureSet, folder: Path) -> None:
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
