"""Features that a user brings in place of videos: finding each clip's array, checking it, and giving it our shape."""

from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from extractors.errors import ExtractorError
from extractors.stores.array_files import EXPORT_INDEX, Hdf5File, NpyFolder
from extractors.stores.feature_store import ClipArrays
from extractors.streams import Stream

_SHAPES = "(D), (T, D) or (T, regions, D)"


class ReadyFeatures(AbstractContextManager["ReadyFeatures"]):
    """One stream's arrays in a folder of .npy files or an HDF5 file: a user's own, or `vfib export features`'s."""

    def __init__(self, path: Path, stream: Stream) -> None:
        if not path.exists():
            raise ExtractorError(f"{path} does not exist; set --{stream.name}-features to a folder or an HDF5 file")
        # An export's `spatial` folder holds (regions, C), which on its own would be taken for (T, D).
        if path.is_dir() and path.name in stream.exported_as.values() and (path.parent / EXPORT_INDEX).exists():
            path = path.parent if NpyFolder(path.parent).made_by() else path
        self.path, self._stream = path, stream
        self._files = NpyFolder(path) if path.is_dir() else Hdf5File(path)
        self._first: tuple[str, tuple[int, ...], list[int]] | None = None
        exported = self._files.made_by()
        if exported is not None and stream.name not in exported:
            self._files.close()
            raise ExtractorError(f"{path} is an export with no {stream.name} features, only {', '.join(exported)}")
        self.made_by: dict[str, Any] | None = exported[stream.name] if exported else None
        """The settings that vfib made these features with, if they are an export."""

    def __exit__(self, *error: object) -> None:
        self._files.close()

    def __contains__(self, clip_name: object) -> bool:
        return clip_name in self._stored_names

    def versions(self) -> dict[str, tuple[int, int]]:
        """The size and modification time of each file. No array is read for this."""
        return self._files.versions()

    @property
    def other_files(self) -> list[str]:
        """Those that are not arrays, and so are not read."""
        return [] if self.made_by else self._files.other_files

    @property
    def clip_names(self) -> list[str]:
        return list(self._stored_names)

    @cached_property
    def _stored_names(self) -> dict[str, str]:
        """Each clip's name in the files."""
        names = self._files.names
        if self.made_by:
            before, after = self._files.exported_name(self._stream.exported_as["vectors"], "\0").split("\0")
            clips = (name for name in names if name.startswith(before) and name.endswith(after))
            return {unquote(clip): clip for clip in (name.removeprefix(before).removesuffix(after) for name in clips)}
        parents, _, leaves = zip(*(name.rpartition("/") for name in names), strict=True) if names else ((), (), ())
        if len(names) > 1 and all(parents) and len(set(leaves)) == 1:  # a group for each clip, as in `clip/features`
            return dict(zip(parents, names, strict=True))
        return {name: name for name in names}

    def read(self, clip_name: str) -> ClipArrays:
        """Raises for an array that is unusable, or that does not go with the first one read."""
        name = self._stored_names[clip_name]
        arrays, shape = self._read_exported(name) if self.made_by else self._read_own(name)
        widths = [*arrays.vectors.shape[1:], *(() if arrays.grid is None else arrays.grid.shape)]
        self._first = first_name, first_shape, first_widths = self._first or (name, shape, widths)
        if widths != first_widths:
            raise ExtractorError(
                f"{self._files.where(name)} has the shape {shape}, but {first_name!r} has {first_shape}; "
                f"of {_SHAPES}, only T may differ between clips"
            )
        return arrays

    def _read_own(self, name: str) -> tuple[ClipArrays, tuple[int, ...]]:
        values = self._checked(name, (1, 2, 3))
        steps = np.atleast_2d(values)
        has_regions = steps.ndim == 3
        vectors = steps.mean(1, dtype=np.float32) if has_regions else steps
        grid = steps.max(0).astype("<f2") if has_regions and self._stream.has_grid else None  # Eq. 7
        return ClipArrays(vectors.astype("<f2"), np.full(len(steps), np.nan), grid), values.shape

    def _read_exported(self, clip: str) -> tuple[ClipArrays, tuple[int, ...]]:
        names = {role: self._files.exported_name(array, clip) for role, array in self._stream.exported_as.items()}
        arrays = {role: self._checked(name, (2,)).astype("<f2") for role, name in names.items()}
        times = self._files.exported_times(names["vectors"])
        if len(times) != len(arrays["vectors"]):
            raise ExtractorError(f"{self._files.where(names['vectors'])} does not have one row for each of its times")
        return ClipArrays(arrays["vectors"], times, arrays.get("grid")), arrays["vectors"].shape

    def _checked(self, name: str, dimensions: tuple[int, ...]) -> np.ndarray:
        values, where = self._files.array(name), self._files.where(name)
        if values.dtype.kind not in "fiub":
            raise ExtractorError(f"{where} holds {values.dtype}, not real numbers; save a plain array of floats")
        if values.ndim not in dimensions or not values.size:
            raise ExtractorError(f"{where} has the shape {values.shape}; give {_SHAPES}, none of them 0")
        largest = max(abs(float(values.min())), abs(float(values.max())))  # NaN if any value is
        if not np.isfinite(largest):
            raise ExtractorError(
                f"{where} holds NaN or infinity; make it again, or remove it to count the clip as failed"
            )
        half = np.finfo(np.float16)
        if largest > float(half.max) or 0 < largest < float(half.smallest_normal):
            raise ExtractorError(
                f"{where} reaches {largest:g}, and features are stored as float16; rescale all the arrays"
            )
        return values
