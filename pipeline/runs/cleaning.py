"""What `vfib clean` may delete. It removes files by the names that the pipeline gave them, and no others."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.caching.atomic_files import read_json_if_whole
from pipeline.caching.outputs import CHECKPOINT_PREFIX, DRAFT_PREFIX, LOCK, RECORD, Stored
from pipeline.errors import PipelineError
from pipeline.launch import submissions
from pipeline.runs import cache_usage
from pipeline.runs.recorded import RUN_FILE
from pipeline.runs.results import RESULT_FILES
from pipeline.stages.catalogue import STAGE_TYPES

_KEY = re.compile("[0-9a-f]{16}")


class Item(NamedTuple):
    """Files that can be deleted together."""

    stage: str
    why: str
    folder: Path
    """Is removed too if nothing else is left in it."""
    paths: list[Path]

    def _files(self) -> list[Path]:
        return [
            file for path in self.paths for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()
        ]

    def size(self) -> int:
        return sum(file.stat().st_size for file in self._files())

    def modified(self) -> float:
        return max((file.stat().st_mtime for file in self._files()), default=self.folder.stat().st_mtime)

    def delete(self) -> None:
        for path in self.paths:
            if path.name.startswith(DRAFT_PREFIX):
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        parents = {parent for path in self.paths for parent in path.parents if parent.is_relative_to(self.folder)}
        for folder in sorted(parents, reverse=True):
            with suppress(OSError):
                folder.rmdir()


def find_removable(
    workdir: Path, cachedir: Path, *, frames: bool = False, runs: Sequence[str] = ()
) -> tuple[list[Item], list[str]]:
    """What can go, and notes on what is kept back. `frames` and `runs` name what would otherwise stay."""
    leases = cache_usage.leases(cachedir)
    active = {run_id for run_id in leases.values() if run_id} | submissions.active_runs(cachedir)
    entries = {path: read_json_if_whole(path) for path in (cachedir / "runs").glob("*.json")}
    named = {run_id: cache_usage.entry_path(cachedir, workdir, run_id) for run_id in runs}
    for run_id, path in named.items():
        if not re.fullmatch("[0-9a-f]+", run_id) or not (path in entries or (workdir / "runs" / run_id).is_dir()):
            raise PipelineError(f"{workdir} has no run {run_id}; `vfib runs` lists them")
        if run_id in active:
            raise PipelineError(f"run {run_id} is running or submitted; wait for it, or cancel it first")

    busy = {path: entry for path, entry in entries.items() if path.name.partition(".")[0] in active}
    known = {path.name.partition(".")[0] for path, entry in busy.items() if entry and entry["complete"]}
    if active - known:
        return [], ["A run is starting and has not yet said what it needs, so nothing can go now."]
    if damaged := [path for path, entry in entries.items() if entry is None and path not in named.values()]:
        raise PipelineError(
            f"{damaged[0]} is damaged, so what its run uses is unknown; run it again, or name it with --run"
        )
    needed = {name for entry in busy.values() if entry for name in entry["uses"]}
    referred = {
        name for path, entry in entries.items() if entry and path not in named.values() for name in entry["uses"]
    }

    items = [
        Item("lease", "left by a killed job", path.parent, [path]) for path, run_id in leases.items() if not run_id
    ]
    for run_id, path in named.items():
        folder = workdir / "runs" / run_id
        copies = (read_json_if_whole(folder / RUN_FILE) or {}).get("copies", ())
        names = [name for name in {*RESULT_FILES, *copies} if not name.endswith("/") and ".." not in name.split("/")]
        paths = [*(folder / name for name in names if name.startswith(RESULT_FILES)), path]
        if (link := workdir / "results").is_symlink() and link.resolve() == folder.resolve():
            paths.append(link)
        items.append(Item("run", "named", folder if folder.exists() else path.parent, paths))
    for stored in _key_folders(cachedir):
        if stored.name not in needed:
            items += _removable_in(stored, referred=stored.name in referred, frames=frames)
    return items, [f"Keeping all that run {run_id} needs: it is running or submitted." for run_id in sorted(active)]


def _key_folders(cachedir: Path) -> Iterator[Stored]:
    for stage in STAGE_TYPES:
        for folder in sorted((cachedir / stage).glob("*/")):
            if _KEY.fullmatch(folder.name) and not folder.is_symlink():
                yield Stored(cachedir, f"{stage}/{folder.name}")


def _removable_in(stored: Stored, *, referred: bool, frames: bool) -> Iterator[Item]:
    folder, record = stored.folder, stored.record()
    files = [
        path
        for name in (record.files if record else ())
        if (path := folder / name).exists() and ".." not in path.parts[len(folder.parts) :]
    ]
    if drafts := list(folder.glob(f"{DRAFT_PREFIX}*")):
        yield Item(stored.stage, "left by a killed job", folder, drafts)
    if (what := STAGE_TYPES[stored.stage].deletable_files) and files:
        if frames:  # the record of frames in use stays: it lists the failed clips
            yield Item(stored.stage, what, folder, files if referred else [*files, folder / RECORD, folder / LOCK])
    elif not referred:  # a recorded run keeps its checkpoints too, and resumes from them
        paths = [*files, *folder.glob(f"{CHECKPOINT_PREFIX}*"), *folder.glob(f".{CHECKPOINT_PREFIX}*")]
        if paths := [*paths, *(path for path in (folder / RECORD, folder / LOCK) if path.exists())]:
            yield Item(stored.stage, "no recorded run refers to it", folder, paths)
