"""A run's folder of results, and the link `WORKDIR/results` to that of the run last asked for."""

import shutil
import time
from pathlib import Path
from typing import Any

from pipeline.caching.atomic_files import csv_text, read_json, read_json_if_whole, replacing, write_json
from pipeline.caching.outputs import Output
from pipeline.errors import PipelineError
from pipeline.runs.cache_usage import portable_cachedir
from pipeline.runs.run import Run
from pipeline.stages.base import ManifestPendingError, Stage, closure
from pipeline.stages.extract_features import Extract

RUN_FILE = "run.json"
FAILED_FILE = "failed_clips.csv"
_FROM_EVALUATE = ("metrics.json", "predictions.csv")
_FROM_REPORT = ("report.html", "table1.csv", "table1.tex", "table2.csv", "table2.tex")
RESULT_FILES = (RUN_FILE, FAILED_FILE, *_FROM_EVALUATE, *_FROM_REPORT)


def folder_of(run: Run) -> Path:
    return run.settings.run.workdir / "runs" / run.id


def _usable(stage: Stage) -> bool:
    """Whether its outputs hold as they are. A failed clip that may decode next time takes nothing from that."""
    try:
        whole = not any(map(stage.staleness, stage.indices(None)))
    except ManifestPendingError:
        return False
    return whole and (stage.sharded or all(map(_usable, stage.upstream)))


def _copies(run: Run) -> dict[str, Output]:
    """The results that exist, and the output that holds each."""
    copies: dict[str, Output] = {}
    for stage, names in ((run.main, _FROM_EVALUATE), (run.report, _FROM_REPORT)) if run.annotated else ():
        if _usable(stage) and (record := stage.output.record()):
            copies |= {name: stage.output for name in names if name in record.files}
    return copies


def _description(run: Run) -> dict[str, Any]:
    extracted = [stage for stage in closure(run.whole, run.target) if isinstance(stage, Extract) and _usable(stage)]
    description: dict[str, Any] = {
        "id": run.id,
        "cachedir": portable_cachedir(run.settings.cachedir, run.settings.run.workdir),
        "copies": {
            name: [output.name, record.stamp] for name, output in _copies(run).items() if (record := output.record())
        },
        "features": {
            stage.section: {"settings": stage.recipe["settings"], "shards": [output.name for output in stage.outputs]}
            for stage in extracted
        },
        "model": None,
    }
    if run.annotated and all(map(_usable, run.main.members)) and (len(run.main.members) == 1 or _usable(run.main)):
        description["model"] = {
            "members": [member.output.name for member in run.main.members],
            "evaluation": run.main.output.name if _usable(run.main) else None,
            "mode": run.main.settings.blanks.mode,
        }
    return description


def _failed_table(run: Run) -> bytes:
    failures = run.failures()
    videos = {clip.clip_id: clip.video for clip in run.clips.clips} if failures else {}
    rows = [(clip_id, videos[clip_id], reason, int(passing)) for clip_id, reason, passing in failures]
    return csv_text(("clip_id", "video", "reason", "will_retry"), rows).encode(errors="backslashreplace")


def _keeps_failed_table(run: Run) -> bool:
    """A goal that decodes nothing leaves the list of an earlier one alone."""
    return not any(stage.sharded for stage in run.stages) and (folder_of(run) / FAILED_FILE).exists()


def is_published(run: Run) -> bool:
    folder, link = folder_of(run), run.settings.run.workdir / "results"
    stored = read_json_if_whole(folder / RUN_FILE)
    if not stored or link.resolve() != folder.resolve() or not (folder / FAILED_FILE).exists():
        return False
    same = all(stored[key] == value for key, value in _description(run).items())
    listed = _keeps_failed_table(run) or (folder / FAILED_FILE).read_bytes() == _failed_table(run)
    sizes = ((folder / name, (output.folder / name).stat().st_size) for name, output in _copies(run).items())
    return same and listed and all(path.exists() and path.stat().st_size == size for path, size in sizes)


def publish(run: Run) -> None:
    """Copy what the run has so far, and point the link at it."""
    folder, link = folder_of(run), run.settings.run.workdir / "results"
    if link.exists() and not link.is_symlink():  # a copy that followed links, or the user's own folder
        link.rename(link.with_name(f"results-{time.strftime('%Y%m%d-%H%M%S')}"))
    copies = _copies(run)
    for name in (*_FROM_EVALUATE, *_FROM_REPORT):
        if name in copies:
            with replacing(folder / name) as temporary:
                shutil.copyfile(copies[name].folder / name, temporary)
    if not _keeps_failed_table(run):
        with replacing(folder / FAILED_FILE) as temporary:
            temporary.write_bytes(_failed_table(run))
    facts = {"goal": run.goal, "asked": time.time(), "settings": run.settings.model_dump(mode="json")}
    write_json(folder / RUN_FILE, _description(run) | facts, indent=1)
    with replacing(link) as temporary:
        temporary.symlink_to(folder.relative_to(link.parent))


def too_many_failures(run: Run) -> bool:
    failures = run.failures()
    return bool(failures) and len(failures) > run.settings.data.max_failed_fraction * len(run.clips.clips)


def check_failures(run: Run) -> None:
    if too_many_failures(run):
        publish(run)
        failures = run.failures()
        raise PipelineError(
            f"{len(failures):,} of {len(run.clips.clips):,} clips failed, such as {failures[0].clip_id} "
            f"({failures[0].reason}); see {run.settings.run.workdir / 'results' / FAILED_FILE}, then fix them "
            f"or raise --data-max-failed-fraction (now {run.settings.data.max_failed_fraction})"
        )


def summary(run: Run) -> list[str]:
    """The last lines of a run."""
    if run.settings.run.part:
        return [f"{run.goal} part {run.settings.run.part} is done."]
    lines = _accuracy_lines(run)
    if any(isinstance(stage, Extract) and stage.config.weights == "random" for stage in run.stages):
        lines.append(
            "The backbones have random weights: this shows that the pipeline works, not how good the method is."
        )
    link = run.settings.run.workdir / "results"
    if failures := run.failures():
        lines.append(f"{len(failures):,} of {len(run.clips.clips):,} clips failed: see {link / FAILED_FILE}")
    if not run.target.name.startswith(("RunAll", "Report", "Evaluate")):
        lines.append(f"{run.goal} is done: its outputs are in {run.settings.cachedir / run.target.name}")
    files = [name for name in RESULT_FILES[1:] if (link / name).exists()]
    return [*lines, f"Results in {link}: {', '.join(files)}"]


def _accuracy_lines(run: Run) -> list[str]:
    evaluations = [stage for stage in run.stages if stage.name == "Evaluate"]
    splits = run.settings.evaluate.splits[-1:] if run.goal == "Reproduce" else run.settings.evaluate.splits
    width, lines = max((len(stage.detail) for stage in evaluations), default=0), []
    for stage in evaluations:
        metrics = read_json(stage.output.folder / "metrics.json")
        for split in splits:
            accuracy, top5, shuffled = (metrics[split][name] for name in ("accuracy", "top5", "shuffled_accuracy"))
            control = "" if shuffled is None else f"  with shuffled videos {shuffled:.3f}"
            lines.append(f"{stage.detail:{width}}  {split:4}  accuracy {accuracy:.3f}  top-5 {top5:.3f}{control}")
    return lines


def recorded_runs(workdir: Path) -> list[dict[str, Any]]:
    """The run.json of each run of a work folder, the one last asked for first."""
    runs = filter(None, map(read_json_if_whole, workdir.glob(f"runs/*/{RUN_FILE}")))
    return sorted(runs, key=lambda run: -run["asked"])
