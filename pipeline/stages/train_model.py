"""Train: fit one method, or take a model from a file."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from extractors.controls import changed_speech
from extractors.streams import stream_of
from manifests.text.blanks import BlankSentence, require_splits
from models.blueprint import Blueprint
from models.errors import DivergedError
from models.method_settings import PublishedModelConfig, VisionLanguageConfig
from models.methods.combination import Member, Tree
from models.methods.variants import find_variant, is_user_code, require_scoring_any_text
from models.model_header import read_members
from models.pretrained import hub
from models.variant import SIZES, view_of
from pipeline.bundles.blueprints import empty_blueprint, groups_of, key_values, notices_of, settings_read_by
from pipeline.bundles.bundle import DECODE_SETTINGS, Bundle
from pipeline.bundles.given_model import GivenModel
from pipeline.caching.atomic_files import digest
from pipeline.caching.code_key import CodeKey, is_vfibs, module_of
from pipeline.caching.outputs import CHECKPOINT_PREFIX, Draft
from pipeline.config.settings import Settings, names_of
from pipeline.context import Context
from pipeline.features.speech import with_speech
from pipeline.progress import say
from pipeline.stages.base import Resources, Stage, stamps_if_whole
from pipeline.stages.build_blanks import BlanksStage
from pipeline.stages.clip_inputs import ClipInputs

MODEL_FILE = "model.safetensors"
_DECODED_CODE = (
    *("extractors.stores.clip_pictures", "extractors.stores.frame_store"),
    *("extractors.controls", "extractors.video.images"),
)
_TUNING_CODE = ("extractors.backbones", "extractors.streams")


class ModelStage(Stage):
    """Stores a model, and knows the data that it is for."""

    name = "Train"
    code_roots = (
        *(
            __name__,
            "pipeline.stages.clip_inputs",
            "pipeline.training.fitting",
            "pipeline.bundles",
            "pipeline.data.questions",
        ),
        *("manifests.question_ids", "pipeline.features.banks", "pipeline.features.recipe"),
        *("extractors.stores.feature_store", "extractors.stores.views"),
    )
    _clip_limit: int | None = None

    def __init__(
        self,
        context: Context,
        settings: Settings,
        blanks: BlanksStage,
        clips: ClipInputs,
        given: GivenModel | None,
        blueprints: Sequence[Blueprint],
        definition: dict[str, Any],
        detail: str,
    ) -> None:
        """`blueprints` are those of its members."""
        names, self._blueprints = [blueprint.model.variant for blueprint in blueprints], blueprints
        self.settings, self.blanks, self.clips, self.given, self.point = settings, blanks, clips, given, context.point
        self._names, self.variants = names, list(map(find_variant, names))
        self._tuned_backbones = clips.tuned_backbones
        if given:
            given.check_features(clips.recipes.values())
            definition = definition | {"settings": definition["settings"] | {"the model file": given.digest}}
        own = {name: module_of(name) for name in names if is_user_code(name)}
        self._user_code = {name: CodeKey(user=[module]).digest for name, module in own.items()}
        modules = [module for variant in self.variants for module in variant.modules]
        roots = [
            *self.code_roots,
            *(["pipeline.features.speech"] if clips.speech else []),
            *(_DECODED_CODE if clips.frames or clips.sound else ()),
            *(_TUNING_CODE if clips.tunes else ()),
            *filter(is_vfibs, modules),
        ]
        users = [*own.values(), *(module for module in modules if not is_vfibs(module))]
        code_key = CodeKey(roots, user=users, with_model_code=True)
        super().__init__(context, [blanks, *clips.stages], definition, detail, code_key)

    @property
    def tree(self) -> Tree:
        """How the members in its file are combined."""
        return Member(name=self.settings.model.variant)

    def check_data(self) -> None:
        if self.blanks.output.notes.get("questions"):
            require_scoring_any_text(self._names)

    @property
    def reads_training_clips(self) -> bool:
        """A user's `fit` may, even if it learns nothing."""
        members = zip(self._names, self.variants, strict=True)
        return bool(self.clips.stages) and any(variant.learns or is_user_code(name) for name, variant in members)

    @property
    def learnt_clips(self) -> frozenset[str]:
        """The training and validation clips that it would read."""
        learnt = self.blanks.manifest.learnt_clips
        return learnt & self.blanks.manifest.clips_kept(self._clip_limit) if self._clip_limit else learnt

    @property
    def reads_several_frames(self) -> bool:
        """Whether it reads stored frames itself, and may get more than one of a clip."""
        readers = (
            (each, own) for each, own in zip(self.variants, self._blueprints, strict=True) if each.reads_pictures
        )
        return any(variant.method_class.frames_read(blueprint) != 1 for variant, blueprint in readers)

    @property
    def served_by(self) -> list[dict[str, Any]]:
        """The settings of its members that ask a server."""
        members = zip(self.variants, self._blueprints, strict=True)
        return [{"variant": own.model.variant} | key_values(own) for variant, own in members if variant.is_remote]

    def bundle(self) -> Bundle:
        """Its model, once it is built, as calibrated as its file is."""
        return Bundle(
            label=str(self.given.path) if self.given else self.label,
            members=read_members(self.output.folder / MODEL_FILE),
            tree=self.tree,
            mode=self.settings.blanks.mode,
            recipes={stage.recipe.stream.name: stage.stored_recipe for stage in self.clips.features.values()},
            decode=self.settings.decode.model_dump(include=DECODE_SETTINGS, exclude_none=True),
            speech=self.clips.speech.model if self.clips.speech else None,
            user_code=self._user_code,
        )

    @property
    def diverged_in(self) -> int | None:
        """The epoch in which its training diverged, if it did. Only a sweep stores such a model, as it was before."""
        return next((int(epoch["diverged"]) for epoch in self.output.notes["history"] if epoch.get("diverged")), None)

    def rows(self, control: str | None = None) -> list[BlankSentence]:
        """Those of its blanks, with any transcribed speech in their context, as it is under the control."""
        if not self.clips.speech:
            return self.blanks.rows()
        speech = {clip_id: changed_speech(control, text) for clip_id, text in self.clips.speech.speech().items()}
        return [
            replace(row, context=with_speech(row.context, speech.get(row.clip_id, ""))) for row in self.blanks.rows()
        ]


