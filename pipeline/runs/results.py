"""A run's folder of results."""

import json
import shutil
import time
from collections.abc import Callable, Collection
from pathlib import Path

from pipeline.caching.atomic_files import csv_text, json_lines, replacing
from pipeline.caching.one_look import one_look
from pipeline.caching.outputs import Output, Stored
from pipeline.errors import PipelineError
from pipeline.progress import say
from pipeline.runs.cache_usage import portable_cachedir
from pipeline.runs.record import (
    RUN_FILE,
    AuditRecord,
    Contents,
    DataRecord,
    FeaturesRecord,
    ModelRecord,
    RunRecord,
    Source,
    recorded_runs,
    run_named,
)
from pipeline.runs.recorded_models import RecordedModel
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
from pipeline.stages.audit_captions import AuditStage
from pipeline.stages.base import Stage, closure
from pipeline.stages.build_manifest import MISSING_VIDEO
from pipeline.stages.decode_clips import DecodeStage
from pipeline.stages.evaluate_model import EvaluateStage
from pipeline.stages.sharded import ShardedStage
from pipeline.stages.train_model import MODEL_FILE
from pipeline.stages.write_report import REPORT_FILE, named_page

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
    if not run.audit and (names or (run.publishers and run.main.members == [run.target])):
        names.append(MODEL_FILE)
    names = [
        name for name in names if not name.startswith(("table", "breakdown")) and not name.endswith(("/", ".jsonl"))
    ]
    return {Path(name).stem: folder_of(run) / name for name in names}


def _usable(stage: Stage) -> bool:
    """Whether its outputs are up to date. They do not need the frames that they came from."""
    return stage.is_intact() and (
        isinstance(stage, ShardedStage) or all(_usable(each) for each in stage.upstream if not each.deletable_files)
    )


def _copies(run: Run) -> dict[str, Output]:
    """The results that exist, and the output that holds each."""
    copies: dict[str, Output] = {}
    for stage in run.publishers:
        if _usable(stage) and (record := stage.output.record()):
            copies |= {name: stage.output for name in record.files if name.startswith(stage.published_files)}
    return copies


def _contents(run: Run) -> Contents:
    chosen = run.chosen
    of_chosen = chosen.features.values() if chosen else ()  # last, so that a sweep records those of its winner
    features = {}
    for stage in filter(_usable, (*run.all_features, *of_chosen)):
        recipe = stage.stored_recipe
        features[recipe.stream.name] = FeaturesRecord(
            settings=recipe.made_by,
            shards=[output.name for output in stage.outputs],
            step_limit=recipe.step_limit,
            fast_shots=recipe.fast_shots,
        )
    return Contents(
        id=run.id,
        cachedir=portable_cachedir(run.settings.cachedir, run.settings.run.workdir),
        copies={
            name: Source(each.name, record.stamp) for name, each in _copies(run).items() if (record := each.record())
        },
        features=features,
        model=_model_record(chosen) if chosen else None,
        compared=_compared_models(run),
        data=_data_record(run, chosen) if chosen and _usable(chosen.blanks) else None,
        audit=_audit_record(run, run.audit) if run.audit and _usable(run.audit) else None,
    )


def _audit_record(run: Run, audit: AuditStage) -> AuditRecord:
    decoding = [stage for stage in closure(audit) if isinstance(stage, DecodeStage)]
    return AuditRecord(
        sentences=audit.judge.sentences.output.name,
        videos=str(run.inputs.videos),
        pictures={"key frames": [output.name for stage in decoding for output in stage.outputs]},
        output=audit.output.name,
    )


def _data_record(run: Run, chosen: EvaluateStage) -> DataRecord:
    evaluations = [run.sweep.winner.in_full] if run.sweep else [chosen, *run.evaluations]
    decoding = [
        stage for stage in closure(*evaluations) if isinstance(stage, DecodeStage) and stage.manifest.complete()
    ]
    return DataRecord(
        sentences=chosen.blanks.manifest.output.name,
        blanks=chosen.blanks.output.name,
        mode=chosen.settings.blanks.mode,
        videos=str(run.inputs.videos),
        evaluations={each.detail: each.output.name for each in evaluations if _usable(each)},
        pictures={kind: [output.name for output in stage.outputs] for stage in decoding for kind in stage.holds},
    )


def _compared_models(run: Run) -> dict[str, ModelRecord]:
    """The models of its other seeds and, by variant, the other models of its report."""
    others = [] if run.sweep else run.evaluations
    found = {each.settings.model.variant: _model_record(each) for each in reversed(others) if each is not run.main}
    of_seeds = {
        each.detail: _model_record(each)
        for evaluation in dict.fromkeys([*filter(None, [run.chosen]), *others])
        for each in evaluation.of_seeds[1:]
    }
    return {label: model for label, model in (of_seeds | found).items() if model}


