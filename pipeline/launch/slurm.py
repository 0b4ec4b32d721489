"""Sending a run's missing work to Slurm, as jobs chained by dependencies."""

import math
import shutil
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import submitit

from pipeline.caching.atomic_files import read_json, write_json
from pipeline.caching.code_key import CodeKey, whole_code_digest
from pipeline.config.sections import Part
from pipeline.config.settings import Settings
from pipeline.errors import EXPECTED_ERRORS, PipelineError, describe
from pipeline.garbage import skip_full_searches
from pipeline.runs import building, cache_usage, submissions
from pipeline.runs.run import Run
from pipeline.runs.submissions import SUBMISSION_FILE
from pipeline.stages.base import Goal, ManifestPendingError, Stage
from pipeline.stages.sharded import ShardedStage

_MAX_REQUEUES_AFTER_TIMEOUT = 100


class Group(NamedTuple):
    """One `sbatch`: an array with an element for each part, or a single job."""

    stage: Stage
    parts: list[Part | None]
    after: list[Stage]
    options: dict[str, Any]


def groups(run: Run) -> list[Group]:
    """The jobs that the missing work needs. The last one also publishes the results."""
    config, found = run.settings.slurm, []
    sent: dict[str, list[Stage]] = {}
    built_along: list[Stage] = []
    for stage in run.stages:
        after = list(dict.fromkeys(before for upstream in stage.upstream for before in sent[upstream.id]))
        sent[stage.id] = after
        if stage.quick or isinstance(stage, Goal) or stage in built_along or run.complete(stage):
            continue
        parts: list[Part | None] = [None]
        if stage.sharded:
            try:
                total = min(config.array_width, math.ceil(len(stage.outputs) / stage.resources.outputs_per_job))
            except ManifestPendingError:  # only in a dry run
                total = config.array_width
            parts = [part for number in range(1, total + 1) if not run.complete(stage, part := Part(number, total))]
        built_along += (readers := run.streamed_through(stage))
        found.append(Group(stage, parts, after, _options(run.settings, stage, extracts=bool(readers))))
        sent[stage.id] = [stage]
    if large := next((group for group in found[1:] if group.stage.resources.several_gpus), None):
        # Only a node knows its GPUs. A model that will not fit them must not wait for hours of extraction.
        check, options = _memory_check(run), {name: value for name, value in large.options.items() if name != "nodes"}
        found = [group._replace(after=group.after or [check]) for group in found]
        found.insert(0, Group(check, [None], [], options | {"job_name": "vfib-check"}))
    if found and (found[-1].stage.sharded or sent[run.target.id] != [found[-1].stage]):
        last = Goal(run.context, [run.target], "results")
        found.append(Group(last, [None], sent[run.target.id], _options(run.settings, last)))
    return found


def _memory_check(run: Run) -> Stage:
    check = Goal(run.context, [], "whether the models fit")
    check.name = "Check"
    return check


def _options(settings: Settings, stage: Stage, *, extracts: bool = False) -> dict[str, Any]:
    config = settings.slurm
    gpus = config.gpus if (stage.resources.gpu or extracts) and settings.run.device != "cpu" else 0
    gpus = gpus if stage.resources.several_gpus else min(gpus, 1)
    nodes = config.nodes if stage.resources.processes else 1
    if gpus and stage.resources.processes and nodes * settings.run.processes > 1:
        gpus = settings.run.processes
    options = {
        "nodes": nodes if nodes > 1 else None,
        "job_name": f"vfib-{stage.name}",
        "partition": (gpus and config.gpu_partition) or config.partition,
        "account": config.account,
        "gres": f"gpu:{gpus}" if gpus else None,
        "cpus_per_task": config.cores,
        "mem": f"{config.memory_gb}G",
        "time": config.time_minutes,
    }
    return {name: value for name, value in options.items() if value is not None}


class Job:
    """What a node runs. submitit calls `checkpoint` when the job is preempted or nearly out of time."""

    def __init__(self, folder: Path, number: int, stage_id: str | None, part: Part | None, finishes: bool) -> None:
        self.folder, self.number, self.stage_id, self.part, self.finishes = folder, number, stage_id, part, finishes

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self)  # the cache holds all the state

    def __call__(self) -> None:
        skip_full_searches()
        outcome = submissions.outcome_path(self.folder, self.number)
        try:
            self._work()
        except Exception as error:
            write_json(outcome, {"error": describe(error) or type(error).__name__})
            if isinstance(error, EXPECTED_ERRORS):
                sys.exit(f"error: {describe(error)}")
            raise
        write_json(outcome, {"error": None})

    def _work(self) -> None:
        submission = read_json(self.folder / SUBMISSION_FILE)
        _refuse_other_code(submission["code"], whole_code_digest())
        settings = Settings.resolve(**submission["settings"])
        if settings.slurm.gpus == 0 and settings.run.device == "auto":  # the node's GPUs belong to other jobs
            settings = settings.vary(run={"device": "cpu"})
        run = Run(settings, submission["goal"])
        _refuse_other_code(submission["user_code"], _user_code(run))
        if run.id != submission["run"]:
            raise PipelineError(
                "the annotations, videos or weights changed since the submission; run `vfib submit` again"
            )
        if self.stage_id == _memory_check(run).id:
            run.prepare(run.context.check_device())
        for stage in (stage for stage in run.stages if stage.id == self.stage_id):
            # Slurm takes an array element that was cancelled while it waited for one that succeeded.
            late = [each.label for each in stage.upstream if not run.complete(each)]
            if late and not isinstance(stage, ShardedStage):
                raise PipelineError(f"{late[0]} is unfinished, as after a cancelled job; run `vfib submit` again")
            building.execute(run, stage, self.part, prepared=True)
        if self.finishes:
            building.finish(run)


