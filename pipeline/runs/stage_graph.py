"""The stages that one set of settings leads to. Each is made when it is first asked for."""

import shlex
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TypeVar

from extractors.streams import Stream, all_streams, has_view, stream_with_view
from extractors.video.sampling import Sampling, SoundSampling
from models.methods.combination import control_of, members_of, parse
from models.methods.variants import find_variant
from models.variant import Variant
from pipeline.bundles.given_model import GivenModel
from pipeline.config.presets import OPTIONAL_STREAMS
from pipeline.config.settings import Settings
from pipeline.context import Context
from pipeline.data.inputs import Inputs
from pipeline.errors import PipelineError
from pipeline.features.resolving import recipe_from_settings
from pipeline.features.speech import SpeechModel
from pipeline.runs.seeds import seeds_for, unused_seeds_notice
from pipeline.stages.base import Stage
from pipeline.stages.build_blanks import BlanksStage
from pipeline.stages.build_manifest import ClipsStage
from pipeline.stages.build_sentences import SentencesStage
from pipeline.stages.clip_inputs import ClipInputs
from pipeline.stages.combine_seeds import SeedsStage
from pipeline.stages.decode_clips import DecodeStage, Needs
from pipeline.stages.evaluate_model import ONE_OF_SEVERAL_SEEDS, Control, EvaluateStage, seed_of
from pipeline.stages.extract_features import ExtractStage, FeaturesStage, TranscribeStage
from pipeline.stages.import_features import ArraysStage, ImportStage
from pipeline.stages.manifest_steps import DemoStage
from pipeline.stages.train_model import CopyModelStage, TrainStage

_Stage = TypeVar("_Stage", bound=Stage)


