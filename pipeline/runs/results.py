"""A run's folder of results."""

import shutil
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from models.methods.variants import find_variant
from pipeline.caching.atomic_files import csv_text, json_lines, read_json_if_whole, replacing, write_json
from pipeline.caching.outputs import Output, Stored
from pipeline.errors import PipelineError
from pipeline.progress import say
from pipeline.runs.cache_usage import portable_cachedir
from pipeline.runs.recorded import RUN_FILE, model_of, recorded_runs, run_named
from pipeline.runs.results_link import (
    COPIED_FILES,
    HISTORY_FILE,
    dated_folder,
    folder_of,
    is_linked,
    link_of,
    point_link,
    remove_copies,
    takes_link,
)
from pipeline.runs.run import Run
from pipeline.stages.base import Stage, closure
from pipeline.stages.build_manifest import MISSING_VIDEO
from pipeline.stages.decode_clips import DecodeStage
from pipeline.stages.evaluate_model import EvaluateStage
from pipeline.stages.train_model import MODEL_FILE

FAILED_FILE = "failed_clips.csv"
_EXACT_FAILED_FILE = "failed_clips.jsonl"
RESULT_FILES = (RUN_FILE, FAILED_FILE, *COPIED_FILES, HISTORY_FILE, MODEL_FILE, _EXACT_FAILED_FILE)
_EPOCH_COLUMNS = ("epoch", "loss", "val_loss", "val_accuracy", "seconds")


def shown_in(run: Run) -> Path:
    """The run's folder, by the link if that leads there."""
    return link_of(run) if is_linked(run) else folder_of(run)


def named_files(run: Run) -> dict[str, Path]:
    """Where the results of the run's goal will be, by each file's name without its ending."""
    names = [name for stage in run.publishers if stage in run.stages for name in stage.published_files]
    if names or (run.publishers and run.main.members == [run.target]):
        names.append(MODEL_FILE)
    names = [
        name for name in names if not name.startswith(("table", "breakdown")) and not name.endswith(("/", ".jsonl"))
    ]
    return {Path(name).stem: folder_of(run) / name for name in names}


def _usable(stage: Stage) -> bool:
    """Whether its outputs are up to date. They do not need the frames that they came from."""
    return stage.is_intact() and (
        stage.shards_clips or all(_usable(each) for each in stage.upstream if not each.deletable_files)
    )


def _copies(run: Run) -> dict[str, Output]:
    """The results that exist, and the output that holds each."""
    copies: dict[str, Output] = {}
    for stage in run.publishers:
        if _usable(stage) and (record := stage.output.record()):
            copies |= {name: stage.output for name in record.files if name.startswith(stage.published_files)}
    return copies


def _description(run: Run) -> dict[str, Any]:
    chosen = run.chosen
    of_chosen = chosen.features.values() if chosen else ()  # last, so that a sweep records those of its winner
    stored = [stage for stage in (*run.all_features, *of_chosen) if _usable(stage)]
    return {
        "id": run.id,
        "cachedir": portable_cachedir(run.settings.cachedir, run.settings.run.workdir),
        "copies": {
            name: [output.name, record.stamp] for name, output in _copies(run).items() if (record := output.record())
        },
        "features": {
            stage.section: {
                "settings": stage.made_by,
                "shards": [output.name for output in stage.outputs],
                "step_limit": stage.step_limit,
                "fast_shots": any(
                    each.get("fast_shots") for each in (stage.made_by, *(output.notes for output in stage.outputs))
                ),
            }
            for stage in stored
        },
        "model": _model_description(chosen) if chosen else None,
        "compared": _compared_models(run),
        "data": _data_description(run, chosen) if chosen and _usable(chosen.blanks) else None,
    }


