"""A run: the stages that a goal needs under given settings."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

from extractors.streams import SPATIAL, TEMPORAL, Stream, all_streams, stream_with_view
from extractors.video.messages import Failure
from manifests import DataError
from manifests.manifest import Clip
from models.methods.variants import ENSEMBLE, find_variant
from pipeline.caching.module_sources import begin_run
from pipeline.config.settings import Part, Settings, flag
from pipeline.errors import PipelineError
from pipeline.report import paper
from pipeline.stages.base import Goal, ManifestPendingError, Stage, closure
from pipeline.stages.build_blanks import BlanksStage
from pipeline.stages.build_manifest import ClipsStage, DemoStage, SentencesStage, TableStage
from pipeline.stages.catalogue import STAGE_TYPES
from pipeline.stages.context import Context
from pipeline.stages.decode_clips import DecodeStage
from pipeline.stages.evaluate_model import EvaluateStage
from pipeline.stages.extract_features import ExtractStage
from pipeline.stages.import_features import ArraysStage, ImportStage
from pipeline.stages.inputs import Inputs
from pipeline.stages.sharded import FeaturesStage, ShardedStage
from pipeline.stages.train_model import TrainStage
from pipeline.stages.write_report import ReportStage

GOALS = ("RunAll", "Reproduce", *STAGE_TYPES)

_Stage = TypeVar("_Stage", bound=Stage)


class Run:
    """The stages behind one goal. Making a Run only reads: `pipeline.runs.building` does the work."""

    def __init__(self, settings: Settings, goal: str, workers: int = 1) -> None:
        if unknown := [name for name in settings.run.force if name not in STAGE_TYPES]:
            raise PipelineError(f"--run-force ([run] force) is {unknown[0]!r}: choose from {', '.join(STAGE_TYPES)}")
        begin_run()
        self.settings, self.goal = settings, goal
        self.context = Context(settings, workers)
        self._by_id: dict[str, Stage] = {}
        self._features: dict[str, FeaturesStage] = {}
        self._demo = DemoStage(self.context) if settings.is_demo else None
        self.inputs = self._demo.inputs() if self._demo else Inputs(settings.data, settings.cachedir)
        self.annotated = bool(self._demo or self.inputs.annotations)
        self.target = self._target()
        self.stages = closure(self.target)
        """All that the goal needs, in an order in which they can run."""

    def _target(self) -> Stage:
        targets: dict[str, Callable[[], Stage]] = {
            TableStage.name: self._tables,
            DecodeStage.name: lambda: self.decode,
            **{stream.stage_name: partial(self.features_of, stream) for stream in all_streams().values()},
            BlanksStage.name: lambda: self._blanks(self.settings),
            TrainStage.name: lambda: self._all_of([*self.main.members]),
            EvaluateStage.name: lambda: self.main,
            ReportStage.name: lambda: self.report,
        }
        return targets[self.goal]() if self.goal in targets else Goal(self.context, [self.report], {})

    def _all_of(self, stages: list[Stage]) -> Stage:
        return stages[0] if len(stages) == 1 else Goal(self.context, stages, {})

    def _tables(self) -> Stage:
        """The last steps of the manifest that the variant needs."""
        tables = (
            [stage for stage in closure(self.main) if isinstance(stage, TableStage)] if self.annotated else [self.clips]
        )
        return self._all_of([table for table in tables if not any(table in other.upstream for other in tables)])

    @cached_property
    def sentences(self) -> SentencesStage:
        if not self.annotated:
            self.inputs.check_videos()
            raise PipelineError(
                f"{self.goal} needs sentences; set --data-annotations, or put subtitle tracks beside the videos. "
                "Decoding and extraction from videos work without"
            )
        return SentencesStage(self.context, self.inputs, self._demo)

    @cached_property
    def clips(self) -> ClipsStage:
        return ClipsStage(self.context, self.inputs, self._demo, self.sentences if self.annotated else None)

    @cached_property
    def decode(self) -> DecodeStage:
        return DecodeStage(self.context, self.clips)

    def features_of(self, stream: Stream) -> FeaturesStage:
        if stream.name not in self._features:
            if path := self.settings.of_stream(stream.name).features:
                table = ArraysStage(self.context, self.sentences, stream, path)
                self._features[stream.name] = ImportStage(self.context, table)
            elif stream.source is not None:
                self._features[stream.name] = ExtractStage(self.context, self.decode, stream)
            else:
                raise PipelineError(f"the stream {stream.name} has no backbone; set {flag(stream.name, 'features')}")
        return self._features[stream.name]

    @property
    def spatial(self) -> FeaturesStage:
        return self.features_of(SPATIAL)

    @property
    def temporal(self) -> FeaturesStage:
        return self.features_of(TEMPORAL)

    @cached_property
    def main(self) -> EvaluateStage:
        """The evaluation whose metrics and model are the run's."""
        if self.goal == "Reproduce":
            return self._evaluate("full", "single")
        return self._evaluate(self.settings.model.variant, self.settings.blanks.mode)

    @cached_property
    def report(self) -> ReportStage:
        rows = [*paper.TABLE_1, *paper.TABLE_2] if self.goal == "Reproduce" else []
        variants = (*self.settings.evaluate.compare, self.settings.model.variant)
        rows += [paper.row_for(variant, self.settings.blanks.mode) for variant in variants]
        pairs = [(row, self._evaluate(row.variant, row.mode) if row.variant else None) for row in dict.fromkeys(rows)]
        return ReportStage(self.context, pairs, self.main)

    @cached_property
    def whole(self) -> Stage:
        """All that these settings lead to. Runs of single stages share their results folder with it."""
        if self.annotated:
            return self.report
        return Goal(
            self.context, [self.features_of(each) for each in all_streams().values() if each.source is not None], {}
        )

    @property
    def id(self) -> str:
        return self.whole.id[:10]

    def _shared(self, stage: _Stage) -> _Stage:
        """The equal stage that another variant of this run already has, or else this one."""
        known = self._by_id.setdefault(stage.id, stage)
        assert isinstance(known, type(stage))
        return known

    def _blanks(self, settings: Settings) -> BlanksStage:
        variant = settings.model.variant
        for_training = variant == ENSEMBLE or not find_variant(variant).is_zero_shot
        return self._shared(BlanksStage(self.context, self.sentences, settings.blanks, for_training=for_training))

    def _evaluate(self, variant: str, mode: str) -> EvaluateStage:
        settings = self.settings.vary(model={"variant": variant}, blanks={"mode": mode})
        members, repeats = [], Counter[str]()
        for member in settings.model.members if variant == ENSEMBLE else (variant,):
            own = settings.vary(model={"variant": member}, train={"seed": settings.train.seed + repeats[member]})
            features = {view: self.features_of(stream_with_view(view)) for view in find_variant(member).views}
            detail = _detail(member, mode, f"seed {own.train.seed}" if repeats[member] else "")
            decode = self.decode if find_variant(member).reads_pictures else None
            members.append(self._shared(TrainStage(self.context, own, self._blanks(own), features, detail, decode)))
            repeats[member] += 1
        return self._shared(EvaluateStage(self.context, settings, members, _detail(variant, mode)))

    def todo(self, stage: Stage, part: Part | None = None) -> dict[int, str]:
        """The stage's outputs that this run must build, and why. Deleted files are made again only to be read."""
        readers = [other for other in self.stages if stage in other.upstream] if stage.deletable_files else []
        todo = stage.todo(part)
        if not readers or any(each.reason(0) for each in readers if not each.sharded):
            return todo
        return {
            index: why for index, why in todo.items() if any(each.reason(index) for each in readers if each.sharded)
        }

    def complete(self, stage: Stage, part: Part | None = None) -> bool:
        try:
            return not self.todo(stage, part) if stage.deletable_files else stage.complete(part)
        except ManifestPendingError:
            return False

    def build(self, stage: Stage, part: Part | None = None) -> None:
        if isinstance(stage, ShardedStage):
            stage.build_shards(list(self.todo(stage)), part)
        else:
            stage.build(part)

    def check(self) -> list[str]:
        """Raise for whatever is quick to see and would stop the run. Returns notices for the user."""
        self.check_flags()
        return self.check_stages()

    def check_flags(self) -> None:
        names = {stage.name for stage in self.stages}
        if unknown := [name for name in self.settings.run.force if name not in names]:
            raise PipelineError(f"--run-force names {unknown[0]}, which {self.goal} does not use with these settings")
        if self.settings.run.part and not self.target.sharded:
            sharded = ", ".join(name for name, kind in STAGE_TYPES.items() if kind.sharded)
            raise PipelineError(f"--run-part works with {sharded}, not {self.goal}")

    def check_stages(self) -> list[str]:
        try:
            notices = [notice for stage in self.stages for notice in stage.check()]
        except DataError as error:
            lacking = [flag(stage.section, "features") for stage in self.stages if isinstance(stage, ExtractStage)]
            if lacking and any(isinstance(stage, ImportStage) for stage in self.stages):
                raise DataError(f"{error}, or give {' and '.join(lacking)} too") from None
            raise
        for stage in self.stages:
            stage.complete()  # refuses records of a newer format
        return list(dict.fromkeys(notices))

    def prepare(self) -> None:
        """Fetch and try all weights that the missing work needs."""
        for stage in self.stages:
            if not (stage.is_intact() if stage.sharded else stage.complete()):
                stage.prepare()

    def all_clips(self) -> list[Clip]:
        """Every clip of the data set, or none while the manifest is not built."""
        tables = (stage for stage in self.stages if isinstance(stage, ClipsStage | ArraysStage) and stage.complete())
        return next((table.clips for table in tables), [])

    def failures(self) -> list[Failure]:
        """The clips that are known to have no features, less those that this run will try again."""
        return sorted({failure.clip_id: failure for stage in self.stages for failure in stage.failures()}.values())


def _detail(variant: str, mode: str, *more: str) -> str:
    return ", ".join(filter(None, (variant, "" if mode == "single" else mode, *more)))
