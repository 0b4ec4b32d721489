"""Doing one stage of a run, the same way under Luigi and in a Slurm job."""

from pipeline.config.settings import Part
from pipeline.launch import machine
from pipeline.runs import cache_usage, results
from pipeline.runs.run import Run
from pipeline.stages.base import Stage
from pipeline.stages.decode_clips import Decode


def execute(run: Run, stage: Stage, part: Part | None = None, *, prepared: bool = False) -> None:
    """`prepared` says that the run's weights were already fetched and tried."""
    with cache_usage.lease(run):
        cache_usage.register(run)
        if isinstance(stage, Decode) and not prepared and not stage.complete(part):
            if stage.consumers:  # they will run on this machine too
                machine.gpus(run.settings.run.device)
            check_before_slow_work(run)
        elif stage.name not in ("BuildManifest", "BuildBlanks"):
            results.check_failures(run)
        stage.build(part)


def check_before_slow_work(run: Run) -> None:
    """Missing clips or a bad weights file must not wait for hours of decoding to be noticed."""
    results.check_failures(run)
    run.prepare()


def finish(run: Run) -> None:
    """The goal is reached: record the run and show its results."""
    cache_usage.register(run)
    results.check_failures(run)
    for stage in run.stages:
        for output in stage.outputs:
            output.refresh_times()
    results.publish(run)


def is_finished(run: Run) -> bool:
    entry = cache_usage.entry_path(run.settings.cachedir, run.settings.run.workdir, run.id)
    return results.is_published(run) and entry.exists() and not results.too_many_failures(run)