class CopyModelStage(ModelStage):
    """With --model-file, this copies the file in place of a training."""

    given: GivenModel

    def __init__(
        self, context: Context, settings: Settings, blanks: BlanksStage, clips: ClipInputs, given: GivenModel
    ) -> None:
        # The file brings its own settings. Those that must agree with it are read, and so are the places of its models.
        self.settings_read = names_of("model", "file", "variant", "members", "tuned_stages", *SIZES)
        self.settings_read |= given.bundle.settings_read
        definition, detail = {"settings": {"variant": given.variant}}, f"from {given.path.name}"
        super().__init__(
            context,
            settings,
            blanks,
            clips,
            given,
            [each.blueprint for each in given.bundle.members],
            definition,
            detail,
        )

    @property
    def tree(self) -> Tree:
        return self.given.bundle.tree

    def check(self) -> list[str]:
        return [*super().check(), *(line for each in self.given.bundle.members for line in notices_of(each.blueprint))]

    def prepare(self, device: str | None = None) -> None:
        for method in self.given.bundle.with_models_at(self.settings).load().methods:
            method.check(method.blueprint)

    def make(self, draft: Draft) -> None:
        shutil.copyfile(self.given.path, draft.folder / MODEL_FILE)
        self.given.check_unchanged()
        draft.notes["history"] = []