def _model_record(evaluation: EvaluateStage) -> ModelRecord | None:
    """None until the model can answer. A combination gets its weights only when it is evaluated."""
    members, is_evaluated = evaluation.members, _usable(evaluation)
    if not all(map(_usable, members)) or (len(members) > 1 and not is_evaluated):
        return None
    return ModelRecord(
        variant=evaluation.settings.model.variant,
        seed=evaluation.seed,
        members=[member.output.name for member in members],
        stamps=[record.stamp for member in members if (record := member.output.record())],
        evaluation=evaluation.output.name if is_evaluated else None,
        header=json.loads(json.dumps(evaluation.bundle().header())),
        temperatures=evaluation.temperatures(),
    )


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
    return not any(isinstance(stage, ShardedStage) for stage in run.stages) and (folder_of(run) / FAILED_FILE).exists()


def is_published(run: Run, *, linked: bool = True) -> bool:
    folder = folder_of(run)
    stored = RunRecord.read(folder)
    if not stored or (linked and takes_link(run) and not is_linked(run)) or not (folder / FAILED_FILE).exists():
        return False
    if linked and recorded_runs(run.settings.run.workdir)[0].id != run.id:  # exports go by the run last asked for
        return False
    if stored.model and not (folder / MODEL_FILE).exists():
        return False
    if run.settings.run.name and run_named(run.settings.run.workdir, run.settings.run.name) != stored:
        return False
    if (history := _history_table(run)) and not (
        (path := folder / HISTORY_FILE).exists() and path.read_bytes() == history
    ):
        return False
    same = _contents(run).model_dump(mode="json") == stored.model_dump(mode="json", include=set(Contents.model_fields))
    listed = _keeps_failed_table(run) or (folder / FAILED_FILE).read_bytes() == _failed_table(run)
    sizes = ((folder / name, _size_of_copy(name, output, stored.name)) for name, output in _copies(run).items())
    return same and listed and all(path.exists() and path.stat().st_size == size for path, size in sizes)


def _size_of_copy(name: str, output: Output, run_name: str | None) -> int:
    return len(named_page(output.folder, run_name)) if name == REPORT_FILE else (output.folder / name).stat().st_size


@one_look()
def publish(run: Run) -> None:
    """Make the run's folder hold what the run has so far, and no more, and point the link at it if it takes that."""
    folder, copies, is_shown = folder_of(run), _copies(run), takes_link(run)
    earlier = RunRecord.read(folder)
    run_name = run.settings.run.name or (earlier.name if earlier else None)
    _save_what_the_cache_has_lost(run, earlier, copies.keys())
    remove_copies(folder, set(COPIED_FILES).union(earlier.copies if earlier else ()) - copies.keys())
    for name, output in copies.items():
        with replacing(folder / name) as temporary:
            if name == REPORT_FILE:
                temporary.write_bytes(named_page(output.folder, run_name))
            else:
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
    record = _new_record(run, earlier, is_shown=is_shown)
    if not record.model:
        (folder / MODEL_FILE).unlink(missing_ok=True)
    elif not (folder / MODEL_FILE).exists() or not earlier or earlier.model != record.model:
        RecordedModel(run.settings.run.workdir, record, record.model).bundle().write(folder / MODEL_FILE)
    record.write(folder)
    if is_shown:
        point_link(run)


def _new_record(run: Run, earlier: RunRecord | None, *, is_shown: bool) -> RunRecord:
    now, name = time.time(), run.settings.run.name
    settings = run.chosen.settings if run.chosen and run.sweep else run.settings
    before = earlier or RunRecord.model_construct(asked=min(now, run.context.as_of), shown=0.0)
    return RunRecord(
        **dict(_contents(run)),
        goal=run.goal,
        settings=settings.model_dump(mode="json"),
        asked=now,
        first_asked=before.first_asked or before.asked,
        shown=now if is_shown else before.last_shown,
        name=name or before.name,
        named=now if name else before.named,
    )


def _save_what_the_cache_has_lost(run: Run, earlier: RunRecord | None, replaced: Collection[str]) -> None:
    """Results that are about to go may be the only copy, if the user has deleted the cache."""
    going = (source.output for name, source in (earlier.copies if earlier else {}).items() if name not in replaced)
    if any(Stored(run.settings.cachedir, name).record() is None for name in going):
        shutil.copytree(folder_of(run), saved := dated_folder(run))
        say(f"The cache no longer has this run's earlier results, so they are kept in {saved}.")


@one_look()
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
