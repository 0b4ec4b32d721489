"""Evaluate: one network, or an ensemble, on the held-out splits."""

from typing import Any

from pipeline.caching.code_key import code_digest
from pipeline.caching.outputs import Draft, Output
from pipeline.config.settings import Settings
from pipeline.errors import PipelineError
from pipeline.stages.base import Stage
from pipeline.stages.context import Context
from pipeline.stages.decode_clips import failures_in
from pipeline.stages.train_model import MODEL_FILE, Train


class Evaluate(Stage):
    name = "Evaluate"
    uses_gpu = True

    def __init__(self, context: Context, settings: Settings, members: list[Train], detail: str) -> None:
        self.settings, self.members, self.blanks = settings, members, members[0].blanks
        self.features = {stream: stage for member in members for stream, stage in member.features.items()}
        recipe = {
            "settings": {"variant": settings.model.variant, "splits": list(settings.evaluate.splits)},
            "code": code_digest("pipeline.stages.learning:evaluate_networks"),
        }
        super().__init__(context, members, recipe, detail)

    def ingredients(self) -> dict[str, Any]:
        return self.recipe | {"inputs": {"the model": [member.output.key for member in self.members]}}

    def sources(self, index: int) -> list[Output]:
        return [output for member in self.members for output in (member.output, *member.sources(0))]

    def prepare(self) -> None:
        counts = self.blanks.output.notes.get("counts")
        if counts and "test" in self.settings.evaluate.splits and not counts.get("test"):
            raise PipelineError("the test split has no blanks; add test sentences, or pass --evaluate-splits val")

    def make(self, draft: Draft) -> None:
        from pipeline.stages.learning import evaluate_networks

        self.prepare()
        stages = list(dict.fromkeys(self.features.values()))
        failed = {
            failure.clip_id for stage in stages for output in stage.outputs for failure in failures_in(output.record())
        }
        facts = {
            "variant": self.settings.model.variant,
            "mode": self.settings.blanks.mode,
            "random_weights": any(stage.config.weights == "random" for stage in stages),
            "backbones": {stage.section: stage.recipe["settings"] for stage in stages},
        }
        models = [member.output.folder / MODEL_FILE for member in self.members]
        files = {stream: stage.files for stream, stage in self.features.items()}
        with self.context.device() as device:
            rows = self.blanks.rows()
            evaluate_networks(
                self.context, self.label, self.settings, models, rows, files, failed, facts, device, draft.folder
            )
        draft.notes["device"] = device
