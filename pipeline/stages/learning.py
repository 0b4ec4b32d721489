"""Blanks and feature stores put in the form that `models` takes, and its results written out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.numpy

from extractors.stores.feature_store import FeatureStore, StreamView
from manifests.text.blanks import BlankSentence, answer_list
from models import VARIANTS
from models.learning.devices import threads_for
from models.learning.feature_bank import FeatureBank
from models.learning.scoring import Examples
from models.learning.training import Epoch, train
from models.methods.model_file import load_networks, save_networks
from models.metrics.evaluation import ensemble_temperature, evaluate
from models.networks.components import Blueprint
from models.networks.vocabulary import build_vocabulary
from models.questions import ask
from pipeline.caching.atomic_files import FORMAT, write_csv, write_json
from pipeline.config.settings import Settings
from pipeline.stages.context import Context

BLANK_MARK = "_____"
_CSV_COLUMNS = (
    *("split", "clip_id", "sentence", "blank", "answer"),
    *("prediction", "correct", "probability", "top5", "has_video"),
)

FeatureFiles = Mapping[str, Sequence[Path]]
"""The shards behind each stream."""


def examples(rows: Sequence[BlankSentence], split: str, mode: str) -> Examples:
    chosen = [(number, row) for number, row in enumerate(rows) if row.split == split]
    questions = [question for number, row in chosen for question in ask(row.pieces(), row.clip_id, number, mode)]
    return Examples(questions, [answer for _, row in chosen for answer in row.answers()])


def open_bank(files: FeatureFiles, clip_ids: Sequence[str], device: str, resident: bool | None = None) -> FeatureBank:
    stores = {paths: FeatureStore(paths) for paths in {tuple(paths) for paths in files.values()}}
    views = {stream: StreamView(stores[tuple(paths)], stream) for stream, paths in files.items()}
    return FeatureBank(views, clip_ids, device, resident)


def train_network(
    context: Context,
    label: str,
    settings: Settings,
    rows: list[BlankSentence],
    files: FeatureFiles,
    device: str,
    checkpoint: Path,
    target: Path,
) -> list[Epoch]:
    training, validation = (examples(rows, split, settings.blanks.mode) for split in ("train", "val"))
    bank = open_bank(files, [row.clip_id for row in rows if row.split != "test"], device)
    uses_lm = VARIANTS[settings.model.variant].uses_language_model
    blueprint = Blueprint(
        model=settings.model,
        words=() if uses_lm else build_vocabulary(training.questions),
        answers=tuple(answer_list(rows)),
        widths=bank.widths,
        seed=settings.train.seed,
        lm=settings.lm if uses_lm else None,
    )
    with context.progress(label, settings.train.epochs * len(training.questions), "blanks") as progress:
        network, history = train(
            blueprint,
            settings.train,
            training,
            validation,
            bank,
            cores=context.cores,
            checkpoint=checkpoint,
            advance=progress.advance,
            skip=progress.skip,
        )
    save_networks(target, [network])
    return history


def evaluate_networks(
    context: Context,
    label: str,
    settings: Settings,
    models: Sequence[Path],
    rows: list[BlankSentence],
    files: FeatureFiles,
    failed: set[str],
    facts: dict[str, Any],
    device: str,
    folder: Path,
) -> None:
    """Write metrics.json and predictions.csv and, for the report, the exact rows and the attention of each split."""
    networks = [network.to(device) for path in models for network in load_networks(path, settings.lm.model)[0]]
    bank = open_bank(files, [row.clip_id for row in rows if row.split != "train"], device)
    chosen = {split: examples(rows, split, settings.blanks.mode) for split in settings.evaluate.splits}
    frequency = Counter(answer for row in rows if row.split == "train" for answer in row.answers())
    total = sum(len(held_out.answers) for held_out in chosen.values()) * len(networks) * (2 if files else 1)
    metrics = dict(facts)
    table: list[tuple[Any, ...]] = []
    with threads_for(networks, context.cores), context.progress(label, total, "blanks") as progress:
        temperature = ensemble_temperature(networks, examples(rows, "val", settings.blanks.mode), bank)
        for split, held_out in chosen.items():
            metrics[split], columns, attention = evaluate(networks, held_out, bank, temperature, progress.advance)
            sentences = [rows[question.sentence] for question in held_out.questions]
            columns |= {
                "split": [split] * len(sentences),
                "clip_id": [row.clip_id for row in sentences],
                "number": [question.sentence for question in held_out.questions],
                "sentence": [BLANK_MARK.join(row.pieces()) for row in sentences],
                "blank": [at + 1 for row in rows if row.split == split for at in range(len(row.spans))],
                "answer": held_out.answers,
                "frequency": [frequency[answer] for answer in held_out.answers],
                "has_video": [bool(files) and row.clip_id not in failed for row in sentences],
            }
            metrics[split]["clips"] = _clip_counts(sentences, failed)
            write_json(folder / f"{split}.json", {"columns": columns})
            (folder / f"{split}.safetensors").write_bytes(safetensors.numpy.save(attention, {"format": str(FORMAT)}))
            flat = columns | {name: [int(value) for value in columns[name]] for name in ("correct", "has_video")}
            flat["top5"] = [" ".join(words) for words in columns["top5"]]
            table += zip(*(flat[name] for name in _CSV_COLUMNS), strict=True)
    write_json(
        folder / "metrics.json", metrics | {"clips": _clip_counts(rows, failed), "temperature": temperature}, indent=2
    )
    write_csv(folder / "predictions.csv", _CSV_COLUMNS, table)


def _clip_counts(rows: Sequence[BlankSentence], failed: set[str]) -> dict[str, int]:
    clip_ids = {row.clip_id for row in rows}
    return {"total": len(clip_ids), "failed": len(clip_ids & failed)}
