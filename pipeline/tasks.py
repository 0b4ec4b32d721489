"""The Luigi tasks. Each stands for a stage of a `Run`, or for one part of it."""

import multiprocessing
import os
from functools import cached_property
from typing import Any

import luigi
from luigi.task_register import Register

from pipeline.caching.atomic_files import digest
from pipeline.caching.outputs import RECORD
from pipeline.config.flags import read_settings
from pipeline.config.settings import Part, Settings
from pipeline.runs import building
from pipeline.runs.run import GOALS, Run
from pipeline.stages.base import Goal, ManifestPendingError, Stage

_VIDEOS_PER_PART = 1000


class _WithoutInstanceCache(Register):
    """Luigi would hand back the task of an earlier call, which saw the inputs as they were then."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        return type.__call__(cls, *arguments, **options)


class PipelineTask(luigi.Task, metaclass=_WithoutInstanceCache):
    """`Task(settings)`, or `Task()` for the settings of luigi.cfg and the command line."""

    workers = 1
    central = False

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        _root: "PipelineTask | None" = None,
        _stage: Stage | None = None,
        _part: Part | None = None,
    ) -> None:
        self._root = _root or self
        goal = next((cls.__name__ for cls in type(self).__mro__ if cls.__name__ in GOALS), "RunAll")
        self.pipeline_run: Run = _root.pipeline_run if _root else Run(settings or read_settings(), goal)
        self.settings = self.pipeline_run.settings
        self._stage = _stage or self.pipeline_run.target
        self._part = _part if _root else self.settings.run.part
        super().__init__()

    def to_str_params(self, only_significant: bool = False, only_public: bool = False) -> dict[str, str]:
        """The task's id is made of these, so a central scheduler never takes one run's task for another's."""
        place = [self.settings.cachedir, *([self.settings.run.workdir] if self._root is self else [])]
        key = digest([self._stage.identity, *map(str, place)])
        shown = {"key": key, "detail": self._stage.detail, "part": str(self._part or "")}
        return {name: value for name, value in shown.items() if value}

    def __repr__(self) -> str:
        return (
            f"{self.get_task_family()}({', '.join(f'{name}={value}' for name, value in self.to_str_params().items())})"
        )

    @property
    def priority(self) -> int:
        """Cheap stages first, since they find bad input. Then extraction before more decoding, so the two overlap."""
        return {"BuildManifest": 4, "BuildBlanks": 3, "ExtractSpatial": 2, "DecodeClips": 0}.get(self._stage.name, 1)

    @cached_property
    def _num_parts(self) -> int:
        """A part is a task that loads its backbone once and loops over its shards: Luigi is slow with many tasks."""
        workers = max(self.workers, 2 if self.central else 1)
        num_videos = 0 if self.settings.is_demo else len(self.pipeline_run.inputs.listing)
        return 1 if workers == 1 else min(8 * workers, max(2 * workers, num_videos // _VIDEOS_PER_PART))

    def requires(self) -> list["PipelineTask"]:
        stage = self._stage
        if stage.sharded and not self._part and (total := self._root._num_parts) > 1:
            needed = [(stage, Part(number, total)) for number in range(1, total + 1)]
        else:
            needed = [(upstream, self._part if upstream.sharded else None) for upstream in stage.upstream]  # type: ignore[misc]
        return [_TASKS[stage.name](_root=self._root, _stage=stage, _part=part) for stage, part in needed]

    @property
    def _finishes(self) -> bool:
        return self._root is self and not self._part

    def complete(self) -> bool:
        return self._stage.complete(self._part) and (not self._finishes or building.is_finished(self.pipeline_run))

    def output(self) -> list[luigi.LocalTarget]:
        """The record of each output, whose folder holds the files. Empty until the manifest is built."""
        stages = self._stage.upstream if isinstance(self._stage, Goal) else [self._stage]
        try:
            outputs = [stage.outputs[index] for stage in stages for index in stage.indices(self._part)]
        except ManifestPendingError:
            return []
        return [luigi.LocalTarget(output.folder / RECORD) for output in outputs]

    def run(self) -> None:
        self.pipeline_run.context.listener = self._tell_scheduler if self.set_status_message else None
        try:
            building.execute(self.pipeline_run, self._stage, self._part)
            if self._finishes:
                building.finish(self.pipeline_run)
        except KeyboardInterrupt:
            if multiprocessing.parent_process():  # a forked worker: the main process says what happened
                os._exit(130)
            raise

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


class BuildBlanks(PipelineTask):
    """Sentences to blanks."""


class Train(PipelineTask):
    """Train `model.variant`, or each member of the ensemble."""


class Evaluate(PipelineTask):
    """Score it on the held-out splits."""


class Report(PipelineTask):
    """Write report.html."""


class RunAll(PipelineTask):
    """Everything, for one variant."""


class Reproduce(PipelineTask):
    """Everything, for every row of the paper's Tables 1 and 2."""


_TASKS = {task.__name__: task for task in PipelineTask.__subclasses__()}