class StageGraph:
    goal = "Sweep"
    """The task that was asked for, to name in errors."""

    def __init__(self, context: Context, given: GivenModel | None, within: "StageGraph | None" = None) -> None:
        """`within` is the sweep that these settings are a point of, whose stages it shares."""
        self.context, self.settings = context, context.settings
        self.given = given
        """The exported model that is scored, or trained further."""
        if self.settings.train.seeds and "seed" in self.settings.given["train"]:
            raise PipelineError("--train-seeds takes the place of --train-seed ([train] seed); give one of them")
        self._run = within or self
        self._by_id: dict[str, Stage] = within._by_id if within else {}
        self.notices: list[str] = within.notices if within else []
        """For the user, about the settings."""
        self._features: dict[str, FeaturesStage] = {}
        self._demo = DemoStage(context) if self.settings.is_demo else None
        self.inputs: Inputs = self._demo.inputs() if self._demo else Inputs(self.settings.data, context.cachedir)
        if within and within.settings.data == self.settings.data:
            self.inputs = within.inputs  # the videos are listed once
        self.annotated = bool(self._demo or self.inputs.annotations)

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

    def decoding(self, sampling: Sampling | None = None) -> DecodeStage:
        """Sound, and shots other than the paper's, are decoded by stages of their own."""
        return self._shared(DecodeStage(self.context, self.clips, sampling, lambda: self._run.decoding_needs))

    @cached_property
    def decoding_needs(self) -> Needs:
        return Needs()

    def features_of(self, stream: Stream) -> FeaturesStage:
        if stream.name not in self._features:
            self._features[stream.name] = self._make_features(stream)
        return self._features[stream.name]

    def _make_features(self, stream: Stream) -> FeaturesStage:
        recipe = recipe_from_settings(self.settings, stream)
        if recipe.ready_features:
            return ImportStage(self.context, ArraysStage(self.context, self.sentences, recipe))
        return ExtractStage(self.context, recipe, self.decoding(recipe.sampling))

    @cached_property
    def speech(self) -> TranscribeStage:
        if not self.settings.data.transcribe:
            raise PipelineError("Transcribe needs a model; set --data-transcribe, such as to openai/whisper-tiny")
        model = SpeechModel.pinned(self.settings.data.transcribe)
        return TranscribeStage(self.context, model, self.decoding(SoundSampling()))

    def _shared(self, stage: _Stage) -> _Stage:
        """The equal stage that another variant of this run already has, or else this one."""
        known = self._by_id.setdefault(stage.id, stage)
        assert isinstance(known, type(stage))
        return known

    def blanks_for(self, settings: Settings) -> BlanksStage:
        return self._shared(BlanksStage(self.context, self.sentences, settings.blanks))

    def evaluation(
        self,
        variant: str,
        mode: str,
        given: GivenModel | None = None,
        splits: tuple[str, ...] = (),
        *,
        is_control: bool = False,
    ) -> EvaluateStage:
        """With `splits`, it scores only those, to choose among settings, and has no control."""
        only = {"evaluate": {"splits": splits}} if splits else {}
        settings = self.settings.vary(model={"variant": variant}, blanks={"mode": mode}, **only)
        control = None if splits else self._control_of(settings, given)
        members = members_of(variant, settings.model.members)
        detail = _detail(variant, mode, f"from {given.path.name}" if given else "")
        if given and not given.is_start:
            clips = self._clip_inputs(given.bundle.variant_names, given, tunes=given.bundle.is_tuned)
            model = CopyModelStage(self.context, settings, self.blanks_for(settings), clips, given)
            return self._shared(EvaluateStage(self.context, settings, [self._shared(model)], detail, control))
        evaluations, groups = [], seeds_for(members, settings.train)
        self.notices += [] if is_control else unused_seeds_notice(variant, members, settings.train)
        for seeds in groups:
            trainings = [
                self._train(settings, member, seed, given) for member, seed in zip(members, seeds, strict=True)
            ]
            own = (f"{detail}, seed {seed_of(trainings)}", ONE_OF_SEVERAL_SEEDS) if groups[1:] else (detail, control)
            evaluations.append(self._shared(EvaluateStage(self.context, settings, trainings, *own)))
        return (
            self._shared(SeedsStage(self.context, evaluations, detail, control)) if len(groups) > 1 else evaluations[0]
        )

    def _control_of(self, settings: Settings, given: GivenModel | None) -> Control:
        tree = given.bundle.tree if given else parse(settings.model.variant, settings.model.members)
        if not (name := control_of(tree)):
            return None
        own, theirs = ([find_variant(member.name) for member in each.members()] for each in (tree, parse(name)))
        learns = any(variant.learns for variant in own)
        if given and learns:
            return f"{given.path.name} was trained elsewhere, so no control here has had the same training"
        compared = {parse(each, settings.model.members).name: each for each in settings.evaluate.compare}
        how = f"pass --evaluate-compare {shlex.quote(name)}"
        if name not in compared and any(variant.is_remote for variant in theirs):
            return f"its text-only control costs requests; to score that too, {how}"
        if name not in compared and not learns and any(variant.learns for variant in theirs):
            return f"it is not trained, and names no text_only_control; to set it against a trained one, {how}"
        if name not in compared and not settings.evaluate.text_control:
            return "--evaluate-text-control is off"
        return self.evaluation(compared.get(name, name), settings.blanks.mode, is_control=True)

    def _train(self, settings: Settings, member: str, seed: int, given: GivenModel | None) -> TrainStage:
        tuned_stages = find_variant(member).tuned_stages(settings.model.tuned_stages)
        own = settings.vary(model={"variant": member, "tuned_stages": tuned_stages}, train={"seed": seed})
        numbered = len(settings.train.seeds) > 1 or seed != (*settings.train.seeds, settings.train.seed)[0]
        detail = _detail(
            member, settings.blanks.mode, f"seed {seed}" if numbered and find_variant(member).learns else ""
        )
        clips = self._clip_inputs([member], given, tunes=tuned_stages > 0)
        return self._shared(TrainStage(self.context, own, self.blanks_for(own), clips, detail, given))

    def _clip_inputs(self, members: Sequence[str], given: GivenModel | None, *, tunes: bool) -> ClipInputs:
        variants = [find_variant(member) for member in members]
        present: Collection[str] = given.bundle.views if given else () if tunes else self._optional_views(variants)
        views = (view for variant in variants for view in variant.views_among(present))
        hears_speech = self.settings.data.transcribe and any(variant.reads_context for variant in variants)
        return ClipInputs(
            features={view: self.features_of(stream_with_view(view)) for view in views},
            frames=self.decoding() if tunes or any(variant.reads_pictures for variant in variants) else None,
            sound=self.decoding(SoundSampling()) if any(variant.reads_sound for variant in variants) else None,
            speech=self.speech if hears_speech else None,
            tunes=tunes,
        )

    def _optional_views(self, variants: Sequence[Variant]) -> list[str]:
        """Those of a stream that is read anyway, or that the user has asked for."""
        read = {stream_with_view(view).name for variant in variants for view in variant.views}
        named = (name for name in all_streams() if self.settings.given[name].keys() & {"backbone", "features", "store"})
        asked = {
            name
            for name in (*named, *OPTIONAL_STREAMS.get(self.settings.run.preset or "", ()))
            if self.settings.of_stream(name).is_asked_for
        }
        views = (view for variant in variants for view in variant.optional_views if has_view(view))
        return [view for view in views if stream_with_view(view).name in read | asked]

    def chosen_evaluation(self, splits: tuple[str, ...] = ()) -> EvaluateStage:
        """Of the variant that the settings name."""
        return self.evaluation(self.settings.model.variant, self.settings.blanks.mode, self.given, splits)

    def why_not_tunable(self, variant: str) -> str | None:
        """Why the backbones of this variant cannot be fine-tuned, as far as that shows without loading them."""
        for stream in map(stream_with_view, find_variant(variant).views):
            if not (backbone := self.features_of(stream).recipe.backbone):
                return f"the {stream.name} features come ready-made"
            if backbone.hugging_face_name or backbone.is_user_code or backbone.sampling:
                return f"{backbone.backbone} cannot be tuned"
        return None if self.clips.videos_present else "the videos are gone"


def _detail(variant: str, mode: str, *more: str) -> str:
    return ", ".join(filter(None, (variant, "" if mode == "single" else mode, *more)))
