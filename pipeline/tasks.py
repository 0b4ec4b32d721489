"""The Luigi tasks. Each stands for a stage of a `Run`, or for one part of it."""

import multiprocessing
import os
from functools import cached_property
from typing import Any

import luigi
from luigi.task import flatten

from pipeline.caching.atomic_files import digest
from pipeline.caching.one_look import one_look
from pipeline.caching.outputs import RECORD
from pipeline.config.flags import read_settings
from pipeline.config.sections import Part, shards_of
from pipeline.config.settings import Settings
from pipeline.errors import EXPECTED_ERRORS, describe
from pipeline.launch.luigi_build import current_build, end_with_main_process
from pipeline.launch.luigi_values import SettingsParameter, Targets
from pipeline.luigi_internals import WithoutInstanceCache
from pipeline.progress import say
from pipeline.runs import building, results
from pipeline.runs.run import GOALS, Run
from pipeline.stages.base import Goal, ManifestPendingError, Stage
from pipeline.stages.sharded import ShardedStage

_VIDEOS_PER_PART = 1000


class PipelineTask(luigi.Task, metaclass=WithoutInstanceCache):
    """`Task(settings)`, or `Task()` for the settings of luigi.cfg and the command line."""

    settings: Any = SettingsParameter()
    workers = 1
    central = False

    def __init__(
        self,
        *arguments: Any,
        _root: "PipelineTask | None" = None,
        _stage: Stage | None = None,
        _part: Part | None = None,
        **parameters: Any,
    ) -> None:
        """A task makes those that it requires itself, each for one `_stage` or `_part` of the `_root` task's run."""
        self._root, self._own_stage, self._own_part = _root or self, _stage, _part
        if build := current_build():
            self.workers, self.central = build.workers, build.central
        super().__init__(*arguments, **parameters)
        self.settings = self.pipeline_run.settings

    def change_settings(self, settings: Settings) -> Settings:
        """A subclass may turn its own parameters into settings here, with `settings.vary`."""
        return settings

    def clone(self, cls: type | None = None, **parameters: Any) -> Any:
        if getattr(cls or type(self), "change_settings", None) is type(self).change_settings:
            parameters.setdefault("settings", self.param_kwargs["settings"] or self.settings)
        return super().clone(cls, **parameters)

    @cached_property
    def pipeline_run(self) -> Run:
        if self._root is not self:
            return self._root.pipeline_run
        goal = next((cls.__name__ for cls in type(self).__mro__ if cls.__name__ in GOALS), "RunAll")
        # The parameter keeps the settings as they came, or a copy of the task would change them a second time.
        self.param_kwargs["settings"] = self.settings or read_settings()
        settings, build = self.change_settings(self.param_kwargs["settings"]), current_build()
        return build.run_for(settings, goal) if build else Run(settings, goal)

    @property
    def _stage(self) -> Stage:
        return self._own_stage or self.pipeline_run.target

    @property
    def _part(self) -> Part | None:
        return self.pipeline_run.settings.run.part if self._root is self else self._own_part

    def to_str_params(self, only_significant: bool = False, only_public: bool = False) -> dict[str, str]:
        """The task's id is made of these, so a central scheduler never takes one run's task for another's."""
        settings, own = self.pipeline_run.settings, super().to_str_params(only_significant, only_public)
        if only_significant or self._root is not self:  # the key stands for the settings that matter
            del own["settings"]
        place = [settings.cachedir, *([settings.run.workdir] if self._root is self else [])]
        key = digest([self._stage.id, *map(str, place)])
        shown = {"key": key, "detail": self._stage.description, "part": str(self._part or "")}
        return {f"vfib_{name}" if name in own else name: value for name, value in shown.items() if value} | own

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value}" for name, value in self.to_str_params(only_significant=True).items())
        return f"{self.get_task_family()}({shown})"

    @property
    def priority(self) -> int:
        return self._stage.priority

    @cached_property
    def _num_parts(self) -> int:
        """A part is a task that loads its backbone once and loops over its shards: Luigi is slow with many tasks."""
        workers = max(self.workers, 2 if self.central else 1)
        num_videos = 0 if self.settings.is_demo else len(self.pipeline_run.inputs.listing)
        return 1 if workers == 1 else min(8 * workers, max(2 * workers, num_videos // _VIDEOS_PER_PART))

    def requires(self) -> list["PipelineTask"]:
        stage = self._stage
        if isinstance(stage, ShardedStage) and not self._part and (total := self._root._num_parts) > 1:
            needed = [(stage, Part(number, total)) for number in range(1, total + 1)]
        else:
            shares_parts = isinstance(stage, ShardedStage | Goal)
            needed = [(each, self._part if shares_parts and each.sharded else None) for each in stage.upstream]  # type: ignore[misc]
        return [_TASKS[stage.name](_root=self._root, _stage=stage, _part=part) for stage, part in needed]

    @property
    def _finishes(self) -> bool:
        return self._root is self and not self._part

    @one_look()
    def complete(self) -> bool:
        if not self.pipeline_run.complete(self._stage, self._part):
            return False
        if type(self).output is not PipelineTask.output and not all(each.exists() for each in flatten(self.output())):
            return False  # a subclass with outputs of its own
        # A task may require several runs, and `WORKDIR/results` can show only one of them.
        build = current_build()
        linked = build is None or any(task is self for task in build.asked_for)
        return not self._finishes or building.is_finished(self.pipeline_run, linked=linked)

    def output(self) -> Targets:
        """The record of each output, once the manifest is built, and by name the results that this task publishes."""
        stages = self._stage.upstream if isinstance(self._stage, Goal) else [self._stage]
        try:
            outputs = [stage.outputs[index] for stage in stages for index in shards_of(self._part, len(stage.outputs))]
        except ManifestPendingError:
            outputs = []
        files = results.named_files(self.pipeline_run) if self._finishes else {}
        named = {name: luigi.LocalTarget(path) for name, path in files.items()}
        return Targets((luigi.LocalTarget(output.folder / RECORD) for output in outputs), named)

    def run(self) -> None:
        end_with_main_process()
        try:
            listener = self._tell_scheduler if self.set_status_message else None
            building.execute(self.pipeline_run, self._stage, self._part, listener=listener)
            if self._finishes:
                building.finish(self.pipeline_run)
        except KeyboardInterrupt:
            if multiprocessing.parent_process():  # a forked worker: the main process says what happened
                os._exit(130)
            raise

    def on_failure(self, exception: BaseException) -> Any:
        if isinstance(exception, EXPECTED_ERRORS):
            point = f" of the point {self._stage.point}" if self._stage.point else ""
            say(f"error: {self.get_task_family()}{point}: {describe(exception)}")
        return super().on_failure(exception)

    def _tell_scheduler(self, line: str, share: float) -> None:
        self.set_status_message(line)
        self.set_progress_percentage(round(100 * share))


class BuildManifest(PipelineTask):
    """Read the annotations, and find each clip's video."""


class DecodeClips(PipelineTask):
    """Store each clip's key frames and shots."""


class ExtractSpatial(PipelineTask):
    """Key frames to a grid of regions per clip, and a vector per frame."""


class ExtractTemporal(PipelineTask):
    """Shots to vectors."""


class ExtractAudio(PipelineTask):
    """The sound track to vectors."""


class ExtractVision(PipelineTask):
    """Key frames to the tokens that a vision-language model reads."""


class Transcribe(PipelineTask):
    """Speech to text, for --data-transcribe."""


class BuildBlanks(PipelineTask):
    """Sentences to blanks."""


class Train(PipelineTask):
    """Train `model.variant`, or each member of the combination."""


class Answer(PipelineTask):
    """Store each trained model's answers for the held-out splits."""


class Evaluate(PipelineTask):
    """Calibrate, combine and score the stored answers."""


class Report(PipelineTask):
    """Write report.html."""


class RunAll(PipelineTask):
    """Everything, for one variant."""


class Sweep(PipelineTask):
    """Try every point of `sweep.grid` on validation, and score the best on test."""


class Reproduce(PipelineTask):
    """Everything, for every row of the paper's Tables 1 and 2."""


class JudgeCaptions(PipelineTask):
    """Score each caption, and each of its words, against its clip."""


class Audit(PipelineTask):
    """Rank the captions, worst first, in audit.csv."""


_TASKS = {task.__name__: task for task in PipelineTask.__subclasses__()}
_TASKS |= {name: type(name, (PipelineTask,), {"__module__": __name__}) for name in GOALS if name not in _TASKS}
globals().update(_TASKS)  # adds the tasks of further streams
