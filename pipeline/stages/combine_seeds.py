"""Evaluate, over several seeds: the mean and the spread of one variant's evaluations."""

import json
import shutil
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pipeline.caching.atomic_files import read_json, write_both, write_json
from pipeline.caching.outputs import Draft
from pipeline.context import Context
from pipeline.scoring.prediction_table import SEED_COLUMN
from pipeline.stages.evaluate_model import Control, EvaluateStage
from pipeline.stages.train_model import ModelStage

_AVERAGED = ("accuracy", "top5", "shuffled_accuracy", "exact_match", "token_f1", "calibration_error")


class SeedsStage(EvaluateStage):
    """Its model, and the report's examples, are those of the first seed: picking the best would flatter the method."""

    def __init__(self, context: Context, evaluations: list[EvaluateStage], detail: str, control: Control) -> None:
        first, self.of_seeds, self.control = evaluations[0], evaluations, control
        self.settings, self.members, self.blanks = first.settings, first.members, first.blanks
        self.features, self.given, self.tree, self.controls = first.features, None, first.tree, first.controls
        self.seed, self.point, self.settings_read = first.seed, first.point, first.settings_read
        self.seeds = [evaluation.seed for evaluation in evaluations]
        self._set_up(context, evaluations, first.definition["settings"] | {"seeds": self.seeds}, detail)

    @property
    def all_models(self) -> list[ModelStage]:
        return [model for evaluation in self.of_seeds for model in evaluation.members]

    def ingredients(self) -> dict[str, Any]:
        return self._with_inputs({"the results": [each.output.key for each in self.of_seeds]})

    def make(self, draft: Draft) -> None:
        from pipeline.scoring.paired import control_scores

        folders = [evaluation.output.folder for evaluation in self.of_seeds]
        each = [read_json(folder / "metrics.json") for folder in folders]
        metrics: dict[str, Any] = each[0] | {"seeds": self.seeds}
        for split in (split for split in ("val", "test") if split in metrics):
            metrics[split] = _mean_scores([one[split] for one in each])
            columns = _combine_blanks([folder / f"{split}.json" for folder in folders], draft.folder / f"{split}.json")
            for name in metrics[split].get("controls", ()):
                shares = columns[f"share_correct_{name}"], columns["share_correct"]
                metrics[split]["controls"][name] |= control_scores(columns["clip_id"], *shares)
            shutil.copyfile(folders[0] / f"{split}.safetensors", draft.folder / f"{split}.safetensors")
        write_json(draft.folder / "metrics.json", metrics, indent=2)
        draft.notes["calibration"] = self.of_seeds[0].calibration()
        table = [
            json.loads(line) | {SEED_COLUMN: seed}
            for seed, folder in zip(self.seeds, folders, strict=True)
            for line in (folder / "predictions.jsonl").read_text().splitlines()
        ]
        write_both(draft.folder / "predictions.csv", list(table[0]), [list(row.values()) for row in table])
        self._add_verdicts(draft.folder, self.blanks.rows())


def _mean_scores(scores: list[dict[str, Any]]) -> dict[str, Any]:
    known = [name for name in _AVERAGED if all(each.get(name) is not None for each in scores)]
    means = {name: fmean(each[name] for each in scores) for name in known}
    accuracies = [each["accuracy"] for each in scores]
    spread = {"accuracy_std": stdev(accuracies), "accuracies": accuracies} if "accuracy" in means else {}
    return {name: value for name, value in scores[0].items() if name not in _AVERAGED[3:]} | means | spread


def _combine_blanks(sources: list[Path], target: Path) -> dict[str, list[Any]]:
    """The first seed's rows, each with the share of the seeds that got it right, also under each control."""
    tables = [read_json(path) for path in sources]
    columns = tables[0]["columns"]
    for name in [name for name in columns if name.startswith("correct")]:
        by_blank = zip(*(table["columns"][name] for table in tables), strict=True)
        columns[f"share_{name}"] = [None if None in right else fmean(right) for right in by_blank]
    write_json(target, tables[0])
    return columns
