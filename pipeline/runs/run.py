"""A run: the stages that a goal needs under given settings."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TypeVar

from extractors.streams import SPATIAL, TEMPORAL, Stream, all_streams, stream_with_view
from extractors.video.messages import Failure
from manifests import DataError
from manifests.manifest import Clip
from models.methods.variants import find_variant, members_of
from pipeline.caching.module_sources import begin_run
from pipeline.config.grid import grid_points
from pipeline.config.settings import Part, Settings, flag
from pipeline.errors import PipelineError
from pipeline.report import paper
from pipeline.runs.seeds import seeds_for
from pipeline.stages.base import Goal, ManifestPendingError, Stage, closure
from pipeline.stages.build_blanks import BlanksStage
from pipeline.stages.build_manifest import ClipsStage, DemoStage, SentencesStage, TableStage
from pipeline.stages.catalogue import STAGE_TYPES
from pipeline.stages.choose_settings import Candidate, SweepStage
from pipeline.stages.combine_seeds import SeedsStage
from pipeline.stages.context import Context
from pipeline.stages.decode_clips import DecodeStage
from pipeline.stages.evaluate_model import EvaluateStage
from pipeline.stages.extract_features import ExtractStage
from pipeline.stages.given_model import GivenModel
from pipeline.stages.import_features import ArraysStage, ImportStage
from pipeline.stages.inputs import Inputs
from pipeline.stages.sharded import FeaturesStage, ShardedStage
from pipeline.stages.train_model import CopyModelStage, ModelStage, TrainStage
from pipeline.stages.write_report import ReportStage

GOALS = ("RunAll", "Reproduce", *STAGE_TYPES)

_Stage = TypeVar("_Stage", bound=Stage)


class Run:
    """The stages behind one goal. Making a Run only reads: `pipeline.runs.building` does the work."""

    def __init__(self, settings: Settings, goal: str, workers: int = 1, *, within: "Run | None" = None) -> None:
        """`within` is the sweep that this run is a point of."""
        if unknown := [name for name in settings.run.force if name not in STAGE_TYPES]:
            raise PipelineError(f"--run-force ([run] force) is {unknown[0]!r}: choose from {', '.join(STAGE_TYPES)}")
        if within is None:
            begin_run()
        self.given = None if goal == SweepStage.name else GivenModel.named_in(settings)
        """The exported model that it scores or goes on training."""
        if self.given and goal == "Reproduce":
            raise PipelineError(f"Reproduce trains every variant afresh; leave out {self.given.flag}")
        if settings.train.seeds and "seed" in settings.given["train"]:
            raise PipelineError("--train-seeds takes the place of --train-seed ([train] seed); give one of them")
        settings = self.given.adopted_by(settings) if self.given else settings
        self.settings, self.goal = settings, goal
        self.context: Context = within.context.with_settings(settings) if within else Context(settings, workers)
        self._by_id: dict[str, Stage] = within._by_id if within else {}
        self._features: dict[str, FeaturesStage] = {}
        self._demo = DemoStage(self.context) if settings.is_demo else None
        self.inputs: Inputs = self._demo.inputs() if self._demo else Inputs(settings.data, settings.cachedir)
        if within and within.settings.data == settings.data:
            self.inputs = within.inputs  # the videos are listed once
        self.annotated = bool(self._demo or self.inputs.annotations)
        self.target = self._target()
        self.stages = closure(self.target)
        """All that the goal needs, in an order in which they can run."""

    def _target(self) -> Stage:
        targets: dict[str, Callable[[], Stage]] = {
            TableStage.name: self._tables,
            DecodeStage.name: lambda: self.decode,
            **{stream.stage_name: partial(self.features_of, stream) for stream in all_streams().values()},
            BlanksStage.name: lambda: self._blanks(self.settings, self.given),
            TrainStage.name: lambda: self._all_of(
                [stage for stage in closure(self.main) if isinstance(stage, ModelStage)]
            ),
            EvaluateStage.name: lambda: self.main,
            ReportStage.name: lambda: self.report,
            SweepStage.name: self._sweep,
        }
        return targets[self.goal]() if self.goal in targets else Goal(self.context, [self.report], {})

    def _sweep(self) -> SweepStage:
        candidates = []
        for point in grid_points(self.settings):
            in_full = Run(point.settings, EvaluateStage.name, within=self)
            on_validation = in_full._evaluate(
                in_full.settings.model.variant, in_full.settings.blanks.mode, in_full.given, ("val",)
            )
            candidates.append(Candidate(point, on_validation, in_full.main))
        return SweepStage(self.context, candidates)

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
        return self._evaluate(self.settings.model.variant, self.settings.blanks.mode, self.given)

    @cached_property
    def report(self) -> ReportStage:
        rows = [*paper.TABLE_1, *paper.TABLE_2] if self.goal == "Reproduce" else []
        variants = (*self.settings.evaluate.compare, *([] if self.given else [self.settings.model.variant]))
        rows += [paper.row_for(variant, self.settings.blanks.mode) for variant in variants]
        pairs = [(row, self._evaluate(row.variant, row.mode) if row.variant else None) for row in dict.fromkeys(rows)]
        if self.given:
            row = paper.PaperRow(f"From {self.given.path.name}", self.given.variant, None, self.settings.blanks.mode)
            pairs.append((row, self.main))
        return ReportStage(self.context, pairs, self.main)

    @property
    def publishers(self) -> list[Stage]:
        """The stages whose files go into the run's results."""
        if isinstance(self.target, SweepStage):
            return [self.target]
        return [self.main, self.report] if self.annotated else []

    @property
    def chosen(self) -> EvaluateStage | None:
        """The evaluation of the model that answers for this run. A sweep has none until it is done."""
        if isinstance(self.target, SweepStage):
            return self.target.winner.on_validation if self.target.is_intact() else None
        return self.main if self.annotated else None

    @cached_property
    def whole(self) -> Stage:
        """All that these settings lead to. Runs of single stages share their results folder with it."""
        if self.publishers:
            return self.publishers[-1]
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

    def _blanks(self, settings: Settings, given: GivenModel | None = None) -> BlanksStage:
        members = members_of(settings.model.variant, settings.model.members)
        learns = given.goes_on if given else not all(find_variant(member).is_zero_shot for member in members)
        return self._shared(BlanksStage(self.context, self.sentences, settings.blanks, for_training=learns))

    def _evaluate(
        self, variant: str, mode: str, given: GivenModel | None = None, splits: tuple[str, ...] = ()
    ) -> EvaluateStage:
        only = {"evaluate": {"splits": splits}} if splits else {}
        settings = self.settings.vary(model={"variant": variant}, blanks={"mode": mode}, **only)
        members = members_of(variant, settings.model.members)
        detail = _detail(variant, mode, f"from {given.path.name}" if given else "")
        if given and not given.goes_on:
            model = CopyModelStage(
                self.context,
                settings,
                self._blanks(settings, given),
                *self._video(members, given, tunes=given.is_tuned),
                given,
            )
            return self._shared(EvaluateStage(self.context, settings, [self._shared(model)], detail))
        evaluations, groups = [], seeds_for(members, settings.train)
        for seeds in groups:
            trainings = [
                self._train(settings, member, seed, given) for member, seed in zip(members, seeds, strict=True)
            ]
            own = f"{detail}, seed {seeds[0]}" if len(groups) > 1 else detail
            evaluations.append(self._shared(EvaluateStage(self.context, settings, trainings, own)))
        return self._shared(SeedsStage(self.context, evaluations, detail)) if len(groups) > 1 else evaluations[0]

    def _train(self, settings: Settings, member: str, seed: int, given: GivenModel | None) -> TrainStage:
        tuned_stages = find_variant(member).tuned_stages(settings.model.tuned_stages)
        own = settings.vary(model={"variant": member, "tuned_stages": tuned_stages}, train={"seed": seed})
        numbered = len(settings.train.seeds) > 1 or seed != (*settings.train.seeds, settings.train.seed)[0]
        detail = _detail(member, settings.blanks.mode, f"seed {seed}" if numbered else "")
        features, decode = self._video([member], given, tunes=tuned_stages > 0)
        return self._shared(TrainStage(self.context, own, self._blanks(own), features, detail, decode, given))

    def _video(
        self, members: Sequence[str], given: GivenModel | None, *, tunes: bool
    ) -> tuple[dict[str, FeaturesStage], DecodeStage | None]:
        """The stages behind the views that these variants read, and the frames if those are needed too."""
        variants = [find_variant(member) for member in members]
        streams = {view: stream_with_view(view) for variant in variants for view in variant.views}
        if given:
            given.check_streams(self.settings, [stream.name for stream in streams.values()])
        features = {view: self.features_of(stream) for view, stream in streams.items()}
        return features, self.decode if tunes or any(variant.reads_pictures for variant in variants) else None

    def todo(self, stage: Stage, part: Part | None = None) -> dict[int, str]:
        """The stage's outputs that this run must build, and why. Deleted files are made again only to be read."""
        readers = (
            [other for other in self.stages if stage.id in (each.id for each in other.upstream)]
            if stage.deletable_files
            else []
        )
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
        trainings = [stage for stage in self.stages if isinstance(stage, TrainStage)]
        if (
            self.settings.model.tuned_stages
            and trainings
            and not any(each.settings.model.tuned_stages for each in trainings)
        ):
            notices.append("Not using --model-tuned-stages: only a network that reads video can tune a backbone.")
        if self.settings.sweep.grid and self.goal != SweepStage.name:
            notices.append(f"Not using --sweep-grid: it is for the task Sweep, not {self.goal}.")
        if self.settings.evaluate.by and self.goal in (EvaluateStage.name, SweepStage.name):
            notices.append(f"Not using --evaluate-by: it is for the report, which {self.goal} does not write.")
        return list(dict.fromkeys(notices))

    def prepare(self) -> None:
        """Fetch and try all weights that the missing work needs."""
        for stage in self.stages:
            if not (stage.is_intact() if stage.sharded else stage.complete()):
                stage.prepare()

    def all_clips(self) -> list[Clip]:
        """Every clip of the data set, or none while the manifest is not built."""
        tables = (stage for stage in self.stages if isinstance(stage, ClipsStage | ArraysStage) and stage.complete())
        return list({clip.clip_id: clip for table in reversed(list(tables)) for clip in table.clips}.values())

    def failures(self) -> list[Failure]:
        """The clips that are known to have no features, less those that this run will try again."""
        return sorted({failure.clip_id: failure for stage in self.stages for failure in stage.failures()}.values())


def _detail(variant: str, mode: str, *more: str) -> str:
    return ", ".join(filter(None, (variant, "" if mode == "single" else mode, *more)))
