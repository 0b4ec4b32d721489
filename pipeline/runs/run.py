"""A run: the stages that a goal needs under given settings."""

from collections import Counter
from functools import cached_property
from typing import TypeVar, get_args

from extractors.video.messages import Failure
from models import VARIANTS
from models.methods.variants import ENSEMBLE
from pipeline.config.settings import Settings, StageName
from pipeline.errors import PipelineError
from pipeline.report import paper
from pipeline.stages.base import Goal, Stage, closure
from pipeline.stages.build_blanks import Blanks
from pipeline.stages.build_manifest import Clips, Demo, Sentences
from pipeline.stages.context import Context
from pipeline.stages.decode_clips import Decode, VideoStage, failures_in
from pipeline.stages.evaluate_model import Evaluate
from pipeline.stages.extract_features import Extract, ExtractSpatial, ExtractTemporal, section_of
from pipeline.stages.inputs import Inputs
from pipeline.stages.train_model import Train
from pipeline.stages.write_report import Report

GOALS = ("RunAll", "Reproduce", *get_args(StageName))

_Stage = TypeVar("_Stage", bound=Stage)


class Run:
    """Building one only reads."""

    def __init__(self, settings: Settings, goal: str) -> None:
        self.settings, self.goal = settings, goal
        self.context = Context(settings)
        self._known: dict[str, Stage] = {}
        self._demo = Demo(self.context) if settings.is_demo else None
        self.inputs = self._demo.inputs() if self._demo else Inputs(settings.data, settings.cachedir)
        self.annotated = bool(self._demo or self.inputs.annotations)
        self.target = self._target()
        self.stages = closure(self.target)
        """All that the goal needs, in an order in which they can run."""
        for stage in self.stages:
            if isinstance(stage, Extract):
                self.decode.consumers.append(stage)

    def _target(self) -> Stage:
        context = self.context
        if self.goal == "BuildManifest":
            return self.sentences if self.annotated and not self.main.features else self.clips
        if self.goal == "DecodeClips":
            return self.decode
        if self.goal in ("ExtractSpatial", "ExtractTemporal"):
            return self.spatial if self.goal == "ExtractSpatial" else self.temporal
        if self.goal == "BuildBlanks":
            return self._blanks(self.settings)
        if self.goal == "Train":
            return self.main.members[0] if len(self.main.members) == 1 else Goal(context, self.main.members, {})
        if self.goal == "Evaluate":
            return self.main
        return self.report if self.goal == "Report" else Goal(context, [self.report], {})

    @cached_property
    def sentences(self) -> Sentences:
        if not self.annotated:
            self.inputs.check_videos()
            raise PipelineError(
                f"{self.goal} needs sentences; set --data-annotations, or put subtitle tracks beside the videos. "
                "DecodeClips, ExtractSpatial and ExtractTemporal work without"
            )
        return Sentences(self.context, self.inputs, self._demo)

    @cached_property
    def clips(self) -> Clips:
        return Clips(self.context, self.inputs, self._demo, self.sentences if self.annotated else None)

    @cached_property
    def decode(self) -> Decode:
        return Decode(self.context, self.clips)

    @cached_property
    def spatial(self) -> Extract:
        return ExtractSpatial(self.context, self.decode)

    @cached_property
    def temporal(self) -> Extract:
        return ExtractTemporal(self.context, self.decode)

    @cached_property
    def main(self) -> Evaluate:
        """The evaluation whose metrics and model are the run's."""
        if self.goal == "Reproduce":
            return self._evaluate("full", "single")
        return self._evaluate(self.settings.model.variant, self.settings.blanks.mode)

    @cached_property
    def report(self) -> Report:
        rows = [*paper.TABLE_1, *paper.TABLE_2] if self.goal == "Reproduce" else []
        variants = (*self.settings.evaluate.compare, self.settings.model.variant)
        rows += [paper.row_for(variant, self.settings.blanks.mode) for variant in variants]
        pairs = [(row, self._evaluate(row.variant, row.mode) if row.variant else None) for row in dict.fromkeys(rows)]
        return Report(self.context, pairs, self.main)

    @cached_property
    def whole(self) -> Stage:
        """All that these settings lead to. Runs of single stages share their results folder with it."""
        return self.report if self.annotated else Goal(self.context, [self.spatial, self.temporal], {})

    @property
    def id(self) -> str:
        return self.whole.identity[:10]

    def _once(self, stage: _Stage) -> _Stage:
        known = self._known.setdefault(stage.identity, stage)
        assert isinstance(known, type(stage))
        return known

    def _blanks(self, settings: Settings) -> Blanks:
        return self._once(Blanks(self.context, self.sentences, settings.blanks))

    def _evaluate(self, variant: str, mode: str) -> Evaluate:
        settings = self.settings.vary(model={"variant": variant}, blanks={"mode": mode})
        members, repeats = [], Counter[str]()
        for member in settings.model.members if variant == ENSEMBLE else (variant,):
            own = settings.vary(model={"variant": member}, train={"seed": settings.train.seed + repeats[member]})
            streams = VARIANTS[member].streams
            features = {stream: getattr(self, section_of(stream)) for stream in streams}
            detail = _detail(member, mode, f"seed {own.train.seed}" if repeats[member] else "")
            members.append(self._once(Train(self.context, own, self._blanks(own), features, detail)))
            repeats[member] += 1
        return self._once(Evaluate(self.context, settings, members, _detail(variant, mode)))

    def check(self) -> list[str]:
        """Raise for whatever is quick to see and would stop the run. Returns notices for the user."""
        names = {stage.name for stage in self.stages}
        if unknown := [name for name in self.settings.run.force if name not in names]:
            raise PipelineError(f"--run-force names {unknown[0]}, which {self.goal} does not use with these settings")
        if self.settings.run.part and not self.target.sharded:
            raise PipelineError(
                f"--run-part works with DecodeClips, ExtractSpatial and ExtractTemporal, not {self.goal}"
            )
        notices = [notice for stage in self.stages for notice in stage.check()]
        for stage in self.stages:
            stage.complete()  # refuses records of a newer format
        return notices

    def prepare(self) -> None:
        """Fetch and try all weights that the missing work needs."""
        for stage in self.stages:
            if not stage.complete() and (
                not isinstance(stage, Extract) or any(map(stage.staleness, stage.indices(None)))
            ):
                stage.prepare()

    def failures(self) -> list[Failure]:
        """The clips that are known to have no features, less those that this run will try again."""
        stages = [stage for stage in self.stages if isinstance(stage, VideoStage)]
        if not any(isinstance(stage, Clips) and stage.complete() for stage in self.stages):
            return []
        clips = self.clips.clips
        found = {clip.clip_id: Failure(clip.clip_id, "the file is missing", False) for clip in clips if not clip.digest}
        for stage in stages:
            for index, output in enumerate(stage.outputs):
                failures = failures_in(output.record())
                if failures and not stage.reason(index):
                    found |= {failure.clip_id: failure for failure in failures}
        return sorted(found.values())


def _detail(variant: str, mode: str, *more: str) -> str:
    return ", ".join(filter(None, (variant, "" if mode == "single" else mode, *more)))
