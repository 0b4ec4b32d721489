"""Opening the HDF5 stores: format versions, and file systems without locks."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from extractors.errors import ExtractorError

FORMAT = 1


class _FaultKeepingFile(io.FileIO):
    """Hides a failed write from HDF5, which cannot close a file after one and may then crash the process."""

    fault: OSError | None = None

    def write(self, data: memoryview) -> int:  # type: ignore[override]
        remaining = memoryview(data)
        try:
            while remaining and not self.fault:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.fault = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.fault = self.fault or error
            return size or 0


@contextmanager
def create(path: Path, kind: str) -> Iterator[h5py.File]:
    """A new store. A full disk raises OSError when the block ends."""
    with _FaultKeepingFile(path, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                file.attrs.update(kind=kind, format=FORMAT)
                yield file
        finally:
            if raw.fault:
                raise OSError(raw.fault.errno, raw.fault.strerror, str(path))


def open_store(path: Path) -> h5py.File:
    try:
        file = h5py.File(path, "r", locking=False)  # NFS and Lustre often refuse locks; stores never change
    except OSError as error:
        raise ExtractorError(f"{path} cannot be read ({error}); run the pipeline again to rebuild it") from None
    if (version := file.attrs["format"]) > FORMAT:
        file.close()
        raise ExtractorError(f"{path} has format {version}, from a newer vfib than this ({FORMAT}); upgrade vfib")
    return file


def write_names(file: h5py.File, name: str, values: list[str]) -> None:
    file.create_dataset(name, data=values, shape=(len(values),), dtype=h5py.string_dtype())


def read_names(file: h5py.File, name: str) -> list[str]:
    return list(file[name].asstr()[:])