def _data_description(run: Run, chosen: EvaluateStage) -> dict[str, Any]:
    """Where `RecordedRun` finds the blanks, the answers and the pictures."""
    evaluations = [run.sweep.winner.in_full] if run.sweep else [chosen, *run.evaluations]
    decoding = [
        stage for stage in closure(*evaluations) if isinstance(stage, DecodeStage) and stage.manifest.complete()
    ]
    return {
        "sentences": chosen.blanks.manifest.output.name,
        "blanks": chosen.blanks.output.name,
        "mode": chosen.settings.blanks.mode,
        "videos": str(run.inputs.videos),
        "evaluations": {each.detail: each.output.name for each in evaluations if _usable(each)},
        "pictures": {kind: [output.name for output in stage.outputs] for stage in decoding for kind in stage.holds},
    }


def _compared_models(run: Run) -> dict[str, Any]:
    """The models of its other seeds and, by variant, the other models of its report."""
    others = [] if run.sweep else run.evaluations
    found = {each.settings.model.variant: _model_description(each) for each in reversed(others) if each is not run.main}
    of_seeds = {
        each.detail: _model_description(each)
        for evaluation in dict.fromkeys([*filter(None, [run.chosen]), *others])
        for each in evaluation.upstream[1:]
        if isinstance(each, EvaluateStage)
    }
    return {label: model for label, model in (of_seeds | found).items() if model}


def _model_description(evaluation: EvaluateStage) -> dict[str, Any] | None:
    """None until the model can answer. A combination gets its weights only when it is evaluated."""
    members = evaluation.members
    is_ensemble = sum(len(member.variants) for member in members) > 1
    if not all(map(_usable, members)) or (is_ensemble and not _usable(evaluation)):
        return None
    return {
        "variant": evaluation.settings.model.variant,
        "seed": evaluation.seed,
        "members": [member.output.name for member in members],
        "stamps": [record.stamp for member in members if (record := member.output.record())],
        "evaluation": evaluation.output.name if _usable(evaluation) else None,
        "is_ensemble": is_ensemble,
        "speech": next((member.speech.model for member in members if member.speech), None),
        "needs_calibration": not all(find_variant(name).calibrates_itself for name in members[0].variants),
        "mode": evaluation.settings.blanks.mode,
        "user_code": {name: digest for member in members for name, digest in member.user_code.items()},
    }


def _failed_table(run: Run, as_text: Callable[..., str] = csv_text) -> bytes:
    failures = run.failures()
    videos = {clip.clip_id: clip.video for clip in run.all_clips()} if failures else {}
    rows = [(clip_id, videos[clip_id], reason, int(temporary)) for clip_id, reason, temporary in failures]
    return as_text(("clip_id", "video", "reason", "will_retry"), rows).encode(errors="backslashreplace")


def _history_table(run: Run) -> bytes:
    """Empty if nothing has been trained."""
    trainings = (stage for stage in run.all_models if stage.is_intact())
    rows = [
        [stage.settings.model.variant, stage.settings.blanks.mode, stage.settings.train.seed, stage.point]
        + [epoch.get(column) for column in _EPOCH_COLUMNS]
        for stage in trainings
        for epoch in stage.output.notes["history"]
    ]
    return csv_text(("variant", "mode", "seed", "point", *_EPOCH_COLUMNS), rows).encode() if rows else b""


def _keeps_failed_table(run: Run) -> bool:
    """A goal such as BuildBlanks knows of no failed clips, and must not overwrite the list that RunAll wrote."""
    return not any(stage.shards_clips for stage in run.stages) and (folder_of(run) / FAILED_FILE).exists()


def is_published(run: Run, *, linked: bool = True) -> bool:
    folder = folder_of(run)
    stored = read_json_if_whole(folder / RUN_FILE)
    if not stored or (linked and takes_link(run) and not is_linked(run)) or not (folder / FAILED_FILE).exists():
        return False
    if linked and recorded_runs(run.settings.run.workdir)[0]["id"] != run.id:  # exports go by the run last asked for
        return False
    if stored["model"] and not (folder / MODEL_FILE).exists():
        return False
    if run.settings.run.name and run_named(run.settings.run.workdir, run.settings.run.name) != stored:
        return False
    if (history := _history_table(run)) and not (
        (path := folder / HISTORY_FILE).exists() and path.read_bytes() == history
    ):
        return False
    same = all(stored.get(key) == value for key, value in _description(run).items())
    listed = _keeps_failed_table(run) or (folder / FAILED_FILE).read_bytes() == _failed_table(run)
    sizes = ((folder / name, (output.folder / name).stat().st_size) for name, output in _copies(run).items())
    return same and listed and all(path.exists() and path.stat().st_size == size for path, size in sizes)


