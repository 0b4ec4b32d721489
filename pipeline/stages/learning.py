"""The work of Train: blanks and stored features, put in the form that a method learns from."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from extractors.stores.feature_store import FeatureStore
from extractors.stores.views import ViewReader
from manifests.text.blanks import BlankSentence, answer_list
from models.blueprint import Blueprint, PublishedModel
from models.examples import Examples
from models.learning.feature_bank import FeatureBank
from models.methods.base import Epoch, FitInputs
from models.methods.fitting import fit_and_save
from models.methods.variants import find_variant
from models.networks.vocabulary import build_vocabulary
from models.questions import ask
from pipeline.config.settings import Settings
from pipeline.stages.context import Context

FeatureFiles = Mapping[str, Sequence[Path]]
"""The shards behind each view."""


def examples(rows: Sequence[BlankSentence], split: str, mode: str) -> Examples:
    chosen = [(number, row) for number, row in enumerate(rows) if row.split == split]
    questions = [question for number, row in chosen for question in ask(row.pieces(), row.clip_id, number, mode)]
    return Examples(questions, [answer for _, row in chosen for answer in row.answers()])


def open_bank(files: FeatureFiles, clip_ids: Sequence[str], device: str, resident: bool | None = None) -> FeatureBank:
    stores = {paths: FeatureStore(paths) for paths in {tuple(paths) for paths in files.values()}}
    views = {view: ViewReader(stores[tuple(paths)], view) for view, paths in files.items()}
    return FeatureBank(views, clip_ids, device, resident)


def train_method(
    context: Context,
    label: str,
    settings: Settings,
    rows: list[BlankSentence],
    files: FeatureFiles,
    device: str,
    checkpoint: Path,
    target: Path,
    image_text: PublishedModel | None = None,
) -> list[Epoch]:
    training, validation = (examples(rows, split, settings.blanks.mode) for split in ("train", "val"))
    bank = open_bank(files, [row.clip_id for row in rows if row.split != "test"], device)
    uses_lm = find_variant(settings.model.variant).uses_language_model
    sentences = [(rows[question.sentence].clip_id, rows[question.sentence].text) for question in training.questions]
    blueprint = Blueprint(
        model=settings.model,
        words=() if uses_lm else build_vocabulary(training.questions, sentences),
        answers=tuple(answer_list(rows)),
        widths=bank.widths,
        seed=settings.train.seed,
        lm=settings.lm if uses_lm else None,
        image_text=image_text,
    )
    total = settings.train.epochs * len(training.questions)
    with context.progress(label, total, "blanks") as progress:
        inputs = FitInputs(
            training=training,
            validation=validation,
            bank=bank,
            config=settings.train,
            cores=context.cores,
            checkpoint=checkpoint,
            advance=progress.advance,
            skip=progress.skip,
        )
        history = fit_and_save(blueprint, inputs, target)
        progress.skip(progress.remaining)  # a method need not report its progress
    return history