class TrainStage(ModelStage):
    """Its key has only the training and validation rows, so a change to the test split retrains nothing."""

    def __init__(
        self,
        context: Context,
        settings: Settings,
        blanks: BlanksStage,
        clips: ClipInputs,
        detail: str,
        given: GivenModel | None = None,
    ) -> None:
        """`given` is a model to start from."""
        self._variant = variant = find_variant(settings.model.variant)
        self.resources = Resources(
            gpu=not variant.is_remote,
            several_gpus=variant.can_use_several_gpus and variant.learns,
            processes=variant.can_use_several_processes,
        )
        self.settings_read = settings_read_by(settings) | (
            {("run", "processes")} if self.resources.processes else set()
        )
        self.blueprint = empty_blueprint(settings, clips.recipes)
        values = settings.model.model_dump(exclude={"members", "file"})
        values |= settings.train.model_dump(exclude={"seeds", "from"}) if variant.learns else {}
        values |= {"mode": settings.blanks.mode} | key_values(self.blueprint)
        # The tables of variants and streams can be changed from outside, where no file of vfib shows it.
        values["components"] = [
            each if isinstance(each, str) else each.__qualname__
            for each in (*variant.components, *variant.optional_visual)
        ]
        self._clip_limit = settings.vlm.training_clips if VisionLanguageConfig in variant.settings else None
        values |= {"vlm.training_clips": self._clip_limit} if self._clip_limit else {}
        views = {view: stage.recipe.stream.views[view] for view, stage in clips.features.items()}
        definition = {"settings": values, "views": digest([views, list(map(view_of, variant.components))])}
        super().__init__(context, settings, blanks, clips, given, [self.blueprint], definition, detail)

    def check(self) -> list[str]:
        if not self.point and self.is_intact() and (epoch := self.diverged_in):
            raise DivergedError(epoch)
        return [*super().check(), *notices_of(self.blueprint)]

    def check_data(self) -> None:
        super().check_data()
        if self._variant.learns and "counts" in self.blanks.output.notes:
            require_splits(("train", "val"), self.blanks.output.notes["counts"])

    def prepare(self, device: str | None = None) -> None:
        if device:
            self._check_device(device)
        self._fetch_published_models()
        if self._variant.method:
            self._variant.method_class.check(self.blueprint)
        for config in self._tuned_backbones.values():
            from extractors.backbones import load_backbone

            steps = {view.steps for name, view in stream_of(config).views.items() if name in self.clips.features}
            load_backbone(config).split(
                self.settings.model.tuned_stages, grid="regions" in steps, vector=steps != {"regions"}
            )

    def _check_device(self, device: str) -> None:
        import torch

        from pipeline.training.processes import check_gpus

        if self.resources.processes:
            check_gpus(self.settings)
        if self._variant.method:
            with self.context.guarding():
                self._variant.method_class.check_device(self.blueprint, torch.device(device))

    def _fetch_published_models(self) -> None:
        for group in groups_of(self.settings):
            if isinstance(group, PublishedModelConfig):
                hub.fetch(group)

    def ingredients(self) -> dict[str, Any]:
        sentences, clips = self.blanks.manifest, self.clips
        named = {f"the {stage.recipe.stream.name} features": stage for stage in clips.features.values()}
        stages = {**named, "the frames": clips.frames, "the sound": clips.sound, "the speech": clips.speech}
        inputs = {"the blanks": digest([self.blanks.definition, sentences.notes()["learnt_from"]])}
        inputs |= {name: stage.key_of(sentences.learnt_clips) for name, stage in stages.items() if stage}
        return self.definition | {"inputs": inputs}

    def _failed_clips(self) -> list[str]:
        failed = {clip_id for stage in self.clips.features.values() for clip_id in stage.failed_ids()}
        return sorted(failed & self.blanks.manifest.learnt_clips)

    def staleness(self, index: int) -> str | None:
        if stale := super().staleness(index):
            return stale
        # A shard that is redone for a test clip tries its other clips again too.
        known = all(output.record() for stage in self.clips.features.values() for output in stage.outputs)
        return "other clips have failed" if known and self.output.notes["failed"] != self._failed_clips() else None

    def make(self, draft: Draft) -> None:
        from pipeline.training.fitting import Training, train_and_save
        from pipeline.training.processes import num_nodes, train_in_processes

        self._fetch_published_models()
        job = Training(
            label=self.label,
            settings=self.settings,
            blueprint=self.blueprint,
            rows=self.rows(),
            clips=self.learnt_clips if self._clip_limit else None,
            media=self.clips.media(),
            start=self.given.bundle.with_models_at(self.settings) if self.given else None,
            checkpoint=self._checkpoint(),
            may_diverge=bool(self.point),
        )
        if self.resources.processes and self.settings.run.processes * num_nodes(self.settings) > 1:
            draft.notes.update(train_in_processes(self.context, job, draft.folder / MODEL_FILE))
        else:
            with self.context.device_for(self.resources.gpu) as device, self.context.guarding() as guard:
                history = train_and_save(self.context, job, device, draft.folder / MODEL_FILE)
            draft.notes.update(history=history, device=device, fast_paths=guard.notes())
        if self.given:
            self.given.check_unchanged()
        draft.notes["failed"] = self._failed_clips()

    def _checkpoint(self) -> Path:
        """A checkpoint is only good for the very inputs that it was trained on, and a forced run starts afresh."""
        path = self.output.folder / f"{CHECKPOINT_PREFIX}{digest(stamps_if_whole(self.sources(0)))}.safetensors"
        if self.forced and path.exists() and path.stat().st_mtime < self.context.as_of:
            path.unlink()
        if path.exists():
            say(f"{self.label}: resuming from its checkpoint")
        return path
