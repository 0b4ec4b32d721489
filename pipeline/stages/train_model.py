"""Train: one network."""

from typing import Any

from models import VARIANTS
from pipeline.caching.atomic_files import digest
from pipeline.caching.code_key import code_digest
from pipeline.caching.outputs import CHECKPOINT_PREFIX, Draft
from pipeline.config.settings import Settings
from pipeline.progress import say
from pipeline.stages.base import Stage
from pipeline.stages.build_blanks import Blanks
from pipeline.stages.context import Context
from pipeline.stages.extract_features import Extract

MODEL_FILE = "model.safetensors"


class Train(Stage):
    name = "Train"
    uses_gpu = True

    def __init__(
        self, context: Context, settings: Settings, blanks: Blanks, features: dict[str, Extract], detail: str
    ) -> None:
        """`features` has the stage behind each stream that the variant reads."""
        self.settings, self.blanks, self.features = settings, blanks, features
        variant = VARIANTS[settings.model.variant]
        values = settings.model.model_dump(exclude={"members"}) | settings.train.model_dump()
        values["mode"] = settings.blanks.mode
        self.lm = None
        if variant.uses_language_model:
            from models.pretrained.hub import identify, pin

            self.lm = pin(settings.lm)
            values |= {"language model": identify(self.lm), "rank": self.lm.rank, "someone": self.lm.someone}
        parts = ("models.networks.{}:{}".format(*part.rsplit(".", 1)) for part in variant.parts)
        recipe = {
            "settings": values | {"parts": variant.parts},
            "code": code_digest("pipeline.stages.learning:train_network", *parts),
        }
        super().__init__(context, [blanks, *dict.fromkeys(features.values())], recipe, detail)

    def prepare(self) -> None:
        if self.lm:
            from models.pretrained.hub import fetch

            fetch(self.settings.lm)

    def ingredients(self) -> dict[str, Any]:
        inputs = {"the blanks": self.blanks.output.key}
        for stage in self.features.values():
            inputs[f"the {stage.section} features"] = digest([output.key for output in stage.outputs])
        return self.recipe | {"inputs": inputs}

    def make(self, draft: Draft) -> None:
        from pipeline.stages.learning import train_network

        self.prepare()
        # A checkpoint is only good for the very inputs that it was trained on, and a forced run starts afresh.
        checkpoint = self.output.folder / f"{CHECKPOINT_PREFIX}{digest(self.stamps(0))}.safetensors"
        if self.forced and checkpoint.exists() and checkpoint.stat().st_mtime < self.context.as_of:
            checkpoint.unlink()
        if checkpoint.exists():
            say(f"{self.label}: going on from the last finished epoch")
        files = {stream: stage.files for stream, stage in self.features.items()}
        settings = self.settings.model_copy(update={"lm": self.lm}) if self.lm else self.settings
        with self.context.device() as device:
            target = draft.folder / MODEL_FILE
            history = train_network(
                self.context, self.label, settings, self.blanks.rows(), files, device, checkpoint, target
            )
        draft.notes.update(history=history, device=device)
