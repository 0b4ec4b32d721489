"""A run: the stages that a goal needs under given settings."""

from collections.abc import Callable
from functools import cached_property, partial

from extractors.streams import SPATIAL, all_streams
from extractors.video.messages import Failure
from manifests.formats.rows import SPLITS
from manifests.manifest import Clip
from models.methods.variants import VARIANTS
from pipeline.bundles.given_model import GivenModel
from pipeline.caching.module_sources import begin_run
from pipeline.config.grid import grid_points
from pipeline.config.presets import UNTRAINED
from pipeline.config.sections import Part, shards_of
from pipeline.config.settings import Settings
from pipeline.context import Context
from pipeline.errors import PipelineError
from pipeline.report import paper
from pipeline.runs.stage_graph import StageGraph
from pipeline.stages.answer_blanks import AnswerStage
from pipeline.stages.audit_captions import AuditStage, JudgeStage, audit_settings
from pipeline.stages.base import Goal, ManifestPendingError, Stage, all_of, closure, settings_read_by
from pipeline.stages.build_blanks import BlanksStage
from pipeline.stages.catalogue import STAGE_TYPES
from pipeline.stages.choose_settings import Candidate, SweepStage
from pipeline.stages.decode_clips import DecodeStage, Needs
from pipeline.stages.evaluate_model import EvaluateStage
from pipeline.stages.extract_features import ExtractorStage, FeaturesStage, TranscribeStage
from pipeline.stages.manifest_steps import ClipTable, TableStage
from pipeline.stages.sharded import ShardedStage
from pipeline.stages.streaming import stream_shards
from pipeline.stages.train_model import ModelStage, TrainStage
from pipeline.stages.write_report import ReportStage

GOALS = ("RunAll", "Reproduce", *STAGE_TYPES)


