"""Cached outputs: a folder for each key, with a `record.json` that is written last and lists the files."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pipeline.caching.atomic_files import digest, file_digest, read_json_if_whole, write_json
from pipeline.caching.locks import locked
from pipeline.caching.one_look import looked_up_once
from pipeline.errors import PipelineError

RECORD = "record.json"
FORCED_FILE = ".forced.json"
"""Says that a run began to force the output at the time `as_of`. What was built before that is not used."""
DRAFT_PREFIX = ".draft-"
CHECKPOINT_PREFIX = ".checkpoint-"


@dataclass(frozen=True)
class Record:
    """The file `record.json` of an output."""

    ingredients: dict[str, Any]
    """What the key was made from."""
    stamp: str
    """A random id of this build. An output that is built again keeps its key, but gets a new stamp."""
    consumed: dict[str, str]
    """The stamp of each output that this one was built from."""
    files: dict[str, list[Any]]
    """Size, modification time and digest of each file."""
    finished: float
    seconds: float
    notes: dict[str, Any]
    """Recorded, but not part of the key."""

    def built_since(self, as_of: float) -> bool:
        """Whether it was built by a run with this `as_of` time, or finished after that time (and not in the future).

        The jobs of one submission share an `as_of`, so they recognise each other's outputs even if their clocks differ.
        """
        return self.notes.get("as_of") == as_of or as_of <= self.finished <= time.time()


@dataclass
class Draft:
    """An output that is being built. Write its files into `folder`."""

    folder: Path
    stamp: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    notes: dict[str, Any] = field(default_factory=dict)
    started: float = field(default_factory=time.time)


@lru_cache(maxsize=20_000)
def _read_record(path: Path, version: tuple[int, ...]) -> Record | None:
    content = read_json_if_whole(path)
    return Record(**content) if content else None


@lru_cache(maxsize=20_000)
def _digest_of(path: Path, version: tuple[int, ...]) -> str:
    return file_digest(path)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Stored:
    """An output on disk, known only by its name. `Output` adds what its key was made from, and can build it."""

    def __init__(self, cachedir: Path, name: str) -> None:
        self.name = name
        """`Stage/key`."""
        self.folder = cachedir / name
        self._record_path = self.folder / RECORD

    @property
    def stage(self) -> str:
        return self.name.partition("/")[0]

    @looked_up_once
    def record(self) -> Record | None:
        try:
            return _read_record(self._record_path, _version(self._record_path.stat()))
        except FileNotFoundError:
            return None

    @property
    def notes(self) -> dict[str, Any]:
        record = self.record()
        return record.notes if record else {}

    @looked_up_once
    def damage(self) -> str | None:
        """What is wrong with the files, or None. A file is hashed only if its modification time has changed."""
        record = self.record()
        if record is None:
            return f"{self._record_path} is {'damaged' if self._record_path.exists() else 'missing'}"
        for name, (size, modified, content) in record.files.items():
            path = self.folder / name
            try:
                status = path.stat()
            except FileNotFoundError:
                return f"{path} is missing"
            if status.st_size != size:
                return f"{path} is {'truncated' if status.st_size < size else 'damaged'}"
            if status.st_mtime_ns != modified and _digest_of(path, _version(status)) != content:
                return f"{path} is damaged"
        return None

    def was_redone(self, stamp: str) -> bool:
        """Whether this output has been rebuilt since it had this stamp, or any output upstream of it has."""
        stamps, seen = [(self.name, stamp)], set()
        for name, earlier in stamps:
            if (name, earlier) not in seen and (record := Stored(self.folder.parents[1], name).record()):
                if record.stamp and record.stamp != earlier:
                    return True
                seen.add((name, earlier))
                stamps += record.consumed.items()
        return False

    def refresh_times(self) -> None:
        """Restore the recorded modification times of intact files, so that a copied cache is hashed only once."""
        if (record := self.record()) and not self.damage():
            for name, (_, modified, _) in record.files.items():
                if (self.folder / name).stat().st_mtime_ns != modified:
                    with suppress(OSError):  # another user's file, or a read-only disk
                        os.utime(self.folder / name, ns=(modified, modified))


class Output(Stored):
    """The files that a stage stores under one key."""

    def __init__(self, cachedir: Path, stage: str, ingredients: dict[str, Any]) -> None:
        self.ingredients, self.key = ingredients, digest(ingredients)
        super().__init__(cachedir, f"{stage}/{self.key}")

    def locked(self) -> AbstractContextManager[None]:
        """Keeps a second run from building the same output."""
        return locked(self.folder.parents[1], self.folder)

    @contextmanager
    def building(self, consumed: dict[str, str], not_before: float) -> Iterator[Draft]:
        """Yields a draft, whose files replace the old ones only if the block succeeds.

        Call this under `locked`, with the run's `as_of` time as `not_before`.
        """
        for leftover in self.folder.glob(f"{DRAFT_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        draft = Draft(self.folder / f"{DRAFT_PREFIX}{uuid.uuid4().hex[:12]}")
        draft.folder.mkdir()
        try:
            yield draft
            self._commit(draft, consumed, not_before)
        finally:
            shutil.rmtree(draft.folder, ignore_errors=True)

    def _commit(self, draft: Draft, consumed: dict[str, str], as_of: float) -> None:
        files: dict[str, list[Any]] = {}
        for path in sorted(path for path in draft.folder.rglob("*") if path.is_file()):
            with path.open("rb") as file:
                os.fsync(file.fileno())
            status = path.stat()
            files[path.relative_to(draft.folder).as_posix()] = [status.st_size, status.st_mtime_ns, file_digest(path)]
        now, notes = time.time(), draft.notes | {"as_of": as_of}
        record = Record(self.ingredients, draft.stamp, consumed, files, now, now - draft.started, notes)
        write_json(draft.folder / RECORD, vars(record), indent=1)
        for name in [*files, RECORD]:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (draft.folder / name).replace(self.folder / name)
        for finished_with in (*self.folder.glob(f"{CHECKPOINT_PREFIX}*"), self.folder / FORCED_FILE):
            finished_with.unlink(missing_ok=True)


def stored_outputs(cachedir: Path, stage: str) -> list[tuple[Stored, Record]]:
    """Every finished output of a stage, the newest first."""
    found = (Stored(cachedir, f"{stage}/{path.parent.name}") for path in (cachedir / stage).glob(f"*/{RECORD}"))
    records = [(stored, record) for stored in found if (record := stored.record())]
    return sorted(records, key=lambda pair: -pair[1].finished)


def whole_folder(cachedir: Path, name: str) -> Path:
    """The folder of an output. Raises unless all its files are intact."""
    stored = Stored(cachedir, name)
    if damage := stored.damage():
        raise PipelineError(f"{damage}; run the pipeline again to rebuild it")
    return stored.folder
