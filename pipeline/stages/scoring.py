"""The work of Evaluate: scoring methods on the held-out splits, and writing that out."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import safetensors.numpy

from manifests.text.blanks import BlankSentence
from manifests.text.words import BLANK_MARK, fold
from models.methods.base import torch_threads
from models.methods.fitting import seed_everything
from models.metrics.ensemble import fit_ensemble
from models.metrics.evaluation import evaluate
from models.metrics.phrases import exact_match, token_f1
from pipeline.caching.atomic_files import FORMAT, one_cell, write_both, write_json
from pipeline.config.settings import Settings
from pipeline.stages.context import Context
from pipeline.stages.decode_clips import Frames
from pipeline.stages.given_model import GivenModel
from pipeline.stages.learning import FeatureFiles, examples, load_models, open_bank
from pipeline.stages.prediction_table import CSV_COLUMNS, carried_names
from vfib_moves import renamed


@renamed(facts="description")
def evaluate_methods(
    context: Context,
    label: str,
    settings: Settings,
    models: Sequence[Path],
    rows: list[BlankSentence],
    files: FeatureFiles,
    failed: set[str],
    description: dict[str, Any],
    device: str,
    folder: Path,
    frames: Frames | None = None,
    given: GivenModel | None = None,
) -> None:
    """Write metrics.json and predictions.csv and, for the report, the exact rows and the attention of each split.

    A `given` ensemble keeps its own weights and temperature.
    """
    methods = load_models(models, settings)
    seed_everything(settings.train.seed)
    bank = open_bank(files, [row.clip_id for row in rows if row.split != "train"], device, frames=frames)
    chosen = {split: examples(rows, split, settings.blanks.mode) for split in settings.evaluate.splits}
    chosen = {split: held_out for split, held_out in chosen.items() if held_out.questions}
    carried = carried_names(name for row in rows if row.split in chosen for name, _ in row.other_columns)
    frequency = Counter(answer for row in rows if row.split == "train" for answer in row.answers())
    validation = examples([] if given else rows, "val", settings.blanks.mode)
    total = sum(len(held_out.answers) for held_out in chosen.values()) * (2 if bank.shows_video else 1)
    total = (total + (len(validation.answers) if len(methods) > 1 else 0)) * len(methods)
    metrics = dict(description)
    table: list[tuple[Any, ...]] = []
    with (
        torch_threads(max(method.threads(context.cores) for method in methods)),
        context.progress(label, total, "blanks") as progress,
    ):
        weights, temperature = fit_ensemble(methods, validation, bank, progress.advance)
        if given:
            given.check_widths(bank.widths)
            weights, temperature = given.metadata.get("weights") or weights, given.metadata["temperature"]
        for split, held_out in chosen.items():
            metrics[split], columns, attention = evaluate(
                methods, held_out, bank, temperature, progress.advance, weights
            )
            sentences = [rows[question.sentence] for question in held_out.questions]
            columns |= {
                "split": [split] * len(sentences),
                "clip_id": [row.clip_id for row in sentences],
                "number": [question.sentence for question in held_out.questions],
                "sentence": [BLANK_MARK.join(row.pieces()) for row in sentences],
                "blank": [at + 1 for row in rows if row.split == split for at in row.all_pieces()[1]],
                "answer": held_out.answers,
                "frequency": [frequency[answer] for answer in held_out.answers],
                "has_video": [bank.shows_video and row.clip_id not in failed for row in sentences],
            }
            if any(held_out.answers):
                metrics[split] |= _phrase_scores(columns["prediction"], held_out.answers, sentences)
            cells = [dict(row.other_columns) for row in sentences]
            others = {name: [each.get(name, "") for each in cells] for name in carried}
            metrics[split]["clips"] = _clip_counts(sentences, failed)
            write_json(folder / f"{split}.json", {"columns": columns, "other_columns": others})
            (folder / f"{split}.safetensors").write_bytes(safetensors.numpy.save(attention, {"format": str(FORMAT)}))
            flat = columns | {
                name: ["" if value is None else int(value) for value in columns[name]]
                for name in ("correct", "has_video")
            }
            flat["top5"] = [one_cell(words) for words in columns["top5"]]
            table += zip(*(flat[name] for name in CSV_COLUMNS), *others.values(), strict=True)
    write_json(
        folder / "metrics.json",
        metrics
        | {
            "clips": _clip_counts(rows, failed),
            "temperature": temperature,
            "weights": weights,
            "calibrated": all(method.calibrated for method in methods),
        },
        indent=2,
    )
    write_both(folder / "predictions.csv", [*CSV_COLUMNS, *carried.values()], table)


def _phrase_scores(predictions: list[str], answers: list[str], rows: list[BlankSentence]) -> dict[str, float]:
    """Nothing where all are single words with one right answer: accuracy says it all."""
    if not (any(" " in text for text in [*predictions, *answers]) or any(row.accepted for row in rows)):
        return {}
    accepted = [[answer, *map(fold, row.accepted)] for answer, row in zip(answers, rows, strict=True)]
    return {score.__name__: fmean(map(score, predictions, accepted)) for score in (exact_match, token_f1)}


def _clip_counts(rows: Sequence[BlankSentence], failed: set[str]) -> dict[str, int]:
    clip_ids = {row.clip_id for row in rows}
    return {"total": len(clip_ids), "failed": len(clip_ids & failed)}
