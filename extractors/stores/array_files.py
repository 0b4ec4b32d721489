"""A user's arrays by name, from a folder, a .npz file or an HDF5 file. Nothing is ever unpickled."""

import csv
import json
import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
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
        self._file_of = {file[:-4]: file for file in self.files if file.endswith((".npy", ".npz"))}
        self.names = list(self._file_of)
        self.other_files = [file for file in self.files if not file.endswith((".npy", ".npz"))]
        if len(self.names) + len(self.other_files) < len(self.files):
            twice = next(
                file for file in self.files if self._file_of.get(file[:-4], file) != file and file.endswith(".npy")
            )
            raise ExtractorError(f"{folder} has both {twice} and {twice[:-4]}.npz; keep one")

    def close(self) -> None:
        pass

    def versions(self) -> dict[str, tuple[int, int]]:
        return {file: _version(f"{self.path}/{file}") for file in self.files}

    def where(self, name: str) -> str:
        return str(self.path / self._file_of.get(name, f"{name}.npy"))

    def array(self, name: str) -> np.ndarray:
        if self.where(name).endswith(".npz"):
            with closing(NpzFile(Path(self.where(name)))) as file:
                return file.only_array()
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


class NpzFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.other_files: list[str] = []
        try:
            self._file = np.lib.npyio.NpzFile(file := path.open("rb"), own_fid=True, allow_pickle=False)
        except zipfile.BadZipFile:
            file.close()
            raise ExtractorError(f"{path} is cut short or is not a .npz file; save it with numpy.savez") from None
        self.names = sorted(self._file.files)

    def close(self) -> None:
        self._file.close()

    def versions(self) -> dict[str, tuple[int, int]]:
        return {"": _version(str(self.path))}

    def where(self, name: str) -> str:
        return f"{name!r} in {self.path}"

    def array(self, name: str) -> np.ndarray:
        try:
            return np.asarray(self._file[name])
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ExtractorError(
                f"{self.where(name)} holds pickled objects or is damaged ({error}); save plain arrays of numbers"
            ) from None

    def only_array(self) -> np.ndarray:
        """That of a file for one clip. Beside the features it may have smaller things, such as their times."""
        names = self.names if len(self.names) == 1 else [name for name in self.names if self.array(name).ndim > 1]
        if len(names) != 1:
            raise ExtractorError(
                f"{self.path} holds {', '.join(self.names) or 'nothing'}, and any could be the features; "
                "save only those, or give each kind a folder of its own"
            )
        return self.array(names[0])

    def made_by(self) -> None:
        """An export is never a .npz file."""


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
