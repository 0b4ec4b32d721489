"""Points the symlink `WORKDIR/results` at a run, and removes outdated files from a run's folder."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pipeline.caching.atomic_files import replacing
from pipeline.caching.one_look import one_look
from pipeline.caching.outputs import Stored
from pipeline.runs.record import RunRecord
from pipeline.runs.run import Run
from pipeline.stages.catalogue import STAGE_TYPES
from pipeline.stages.train_model import MODEL_FILE

HISTORY_FILE = "history.csv"
COPIED_FILES = tuple(dict.fromkeys(name for kind in STAGE_TYPES.values() for name in kind.published_files))


def folder_of(run: Run) -> Path:
    return run.settings.run.workdir / "runs" / run.id


def link_of(run: Run) -> Path:
    return run.settings.run.workdir / "results"


def dated_folder(run: Run) -> Path:
    """A timestamped folder name, for backing up results that would otherwise be overwritten."""
    return run.settings.run.workdir / f"results-{time.strftime('%Y%m%d-%H%M%S')}"


def is_linked(run: Run) -> bool:
    return link_of(run).resolve() == folder_of(run).resolve()


def takes_link(run: Run) -> bool:
    """Whether `WORKDIR/results` should point at this run.

    Always, if the run evaluates a model. A run that ends earlier does not displace another run's valid results.
    """
    if _scores(run) or is_linked(run):
        return True
    shown = RunRecord.read(link_of(run))
    return not (shown and shown.copies) or bool(_redone(shown, run.settings.run.workdir))


def _scores(run: Run) -> bool:
    return any(stage in run.stages for stage in run.publishers)


def point_link(run: Run) -> None:
    folder, link = folder_of(run), link_of(run)
    folder.mkdir(parents=True, exist_ok=True)
    if link.exists() and not link.is_symlink():  # a copy that followed links, or the user's own folder
        link.rename(dated_folder(run))
    with replacing(link) as temporary:
        temporary.symlink_to(folder.relative_to(link.parent))


def point_link_at_start(run: Run) -> None:
    """Point the link at a run that is starting, so that if it fails, another run's results are not taken for its own.

    A link that was set after this run's `as_of` time is left alone: a later run set it, or this one did.
    """
    link = link_of(run)
    if _scores(run) and link.is_symlink() and link.lstat().st_mtime < run.context.as_of and not is_linked(run):
        point_link(run)


def _redone(record: RunRecord, workdir: Path) -> set[str]:
    """The files in a run's folder whose source output, or anything upstream of it, has been rebuilt since."""
    sources: dict[str, list[tuple[str, str]]] = {name: [source] for name, source in record.copies.items()}
    sources[MODEL_FILE] = list(zip(record.model.members, record.model.stamps, strict=False)) if record.model else []
    distinct = {pair for pairs in sources.values() for pair in pairs}
    redone = {(name, stamp) for name, stamp in distinct if Stored(workdir / record.cachedir, name).was_redone(stamp)}
    return {name for name, pairs in sources.items() if not redone.isdisjoint(pairs)}


@one_look()
def drop_outdated(run: Run) -> None:
    """Delete outdated files from the run's folder. Runs after each stage, since a failure may leave them there."""
    folder = folder_of(run)
    if (record := RunRecord.read(folder)) and (redone := _redone(record, run.settings.run.workdir)):
        remove_copies(folder, redone)
        record.copies = {name: source for name, source in record.copies.items() if name not in redone}
        record.compared = {}
        if MODEL_FILE in redone:
            for name in (MODEL_FILE, HISTORY_FILE):
                (folder / name).unlink(missing_ok=True)
            record.model = None
        record.write(folder)


def is_copy(name: str) -> bool:
    """Whether the pipeline could have copied a file of this name. No other file is deleted, whatever run.json lists."""
    return name.startswith(COPIED_FILES) and not name.endswith("/") and ".." not in name.split("/")


def remove_copies(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in filter(is_copy, names)):
        path.unlink(missing_ok=True)
        if path.parent != folder:
            with suppress(OSError):
                path.parent.rmdir()
