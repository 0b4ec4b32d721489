"""What can be told before a run starts: flags that cannot work, and flags that would have no effect."""

import re
from collections.abc import Iterator
from contextlib import suppress

from extractors.streams import all_streams
from manifests import DataError
from pipeline.caching.one_look import one_look
from pipeline.config.flags import values_in_file
from pipeline.config.settings import Name, Settings, flag
from pipeline.errors import PipelineError
from pipeline.runs.run import Run
from pipeline.stages.base import Goal, settings_read_by
from pipeline.stages.catalogue import STAGE_TYPES
from pipeline.stages.choose_settings import SweepStage
from pipeline.stages.decode_clips import DecodeStage
from pipeline.stages.evaluate_model import EvaluateStage
from pipeline.stages.extract_features import ExtractorStage
from pipeline.stages.train_model import TrainStage


def check_flags(run: Run) -> None:
    names = {stage.name for stage in run.stages}
    if unknown := [name for name in run.settings.run.force if name not in names]:
        raise PipelineError(f"--run-force names {unknown[0]}, which {run.goal} does not use with these settings")
    if run.settings.run.part and not run.target.sharded:
        sharded = ", ".join(name for name, kind in STAGE_TYPES.items() if kind.sharded)
        raise PipelineError(f"--run-part works with {sharded}, not {run.goal}")


@one_look()
def check_stages(run: Run, *, for_slurm: bool = False) -> list[str]:
    """Raise for whatever is quick to see and would stop the run. Returns notices for the user.

    `for_slurm` says that the command has a use for the `[slurm]` settings.
    """
    try:
        notices = [notice for stage in run.stages for notice in stage.check()]
    except DataError as error:
        recipes = [stage.recipe for stage in run.all_features if run.uses(stage)]
        lacking = [flag(recipe.stream.name, "features") for recipe in recipes if recipe.backbone]
        if lacking and len(lacking) < len(recipes):
            raise DataError(f"{error}, or give {' and '.join(lacking)} too") from None
        raise
    for stage in run.stages:
        stage.complete()  # refuses records of a newer format
    notices = list(
        dict.fromkeys(
            [*notices, *run.notices, *_unused_by_the_task(run), *_frames_that_stay(run), *_unused_by_the_methods(run)]
        )
    )

    read = settings_read_by(run.possible_stages)
    said = {word for notice in notices if notice.startswith("Not using") for word in re.findall(r"--[\w-]+", notice)}
    typed = (name for name in _typed_in(run.as_asked) if not (for_slurm and name[0] == "slurm"))
    if unread := [flag(*name) for name in typed if name not in read and flag(*name) not in said]:
        hint = " It goes with --model-variant ensemble." if unread == ["--model-members"] else ""
        notices.append(
            f"Not using {', '.join(unread)}: no stage of this run reads {'them' if unread[1:] else 'it'}.{hint}"
        )
    return notices


def _typed_in(settings: Settings) -> list[Name]:
    """The settings that were given, but not by luigi.cfg, which may describe many runs."""
    in_file = {}
    with suppress(PipelineError):  # a program need not have read that file
        in_file = values_in_file()
    given = ((section, key, value) for section, values in settings.given.items() for key, value in values.items())
    return [
        (section, key)
        for section, key, value in given
        if key not in in_file.get(section, ())
        or not str(value).endswith(str(in_file[section][key]).lstrip("~./").rstrip("/"))
    ]


def _unused_by_the_task(run: Run) -> Iterator[str]:
    if run.settings.sweep.grid and run.goal != SweepStage.name:
        yield f"Not using --sweep-grid: it is for the task Sweep, not {run.goal}."
    for key in ("by", "compare") if run.goal in (SweepStage.name, EvaluateStage.name) else ():
        if run.settings.given["evaluate"].get(key):
            yield f"Not using --evaluate-{key}: it is for the report, which {run.goal} does not write."


def _frames_that_stay(run: Run) -> Iterator[str]:
    for stage in () if run.settings.decode.keep_frames else run.stages:
        if isinstance(stage, DecodeStage) and not run.streamed_through(stage):
            later = [each.label for each in run.readers_of(stage) if not isinstance(each, ExtractorStage | Goal)]
            why = (
                f"{later[0]} reads them"
                if later
                else "their videos are gone"
                if stage.videos_gone
                else "it is asked for"
            )
            yield f"Not using --decode-keep-frames false: the frames of {stage.label} stay, since {why}."


def _unused_by_the_methods(run: Run) -> Iterator[str]:
    settings, models = run.settings, run.all_models
    if not any(map(run.uses, models)):
        return
    trained = [model for model in models if run.uses(model) and isinstance(model, TrainStage)]
    if settings.train.seeds and trained and not any(model.variants[0].learns for model in trained):
        yield "Not using --train-seeds: no method of this run learns, so it answers the same with any seed."
    if settings.model.tuned_stages and trained and not any(model.clips.tunes for model in trained):
        yield "Not using --model-tuned-stages: only a network that reads video can tune a backbone."
    read = {stage.recipe.stream.name for stage in run.all_features}
    for name, stream in all_streams().items():
        if stream.is_sound and name not in read and settings.of_stream(name).is_asked_for:
            yield "Not using the sound: no method of this run hears. Those that do are listed in docs/methods.md."
    if settings.data.transcribe and not any(model.clips.speech for model in models):
        yield "Not using --data-transcribe: only the variants with a language model read the context."
    if {*settings.evaluate.controls} - {name for each in run.evaluations for name in each.controls.names}:
        why = "a sweep scores no controls" if run.sweep else "no method of this run reads video"
        yield f"Not using --evaluate-controls: {why}."