def _user_code(run: Run) -> dict[str, str]:
    return CodeKey(user=(module for stage in run.stages for module in stage.code_key.user_modules)).files


def _refuse_other_code(submitted: dict[str, str], now: dict[str, str]) -> None:
    if changed := sorted({path for path, _ in submitted.items() ^ now.items()}):
        raise PipelineError(f"{', '.join(changed[:3])} changed since the submission; run `vfib submit` again")


def submit(run: Run) -> list[dict[str, Any]]:
    """Send what is missing. Returns the jobs, with those of an earlier submission that are still running."""
    if not shutil.which("sbatch") or not shutil.which("srun"):
        raise PipelineError(
            "there is no sbatch here; submit from a login node, or use --run-part with another scheduler"
        )
    with cache_usage.lease(run):
        for stage in run.stages:
            if stage.quick and not stage.complete():
                building.execute(run, stage)
        building.begin(run)
        building.check_before_slow_work(run)
        if not (todo := groups(run)):
            building.finish(run)
            return []
        return _send(run, todo, _take_over(run))


def _take_over(run: Run) -> dict[tuple[str, str], dict[str, Any]]:
    """Cancel the waiting jobs of earlier submissions of this run, and return those that are running."""
    queued, running, waiting = submissions.queue(), {}, []
    if queued is None:
        raise PipelineError("squeue does not answer; is Slurm up?")
    for submission in submissions.submissions(run.settings.cachedir):
        for job in submission["jobs"] if (submission["run"], submission["goal"]) == (run.id, run.goal) else ():
            state = submissions.state_of(run.settings.cachedir, job, queued)
            if state == "running" and not run.settings.run.force:
                running[job["identity"], job["part"]] = job
            elif state == "pending":
                waiting.append(job["id"])
    if waiting:
        subprocess.run(["scancel", *waiting], check=False, capture_output=True)
    return running


def _send(run: Run, todo: list[Group], running: dict[tuple[str, str], dict[str, Any]]) -> list[dict[str, Any]]:
    folder = run.settings.cachedir / "slurm" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    # The time is fixed here, so that a requeued job does not force or retry what it has already redone.
    settings = run.settings.vary(run={"as_of": datetime.fromtimestamp(run.context.as_of, UTC).isoformat()})
    jobs: list[dict[str, Any]] = []
    submission = {"run": run.id, "goal": run.goal, "workdir": str(settings.run.workdir), "submitted": time.time()}
    submission |= {"settings": settings.given, "code": whole_code_digest(), "user_code": _user_code(run), "jobs": jobs}
    write_json(folder / SUBMISSION_FILE, submission)
    for group in todo:
        stage, before = group.stage, {stage.id for stage in group.after}
        after = [job["id"] for job in jobs if job["identity"] in before]
        keys = {part: (stage.id, str(part or "")) for part in group.parts}
        jobs += [running[key] for key in keys.values() if key in running]
        new = [part for part, key in keys.items() if key not in running]
        calls = [Job(folder, len(jobs) + at, stage.id, part, group is todo[-1]) for at, part in enumerate(new)]
        for call, job_id in zip(calls, _sbatch(folder, group.options, calls, after), strict=True):
            place = {"id": job_id, "folder": folder.name, "number": call.number}
            jobs.append(place | {"label": stage.label, "identity": stage.id, "part": str(call.part or "")})
        write_json(folder / SUBMISSION_FILE, submission)
    return jobs


def _sbatch(folder: Path, options: dict[str, Any], calls: list[Job], after: list[str]) -> list[str]:
    if not calls:
        return []
    executor = submitit.SlurmExecutor(folder / "logs", max_num_timeout=_MAX_REQUEUES_AFTER_TIMEOUT)
    executor.update_parameters(
        **options,
        dependency="afterok:" + ":".join(after) if after else None,
        signal_delay_s=min(90, 15 * options["time"]),
        stderr_to_stdout=True,
        wckey=None,
        additional_parameters={"kill-on-invalid-dep": "yes", "requeue": True},
        # srun does not inherit the cores in every Slurm version. A training starts the other nodes' processes itself.
        srun_args=[f"--cpus-per-task={options['cpus_per_task']}", "--nodes=1", "--ntasks=1"],
    )
    try:
        return [job.job_id for job in executor.submit_array(calls)]
    except submitit.core.utils.FailedJobError as error:
        raise PipelineError(
            f"Slurm refused {options['job_name']} ({str(error).strip()}); check the [slurm] settings"
        ) from None