class Run(StageGraph):
    """The stages behind one goal. Making a Run only reads: `pipeline.runs.building` does the work."""

    def __init__(self, settings: Settings, goal: str, workers: int = 1) -> None:
        if unknown := [name for name in settings.run.force if name not in STAGE_TYPES]:
            raise PipelineError(f"--run-force ([run] force) is {unknown[0]!r}: choose from {', '.join(STAGE_TYPES)}")
        begin_run()
        is_audit = goal in (JudgeStage.name, AuditStage.name)
        given = None if goal == SweepStage.name or is_audit else GivenModel.named_in(settings)
        if given and goal == "Reproduce":
            raise PipelineError(f"Reproduce trains every variant afresh; leave out {given.flag}")
        adopted = audit_settings(settings) if is_audit else given.adopted_by(settings) if given else settings
        super().__init__(Context(adopted, workers), given)
        self.goal, self.as_asked = goal, settings
        self.sweep: SweepStage | None = None
        self.audit = self._audit() if is_audit else None
        self.target = self._target()
        self.stages = closure(self.target)
        """All that the goal needs, in an order in which they can run."""

    @cached_property
    def decoding_needs(self) -> Needs:
        """A single stage decodes for its whole run. DecodeClips decodes for any run, if its own reads no video."""
        stages = closure(self.target, self.whole)
        models = [stage for stage in stages if isinstance(stage, ModelStage)]
        recipes = [stage.recipe for stage in stages if isinstance(stage, FeaturesStage)]
        is_read = any(each.deletable_files for stage in stages for each in stage.upstream)
        return Needs(
            shots=not is_read or any(recipe.reads_shots for recipe in recipes),
            true_shapes=any(variant.reads_pictures for model in models for variant in model.variants),
            unread=self._unread_in,
        )

    def _unread_in(self, stage: Stage) -> frozenset[str]:
        """The clips that no method learns from or answers by way of this stage."""
        whole = closure(self.whole)
        readers = [each for each in whole if isinstance(each, ModelStage | AnswerStage) and _depends_on(each, stage)]
        models = [each for each in readers if isinstance(each, ModelStage)]
        is_for_them = all(_depends_on(self.whole, each) for each in self.stages if isinstance(each, ShardedStage))
        if self.sweep or not (models and is_for_them):
            return frozenset()
        splits = {split for each in readers if isinstance(each, AnswerStage) for split in each.splits}
        if any(isinstance(each, ModelStage) for each in self.stages):
            models = [model for model in models if model.reads_training_clips]
        else:  # decoding or extraction alone makes all that a later task might read
            splits |= {"test"}
        read = [*map(self.sentences.clips_of, splits), *(model.learnt_clips for model in models)]
        return frozenset().union(*map(self.sentences.clips_of, SPLITS)).difference(*read)

    @cached_property
    def _unread_clips(self) -> frozenset[str]:
        """In any stage."""
        return self._unread_in(self.sentences) if self.annotated else frozenset()

    def _audit(self) -> AuditStage:
        if (preset := self.as_asked.given["run"].get("preset", UNTRAINED)) != UNTRAINED:
            self.notices.append(f"Not using the preset {preset}: an audit has that of `predict --zero-shot`.")
        return AuditStage(self.context, JudgeStage(self.context, self.sentences, self.features_of(SPATIAL)))

    def _target(self) -> Stage:
        if self.audit:
            return self.audit if self.goal == AuditStage.name else self.audit.judge
        targets: dict[str, Callable[[], Stage]] = {
            TableStage.name: lambda: self._last_of(TableStage.name) if self.annotated else self.clips,
            DecodeStage.name: self._all_decoding,
            TranscribeStage.name: lambda: self.speech,
            **{stream.stage_name: partial(self.features_of, stream) for stream in all_streams().values()},
            BlanksStage.name: lambda: self.blanks_for(self.settings),
            TrainStage.name: partial(self._last_of, TrainStage.name),
            AnswerStage.name: partial(self._last_of, AnswerStage.name),
            EvaluateStage.name: lambda: self.main,
            ReportStage.name: lambda: self.report,
            SweepStage.name: self._sweep,
        }
        return targets[self.goal]() if self.goal in targets else Goal(self.context, [self.report])

    def _sweep(self) -> SweepStage:
        candidates = []
        for point in grid_points(self.settings):
            given = GivenModel.named_in(point.settings)
            settings = point.settings.vary(evaluate={"controls": ()})
            context = self.context.for_point(given.adopted_by(settings) if given else settings, point.label)
            graph = StageGraph(context, given, within=self)
            candidates.append(Candidate(point, graph.chosen_evaluation(("val",)), graph.chosen_evaluation()))
        swept = {(section, key) for section, _, key in (name.partition(".") for name in candidates[0].point.values)}
        unread = sorted(swept - settings_read_by(closure(*(each.in_full for each in candidates))))
        names = " and ".join(map(".".join, unread))
        if len(candidates) > 1 and (len(unread) == len(swept) or len({each.in_full.id for each in candidates}) == 1):
            why = f"no stage of these runs reads {names}" if unread else "its values mean the same"
            raise PipelineError(f"every point of --sweep-grid is the same run, since {why}; check --model-variant")
        self.notices += [f"Not using {names} of --sweep-grid: no stage of these runs reads it."] if unread else []
        self.sweep = SweepStage(self.context, candidates)
        return self.sweep

    def _all_decoding(self) -> Stage:
        stages = [each for each in closure(self.whole) if isinstance(each, DecodeStage)]
        return all_of(self.context, stages or [self.decoding()])

    def _last_of(self, name: str) -> Stage:
        """The stages of this name that the variant needs, less those that another of them needs anyway."""
        scored = (stage for each in self.main.of_seeds for stage in each.scored)
        stages = [stage for stage in closure(*scored) if stage.name == name]
        needed = {before.id for stage in stages for before in stage.upstream}
        return all_of(self.context, [stage for stage in stages if stage.id not in needed])

    @cached_property
    def main(self) -> EvaluateStage:
        """The evaluation whose metrics and model are the run's."""
        return self.evaluation("full", "single") if self.goal == "Reproduce" else self.chosen_evaluation()

    @cached_property
    def report(self) -> ReportStage:
        rows = list(map(self._possible, (*paper.TABLE_1, *paper.TABLE_2))) if self.goal == "Reproduce" else []
        variants = (*self.settings.evaluate.compare, *([] if self.given else [self.settings.model.variant]))
        rows += [paper.row_for(variant, self.settings.blanks.mode, self.settings.model.members) for variant in variants]
        pairs = [(row, self.evaluation(row.variant, row.mode) if row.variant else None) for row in dict.fromkeys(rows)]
        if self.given:
            row = paper.PaperRow(f"From {self.given.path.name}", self.given.variant, None, self.settings.blanks.mode)
            pairs.append((row, self.main))
        shown = {each.id for _, each in pairs if each}
        controls = {
            each.control.id: each.control for _, each in pairs if each and isinstance(each.control, EvaluateStage)
        }
        for control in (control for control in controls.values() if control.id not in shown):
            row = paper.row_for(control.settings.model.variant, control.settings.blanks.mode)
            first_of_its_group = next((at for at, (other, _) in enumerate(pairs) if other.group == row.group), 0)
            pairs.insert(first_of_its_group, (row, control))
        return ReportStage(self.context, pairs, self.main)

    def _possible(self, row: paper.PaperRow) -> paper.PaperRow:
        """The row itself or, if it needs fine-tuning that these inputs rule out, the paper's figure alone."""
        variant = VARIANTS.get(row.variant or "")
        if not (row.variant and variant and variant.min_tuned_stages and (why := self.why_not_tunable(row.variant))):
            return row
        self.notices.append(f"Leaving out {row.variant}: {why}.")
        return row._replace(variant=None, quoted_name=variant.description)

    @property
    def publishers(self) -> list[Stage]:
        """The stages whose files go into the run's results."""
        if only := self.sweep or self.audit:
            return [only]
        return [self.main, self.report] if self.annotated else []

    @property
    def chosen(self) -> EvaluateStage | None:
        """The evaluation of the model that answers for this run. A sweep has none until it is done."""
        if self.sweep:
            return self.sweep.winner.on_validation if self.sweep.is_intact() else None
        return self.main if self.annotated and not self.audit else None

    @property
    def evaluations(self) -> list[EvaluateStage]:
        """Every evaluation that these settings define, even if this task stops earlier."""
        if self.sweep:
            return [candidate.on_validation for candidate in self.sweep.candidates]
        return self.report.evaluations if self.annotated and not self.audit else []

    @property
    def all_models(self) -> list[ModelStage]:
        """The models of those evaluations."""
        return list({model.id: model for each in self.evaluations for model in each.all_models}.values())

    @property
    def all_features(self) -> list[FeaturesStage]:
        """The features that these settings define, and those that this task asks for."""
        ids = {stage.id for stage in closure(self.whole, self.target)}
        of_models = (stage for model in self.all_models for stage in model.clips.features.values())
        return list({each.id: each for each in (*of_models, *self._features.values()) if each.id in ids}.values())

    def uses(self, stage: Stage) -> bool:
        """Whether the goal needs it."""
        return any(stage.id == own.id for own in self.stages)

    @cached_property
    def whole(self) -> Stage:
        """The last stage that these settings define. A run of a single stage shares its results folder with it."""
        if self.publishers:
            return self.publishers[-1]
        streams = (each for each in all_streams().values() if each.source is not None)
        asked = (each for each in streams if self.settings.of_stream(each.name).is_asked_for)
        return Goal(self.context, list(map(self.features_of, asked)))

    @property
    def possible_stages(self) -> list[Stage]:
        """All that it, or a later task with the same settings, may build. A sweep builds more for its winner."""
        in_full = [candidate.in_full for candidate in self.sweep.candidates] if self.sweep else []
        return closure(self.whole, self.target, *in_full)

    @property
    def id(self) -> str:
        return self.whole.id[:10]

    def todo(self, stage: Stage, part: Part | None = None) -> dict[int, str]:
        """The stage's outputs that this run must build, and why. Deleted files are made again only to be read."""
        if isinstance(stage, DecodeStage) and (streamed := self.streamed_through(stage)):
            needed = (
                at
                for at in shards_of(part, len(stage.outputs))
                if stage.is_left_behind(at) or any(each.needs_upstream(at) for each in streamed)
            )
            return {index: stage.reason(index) or "its frames are yet to be read and deleted" for index in needed}
        todo, readers = stage.todo(part), self.readers_of(stage)
        by_shard = [reader for reader in readers if isinstance(reader, ShardedStage)]
        if not readers or any(not reader.complete() for reader in readers if reader not in by_shard):
            return todo
        return {index: why for index, why in todo.items() if any(each.needs_upstream(index) for each in by_shard)}

    def readers_of(self, stage: Stage) -> list[Stage]:
        """The stages that read its deletable files."""
        return [each for each in self.stages if stage.deletable_files and stage.id in (up.id for up in each.upstream)]

    def streamed_through(self, stage: Stage) -> list[ExtractorStage]:
        """The stages that are built along with this one, so that its frames need not be kept."""
        if self.settings.decode.keep_frames or not isinstance(stage, DecodeStage) or stage.videos_gone:
            return []
        readers = self.readers_of(stage)
        extractors = [each for each in readers if isinstance(each, ExtractorStage)]
        return extractors if extractors == readers else []

    def complete(self, stage: Stage, part: Part | None = None) -> bool:
        try:
            return not self.todo(stage, part) if stage.deletable_files else stage.complete(part)
        except ManifestPendingError:
            return False

    def build(self, stage: Stage, part: Part | None = None) -> None:
        if isinstance(stage, DecodeStage) and (readers := self.streamed_through(stage)):
            if todo := list(self.todo(stage, part)):
                stream_shards(stage, readers, todo, part)
        elif isinstance(stage, ShardedStage):
            stage.build(part, list(self.todo(stage)))
        else:
            stage.build(part)

    def prepare(self, device: str | None = None) -> None:
        """Fetch and try all weights that the missing work needs."""
        for stage in self.stages:
            if not (stage.is_intact() if isinstance(stage, ShardedStage) else stage.complete()):
                stage.prepare(device)

    def all_clips(self) -> list[Clip]:
        """Every clip that it reads, or none while the manifest is not built."""
        clips = {clip.clip_id: clip for table in reversed(self._clip_tables()) for clip in table.clips}
        return [clip for clip in clips.values() if clip.clip_id not in self._unread_clips]

    def failures(self) -> list[Failure]:
        """Clips that failed and will not be retried."""
        missing = [failure for table in self._clip_tables() for failure in table.missing(table.clips)]
        failed = (failure for stage in self.stages if isinstance(stage, ShardedStage) for failure in stage.failures())
        by_clip = {failure.clip_id: failure for failure in (*missing, *failed)}
        return sorted(failure for failure in by_clip.values() if failure.clip_id not in self._unread_clips)

    def _clip_tables(self) -> list[ClipTable]:
        return [stage for stage in self.stages if isinstance(stage, ClipTable) and stage.complete()]


def _depends_on(stage: Stage, earlier: Stage) -> bool:
    return any(each.id == earlier.id for each in closure(stage))
