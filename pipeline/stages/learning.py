"""The work of Train: blanks and stored features, put in the form that a method learns from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import torch

from extractors.config import BackboneConfig
from extractors.stores.feature_store import FeatureStore
from extractors.stores.picture_reader import PictureReader
from extractors.stores.views import ViewReader
from extractors.streams import stream_with_view
from manifests.text.blanks import BlankSentence, answer_list
from models.blueprint import Blueprint, PublishedModel
from models.chunks import sample
from models.examples import Examples
from models.learning.feature_bank import FeatureBank
from models.methods.base import Epoch, FitInputs, Method
from models.methods.fitting import fit_and_save
from models.methods.model_file import load_methods
from models.methods.variants import find_variant, is_user_code
from models.networks.vocabulary import build_vocabulary
from models.questions import ask
from pipeline.config.settings import Settings
from pipeline.progress import say
from pipeline.stages.context import Context
from pipeline.stages.decode_clips import Frames
from pipeline.stages.given_model import GivenModel
from pipeline.stages.watching import watching

FeatureFiles = Mapping[str, Sequence[Path]]
"""The shards behind each view."""


def examples(rows: Sequence[BlankSentence], split: str, mode: str) -> Examples:
    chosen = [(number, row) for number, row in enumerate(rows) if row.split == split]
    questions = []
    for number, row in chosen:
        pieces, asked = row.all_pieces()
        each = ask(pieces, row.clip_id, number, mode, row.context)
        questions += [each[blank] for blank in asked]
    return Examples(questions, [answer for _, row in chosen for answer in row.answers()])


def open_bank(
    files: FeatureFiles,
    clip_ids: Sequence[str],
    device: str,
    resident: bool | None = None,
    frames: Frames | None = None,
) -> FeatureBank:
    stores = {paths: FeatureStore(paths) for paths in {tuple(paths) for paths in files.values()}}
    views = {view: ViewReader(stores[tuple(paths)], view) for view, paths in files.items()}
    if frames is None:
        return FeatureBank(views, clip_ids, device, resident)
    pictures = PictureReader(frames.files)
    tunable = partial(_tunable_backbones, frames.backbones, pictures) if frames.backbones else None
    return FeatureBank(views, clip_ids, device, resident, pictures.key_frames, tunable)


def _tunable_backbones(
    configs: Mapping[str, BackboneConfig],
    pictures: PictureReader,
    stages: int,
    num_steps: Mapping[str, int],
    device: torch.device,
) -> torch.nn.ModuleDict:
    from extractors.backbones.tuning import TunedStream

    by_stream: dict[str, dict[str, int]] = defaultdict(dict)
    for view, count in num_steps.items():
        by_stream[stream_with_view(view).name][view] = count
    return torch.nn.ModuleDict(
        {name: TunedStream(configs[name], stages, own, pictures, device) for name, own in by_stream.items()}
    )


def load_models(paths: Sequence[Path], settings: Settings) -> list[Method]:
    """The methods in these files, with the published models and the user's code that the settings name."""
    moved = {"language_model": settings.lm.model, "vision_language_model": settings.vlm.model}
    trusted = (settings.model.variant, *settings.model.members)
    return [method for path in paths for method in load_methods(path, trusted=trusted, **moved)[0]]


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
    frames: Frames | None = None,
    given: GivenModel | None = None,
) -> list[Epoch]:
    training, validation = (examples(rows, split, settings.blanks.mode) for split in ("train", "val"))
    bank = open_bank(files, [row.clip_id for row in rows if row.split != "test"], device, frames=frames)
    variant = find_variant(settings.model.variant)
    uses_lm = variant.uses_language_model
    if not (uses_lm or is_user_code(settings.model.variant)) and any(row.context for row in rows):
        say(f"{label}: not using the context, which only the variants with a language model read")
    sentences = [(rows[question.sentence].clip_id, rows[question.sentence].text) for question in training.questions]
    words, answers = () if uses_lm else build_vocabulary(training.questions, sentences), tuple(answer_list(rows))
    start = None
    if given:
        given.check_widths(bank.widths)
        (earlier,) = load_models([given.path], settings)
        start = earlier.state()
        words = tuple(dict.fromkeys([*earlier.blueprint.words, *words]))
        answers = tuple(dict.fromkeys([*earlier.blueprint.answers, *answers]))
        new = len(words) - len(earlier.blueprint.words), len(answers) - len(earlier.blueprint.answers)
        say(f"{label}: going on from {given.path.name}, with {new[0]:,} new words and {new[1]:,} new answers")
    blueprint = Blueprint(
        model=settings.model,
        words=words,
        answers=answers,
        widths=bank.widths,
        seed=settings.train.seed,
        lm=settings.lm if uses_lm else None,
        image_text=image_text,
        vlm=settings.vlm if variant.uses_vision_language_model else None,
    )
    # All that a zero-shot method does here is to answer some validation blanks, for its calibration.
    total = settings.train.epochs * len(training.questions)
    if variant.is_zero_shot:
        total = len(sample(validation, len(answers), small=True).questions)
    with (
        context.progress(label, total, "blanks") as progress,
        watching(label, settings.train.epochs, settings.run.workdir, checkpoint.parent.name) as show_epoch,
    ):
        inputs = FitInputs(
            training=training,
            validation=validation,
            bank=bank,
            config=settings.train,
            cores=context.cores,
            checkpoint=checkpoint,
            advance=progress.advance,
            skip=progress.skip,
            show_epoch=show_epoch,
            start=start,
        )
        history = fit_and_save(blueprint, inputs, target)
        progress.skip(progress.remaining)  # a method need not report its progress
    return history
