"""A user's arrays by name, from a folder of .npy files or from an HDF5 file. Nothing is ever unpickled."""

import csv
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from extractors.errors import ExtractorError

EXPORT_INDEX = "index.json"
EXPORT_TIMES = "times.csv"


class NpyFolder:
    def __init__(self, folder: Path) -> None:
        self.path = folder
        self.files = sorted(_files_under(folder))
        """Paths relative to the folder."""
        self.names = [file[:-4] for file in self.files if file.endswith(".npy")]
        self.other_files = [file for file in self.files if not file.endswith(".npy")]

    def close(self) -> None:
        pass

    def versions(self) -> dict[str, tuple[int, int]]:
        return {file: _version(f"{self.path}/{file}") for file in self.files}

    def where(self, name: str) -> str:
        return f"{self.path / name}.npy"

    def array(self, name: str) -> np.ndarray:
        try:
            return np.lib.format.open_memmap(self.where(name), mode="r")
        except ValueError as error:
            raise ExtractorError(
                f"{self.where(name)} holds pickled objects, is cut short or is not a .npy file ({error}); "
                "save one plain array of numbers with numpy.save"
            ) from None

    def made_by(self) -> dict[str, Any] | None:
        """The settings behind each stream, if `vfib export features` wrote this folder."""
        try:
            index = json.loads((self.path / EXPORT_INDEX).read_bytes())
        except (FileNotFoundError, ValueError):  # a user's own file of that name is counted among the others
            return None
        return index["made_by"] if isinstance(index, dict) and {"format", "made_by"} <= index.keys() else None

    def exported_name(self, array: str, clip: str) -> str:
        return f"{array}/{clip}"

    def exported_times(self, name: str) -> np.ndarray:
        return np.array(self._times.get(f"{name}.npy", ()))

    @cached_property
    def _times(self) -> dict[str, list[float]]:
        times = defaultdict(list)
        with (self.path / EXPORT_TIMES).open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                times[row["file"]].append(float(row["seconds"]))
        return times


class Hdf5File:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.other_files: list[str] = []
        try:
            self._file = h5py.File(path, "r", locking=False)
        except OSError as error:
            raise ExtractorError(
                f"{path} is not a whole HDF5 file ({error}); give one, or a folder with a .npy file for each clip"
            ) from None

    def close(self) -> None:
        self._file.close()

    def versions(self) -> dict[str, tuple[int, int]]:
        return {"": _version(str(self.path))}

    @cached_property
    def names(self) -> list[str]:
        return sorted(self._datasets_in(self._file, ""))

    def _datasets_in(self, group: h5py.Group, prefix: str) -> Iterator[str]:
        for name in group:
            item = None if isinstance(group.get(name, getlink=True), h5py.ExternalLink) else group.get(name)
            if isinstance(item, h5py.Group):
                yield from self._datasets_in(item, f"{prefix}{name}/")
            elif isinstance(item, h5py.Dataset) and not item.is_virtual and not item.external:
                yield prefix + name
            else:  # the cache could not see that other file change, and HDF5 reads a missing one as zeros
                raise ExtractorError(f"{self.where(prefix + name)} points elsewhere; copy the array into this file")

    def where(self, name: str) -> str:
        return f"{name!r} in {self.path}"

    def array(self, name: str) -> np.ndarray:
        try:
            return np.asarray(self._file[name][()])
        except OSError as error:
            raise ExtractorError(f"{self.where(name)} cannot be read ({error}); write the file again") from None

    def made_by(self) -> dict[str, Any] | None:
        """The settings behind each stream, if `vfib export features` wrote this file."""
        attributes = self._file.attrs
        return json.loads(attributes["made_by"]) if {"format", "made_by"} <= attributes.keys() else None

    def exported_name(self, array: str, clip: str) -> str:
        return f"{clip}/{array}"

    def exported_times(self, name: str) -> np.ndarray:
        return self.array(f"{name}_times")


def _version(path: str) -> tuple[int, int]:
    status = os.stat(path)  # noqa: PTH116 - a Path for each of 100,000 clips doubles the time
    return status.st_size, status.st_mtime_ns


def _files_under(folder: Path) -> Iterator[str]:
    """Without hidden files, such as the `._clip.npy` that macOS adds to an archive."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith(".") and not real.is_relative_to(Path(parent, name).resolve())
        ]
        prefix = Path(parent).relative_to(folder)
        yield from ((prefix / name).as_posix() for name in names if not name.startswith("."))
