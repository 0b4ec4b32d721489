"""Evaluate: one method, or an ensemble, on the held-out splits."""

from typing import Any

from models.methods.variants import ENSEMBLE, find_variant
from pipeline.caching.outputs import Draft, Output
from pipeline.config.settings import Settings
from pipeline.errors import PipelineError
from pipeline.stages.base import Stage
from pipeline.stages.context import Context
from pipeline.stages.sharded import failures_in
from pipeline.stages.train_model import MODEL_FILE, TrainStage


class EvaluateStage(Stage):
    name = "Evaluate"
    code_roots = (
        __name__,
        "pipeline.stages.scoring",
        "pipeline.caching.atomic_files",
    )  # and all of Train's, by its key
    uses_gpu = True
    published_files = ("metrics.json", "predictions.csv")

    def __init__(self, context: Context, settings: Settings, members: list[TrainStage], detail: str) -> None:
        self.settings, self.members, self.blanks = settings, members, members[0].blanks
        self.features = {view: stage for member in members for view, stage in member.features.items()}
        recipe = {"settings": {"variant": settings.model.variant, "splits": list(settings.evaluate.splits)}}
        decode = dict.fromkeys(member.decode for member in members if member.decode)
        super().__init__(context, [*members, *decode], recipe, detail)

    def ingredients(self) -> dict[str, Any]:
        return self.recipe | {"inputs": {"the model": [member.output.key for member in self.members]}}

    def sources(self, index: int) -> list[Output]:
        return [output for member in self.members for output in (member.output, *member.sources(0))]

    def prepare(self) -> None:
        counts, splits = self.blanks.output.notes.get("counts"), self.settings.evaluate.splits
        for split, other in (("test", "val"), ("val", "test")):
            if counts is not None and split in splits and not counts.get(split):
                raise PipelineError(
                    f"the {split} split has no blanks; add {split} sentences, or pass --evaluate-splits {other}"
                )

    def _control(self) -> str | None:
        """Of an ensemble, that of a member with a language model if it has one: the harder to beat."""
        variants = (find_variant(member.settings.model.variant) for member in self.members)
        watching = [variant for variant in variants if variant.control]
        return max(watching, key=lambda variant: variant.uses_language_model).control if watching else None

    def make(self, draft: Draft) -> None:
        from pipeline.stages.scoring import evaluate_methods

        self.prepare()
        stages = list(dict.fromkeys(self.features.values()))
        outputs = (output for stage in [*stages, *self.upstream] if stage.sharded for output in stage.outputs)
        failed = {failure.clip_id for output in outputs for failure in failures_in(output.record())}
        variant = self.settings.model.variant
        description = {
            "variant": variant,
            "method": "Ensemble" if variant == ENSEMBLE else find_variant(variant).description,
            "control": self._control(),
            "mode": self.settings.blanks.mode,
            "random_weights": any(stage.random_weights for stage in stages),
            "backbones": {stage.section: stage.made_by for stage in stages},
        }
        models = [member.output.folder / MODEL_FILE for member in self.members]
        files = {view: stage.files for view, stage in self.features.items()}
        with self.context.device() as device:
            rows, frames = self.blanks.rows(), max((member.frame_files for member in self.members), key=len)
            evaluate_methods(
                self.context,
                self.label,
                self.settings,
                models,
                rows,
                files,
                failed,
                description,
                device,
                draft.folder,
                frames,
            )
        draft.notes["device"] = device