def publish(run: Run) -> None:
    """Make the run's folder hold what the run has so far, and no more, and point the link at it if it takes that."""
    folder, copies, is_shown = folder_of(run), _copies(run), takes_link(run)
    _save_what_the_cache_has_lost(run, copies.keys())
    remove_copies(folder, set(COPIED_FILES).union(_record_of(run).get("copies", ())) - copies.keys())
    for name, output in copies.items():
        with replacing(folder / name) as temporary:
            shutil.copyfile(output.folder / name, temporary)
    if not _keeps_failed_table(run):
        for name, as_text in ((_EXACT_FAILED_FILE, json_lines), (FAILED_FILE, csv_text)):
            with replacing(folder / name) as temporary:
                temporary.write_bytes(_failed_table(run, as_text))
    if history := _history_table(run):
        with replacing(folder / HISTORY_FILE) as temporary:
            temporary.write_bytes(history)
    else:
        (folder / HISTORY_FILE).unlink(missing_ok=True)
    earlier, now = _record_of(run), time.time()
    settings = run.chosen.settings if run.chosen and run.goal == "Sweep" else run.settings
    request: dict[str, Any] = {"goal": run.goal, "asked": now, "settings": settings.model_dump(mode="json")}
    request["first_asked"] = earlier.get("first_asked", earlier.get("asked", min(now, run.context.as_of)))
    request["shown"] = now if is_shown else earlier.get("shown", earlier.get("asked", 0))
    if run.settings.run.name:
        request |= {"name": run.settings.run.name, "named": now}
    else:
        request |= {key: earlier[key] for key in ("name", "named") if key in earlier}
    record = _description(run) | request
    _publish_model(run, record)
    write_json(folder / RUN_FILE, record, indent=1)
    if is_shown:
        point_link(run)


def _save_what_the_cache_has_lost(run: Run, replaced: Collection[str]) -> None:
    """Results that are about to go may be the only copy, if the user has deleted the cache."""
    going = (source for name, (source, _) in _record_of(run).get("copies", {}).items() if name not in replaced)
    if any(Stored(run.settings.cachedir, source).record() is None for source in going):
        shutil.copytree(folder_of(run), saved := dated_folder(run))
        say(f"The cache no longer has this run's earlier results, so they are kept in {saved}.")


def _record_of(run: Run) -> dict[str, Any]:
    return read_json_if_whole(folder_of(run) / RUN_FILE) or {}


def _publish_model(run: Run, record: dict[str, Any]) -> None:
    path, earlier = folder_of(run) / MODEL_FILE, _record_of(run)
    if not record["model"]:
        path.unlink(missing_ok=True)
    elif not path.exists() or earlier.get("model") != record["model"]:
        model_of(record, run.settings.run.workdir).export(path)


def too_many_failures(run: Run) -> bool:
    failures = run.failures()
    return bool(failures) and len(failures) > run.settings.data.max_failed_fraction * len(run.all_clips())


def check_failures(run: Run) -> None:
    if too_many_failures(run):
        publish(run)
        failures = run.failures()
        absent = any(failure.reason == MISSING_VIDEO for failure in failures)
        raise PipelineError(
            f"{len(failures):,} of {len(run.all_clips()):,} clips failed, such as {failures[0].clip_id} "
            f"({failures[0].reason}); see {shown_in(run) / FAILED_FILE}, then fix them "
            f"or raise --data-max-failed-fraction (now {run.settings.data.max_failed_fraction})"
            + (", or pass --data-only-present to leave out the rows of missing videos" if absent else "")
        )
