"""The work of Train: blanks and stored features, put in the form that a method learns from."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from extractors.stores.feature_store import FeatureStore
from extractors.stores.key_frames import KeyFrameReader
from extractors.stores.views import ViewReader
from manifests.text.blanks import BlankSentence, answer_list
from models.blueprint import Blueprint, PublishedModel
from models.examples import Examples
from models.learning.feature_bank import FeatureBank
from models.methods.base import Epoch, FitInputs
from models.methods.fitting import fit_and_save
from models.methods.variants import find_variant, is_user_code
from models.networks.vocabulary import build_vocabulary
from models.questions import ask
from pipeline.config.settings import Settings
from pipeline.progress import say
from pipeline.stages.context import Context

FeatureFiles = Mapping[str, Sequence[Path]]
"""The shards behind each view."""


def examples(rows: Sequence[BlankSentence], split: str, mode: str) -> Examples:
    chosen = [(number, row) for number, row in enumerate(rows) if row.split == split]
    questions = [
        question for number, row in chosen for question in ask(row.pieces(), row.clip_id, number, mode, row.context)
    ]
    return Examples(questions, [answer for _, row in chosen for answer in row.answers()])


def open_bank(
    files: FeatureFiles, clip_ids: Sequence[str], device: str, resident: bool | None = None, frames: Sequence[Path] = ()
) -> FeatureBank:
    """`frames` has the shards of decoded frames, for a method that reads pictures."""
    stores = {paths: FeatureStore(paths) for paths in {tuple(paths) for paths in files.values()}}
    views = {view: ViewReader(stores[tuple(paths)], view) for view, paths in files.items()}
    return FeatureBank(views, clip_ids, device, resident, KeyFrameReader(frames).read if frames else None)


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
    frames: Sequence[Path] = (),
) -> list[Epoch]:
    training, validation = (examples(rows, split, settings.blanks.mode) for split in ("train", "val"))
    bank = open_bank(files, [row.clip_id for row in rows if row.split != "test"], device, frames=frames)
    variant = find_variant(settings.model.variant)
    uses_lm = variant.uses_language_model
    if not (uses_lm or is_user_code(settings.model.variant)) and any(row.context for row in rows):
        say(f"{label}: not using the context, which only the variants with a language model read")
    sentences = [(rows[question.sentence].clip_id, rows[question.sentence].text) for question in training.questions]
    blueprint = Blueprint(
        model=settings.model,
        words=() if uses_lm else build_vocabulary(training.questions, sentences),
        answers=tuple(answer_list(rows)),
        widths=bank.widths,
        seed=settings.train.seed,
        lm=settings.lm if uses_lm else None,
        image_text=image_text,
        vlm=settings.vlm if variant.uses_vision_language_model else None,
    )
    # All that a zero-shot method does here is to answer the validation blanks, for its calibration.
    total = len(validation.questions) if variant.is_zero_shot else settings.train.epochs * len(training.questions)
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
