"""Train: fit one method."""

from pathlib import Path
from typing import Any

from models.blueprint import PublishedModel
from models.methods.variants import find_variant, is_user_code, view_of
from models.pretrained import hub
from pipeline.caching.atomic_files import digest
from pipeline.caching.code_key import CodeKey, module_of
from pipeline.caching.outputs import CHECKPOINT_PREFIX, Draft
from pipeline.config.settings import Settings
from pipeline.errors import PipelineError
from pipeline.progress import say
from pipeline.stages.backbone_key import LOCAL_MODEL
from pipeline.stages.base import Stage
from pipeline.stages.build_blanks import BlanksStage
from pipeline.stages.context import Context
from pipeline.stages.decode_clips import FRAMES_FILE, DecodeStage
from pipeline.stages.extract_features import ExtractStage
from pipeline.stages.sharded import FeaturesStage

MODEL_FILE = "model.safetensors"


class TrainStage(Stage):
    name = "Train"
    code_roots = (
        *("models", "extractors.stores.feature_store", "extractors.stores.views"),
        *("extractors.stores.key_frames", "extractors.stores.frame_store", "extractors.video.images"),
        *(__name__, "pipeline.stages.learning"),
    )
    uses_gpu = True

    def __init__(
        self,
        context: Context,
        settings: Settings,
        blanks: BlanksStage,
        features: dict[str, FeaturesStage],
        detail: str,
        decode: DecodeStage | None = None,
    ) -> None:
        """`features` has the stage behind each view that the variant reads. `decode` is for one that reads pictures."""
        self.settings, self.blanks, self.features, self.decode = settings, blanks, features, decode
        name = settings.model.variant
        variant = find_variant(name)
        values = settings.model.model_dump(exclude={"members"}) | settings.train.model_dump()
        values["mode"] = settings.blanks.mode
        self.lm = None
        if variant.uses_language_model:
            self.lm = hub.pin(settings.lm)
            values |= {"language model": hub.identify(self.lm), "rank": self.lm.rank, "someone": self.lm.someone}
            values["its dropout"] = self.lm.dropout
        self.vlm = hub.pin(settings.vlm) if variant.uses_vision_language_model else None
        if self.vlm:
            values["vision-language model"] = hub.identify(self.vlm)
            values |= self.vlm.model_dump(exclude={"model", "revision"})
        self.image_text = _image_text_model(name, features) if variant.uses_image_text_model else None
        # The tables of variants and streams can be changed from outside, where no file of vfib shows it.
        values["components"] = [each if isinstance(each, str) else each.__qualname__ for each in variant.components]
        views = {view: stage.stream.views[view] for view, stage in features.items()}
        recipe = {"settings": values, "views": digest([views, list(map(view_of, variant.components))])}
        self.user_code = {name: CodeKey(user=[module_of(name)]).digest} if is_user_code(name) else {}
        """For an exported model, to tell later whether the variant's code is still the same."""
        classes = [each.__module__ for each in variant.components if isinstance(each, type)]
        code_key = CodeKey(self.code_roots, user=[module_of(name), *classes] if is_user_code(name) else classes)
        upstream = [blanks, *dict.fromkeys(features.values()), *([decode] if decode else [])]
        super().__init__(context, upstream, recipe, detail, code_key)

    def prepare(self) -> None:
        if self.lm:
            hub.fetch(self.settings.lm)
        if self.image_text:
            from models.pretrained.text_tower import TextTower

            TextTower(self.image_text)
        if self.vlm:
            from models.pretrained.captioner import Captioner

            hub.fetch(self.settings.vlm)
            Captioner(self.vlm)

    @property
    def frame_files(self) -> list[Path]:
        return [output.folder / FRAMES_FILE for output in self.decode.outputs] if self.decode else []

    def ingredients(self) -> dict[str, Any]:
        inputs = {"the blanks": self.blanks.output.key}
        for stage in self.features.values():
            inputs[f"the {stage.section} features"] = digest([output.key for output in stage.outputs])
        if self.decode:
            inputs["the frames"] = digest([output.key for output in self.decode.outputs])
        return self.recipe | {"inputs": inputs}

    def make(self, draft: Draft) -> None:
        from pipeline.stages.learning import train_method

        self.prepare()
        # A checkpoint is only good for the very inputs that it was trained on, and a forced run starts afresh.
        checkpoint = self.output.folder / f"{CHECKPOINT_PREFIX}{digest(self.stamps(0))}.safetensors"
        if self.forced and checkpoint.exists() and checkpoint.stat().st_mtime < self.context.as_of:
            checkpoint.unlink()
        if checkpoint.exists():
            say(f"{self.label}: going on from the last finished epoch")
        files = {view: stage.files for view, stage in self.features.items()}
        pinned = {"lm": self.lm, "vlm": self.vlm}
        settings = self.settings.vary(**{name: {"revision": each.revision} for name, each in pinned.items() if each})
        with self.context.device() as device:
            target = draft.folder / MODEL_FILE
            history = train_method(
                self.context,
                self.label,
                settings,
                self.blanks.rows(),
                files,
                device,
                checkpoint,
                target,
                self.image_text,
                self.frame_files,
            )
        draft.notes.update(history=history, device=device)


def _image_text_model(variant: str, features: dict[str, FeaturesStage]) -> PublishedModel:
    """The model that made the key frames' vectors, whose text tower has the same space."""
    stage = features["frames"]
    made = stage.config.model_dump() if isinstance(stage, ExtractStage) else stage.made_by
    if not made["backbone"].startswith("hf/") or made["backbone"] == LOCAL_MODEL or made["weights"] != "pretrained":
        raise PipelineError(
            f"{variant} needs the features of a pretrained SigLIP or CLIP model, not {made['backbone']} with "
            f"{made['weights']} weights; pass --run-preset grounded, or --spatial-backbone hf/OWNER/NAME"
        )
    return PublishedModel(name=made["backbone"].removeprefix("hf/"), revision=made.get("revision"))
