"""Released functions that vfib no longer calls itself, written on top of their successors."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.blueprint import Blueprint
from models.chunks import chunks, sample
from models.conditions import shuffle_videos
from models.config import TrainConfig
from models.errors import ModelError
from models.examples import Examples
from models.learning.devices import mixed_precision, torch_threads, useful_threads
from models.learning.feature_bank import FeatureBank
from models.learning.fit_inputs import Advance, Epoch, FitInputs
from models.learning.training import train_in_place
from models.methods.base import Method, ask_method
from models.methods.combination import Combination, tree_in
from models.methods.fitting import fit_method
from models.methods.model_file import join_models, load_methods, save_methods
from models.methods.network_method import NetworkMethod, as_method
from models.methods.rankings import TOP, Rankings, average
from models.methods.variants import find_variant
from models.metrics.ensemble import MemberAnswers, calibrate
from models.metrics.evaluation import score
from models.networks.network import Network, Scores
from models.pretrained.captioner import CAPTION_TREES
from models.pretrained.viewing import Viewing
from models.questions import Question
from vfib_fast_paths.bfloat16 import has_bfloat16
from vfib_fast_paths.guard import Guard
from vfib_moves.patches import renamed


def save_networks(path: Path, networks: Sequence[Network], **facts: Any) -> None:
    save_methods(path, list(map(as_method, networks)), **facts)


def load_networks(path: Path, language_model: str | None = None) -> tuple[list[Network], dict[str, Any]]:
    methods, metadata = load_methods(path, language_model)
    networks = [method.network for method in methods if isinstance(method, NetworkMethod)]
    if len(networks) < len(methods):
        raise ModelError(f"{path} holds a method that is not a network; load it with load_methods")
    return networks, metadata


def predict_together(
    networks: Sequence[Network], questions: Sequence[Question], bank: FeatureBank, advance: Advance = lambda count: None
) -> Scores:
    rankings = answer_together(list(map(as_method, networks)), questions, bank, advance)
    return Scores(rankings.scores_BK, rankings.attention)


def top_answers(scores_BV: Tensor, temperature: float, top: int = TOP) -> tuple[Tensor, Tensor]:
    best_BK = scores_BV.argsort(dim=1, descending=True, stable=True)[:, :top]
    return (scores_BV / temperature).softmax(1).gather(1, best_BK), best_BK


def threads_for(networks: Sequence[Network], cores: int) -> AbstractContextManager[None]:
    return torch_threads(max(useful_threads(network, cores) for network in networks))


def scores_in_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and has_bfloat16(device)


def autocast(device: torch.device) -> torch.autocast:
    return mixed_precision(device, enabled=scores_in_bfloat16(device))


def trees_work(self: Viewing) -> bool:
    return Guard(quiet=True).trusts(CAPTION_TREES, self.error_of_trees)


def train(
    blueprint: Blueprint,
    config: TrainConfig,
    training: Examples,
    validation: Examples,
    bank: FeatureBank,
    *,
    cores: int = 1,
    checkpoint: Path | None = None,
    advance: Advance = lambda count: None,
    skip: Advance = lambda count: None,
    graphs: bool | None = None,
) -> tuple[Network, list[Epoch]]:
    """The best network, calibrated, and a line for each epoch. Resumes from `checkpoint` if that file is there.

    `advance` is told of the blanks trained on, and `skip` of those that an earlier run has done.
    """
    torch.manual_seed(config.seed)
    network = Network(blueprint)
    inputs = FitInputs(
        training=training,
        validation=validation,
        bank=bank,
        config=config,
        cores=cores,
        checkpoint=checkpoint,
        advance=advance,
        skip=skip,
    )
    return network, train_in_place(network, inputs, graphs)


def answer_together(
    methods: Sequence[Method],
    questions: Sequence[Question],
    bank: FeatureBank,
    advance: Advance = lambda count: None,
    choices: Sequence[str] = (),
    weights: Sequence[float] | None = None,
) -> Rankings:
    """The calibrated answers of one method, or the mean of several with these `weights`."""
    return average([ask_method(each, questions, bank, advance=advance, choices=choices) for each in methods], weights)


def fit_and_save(blueprint: Blueprint, inputs: FitInputs, path: Path) -> list[Epoch]:
    """`fit_method`, and then the calibration that Evaluate now does."""
    history = fit_method(blueprint, inputs, path)
    calibrate_file(path, blueprint.model.variant, inputs.validation, inputs.bank)
    return history


def calibrate_file(path: Path, variant: str, validation: Examples, bank: FeatureBank) -> None:
    if validation.questions and not find_variant(variant).calibrates_itself:
        (method,), _ = load_methods(path, trusted=[variant])
        if not method.calibrated:
            some = sample(validation, len(method.blueprint.answers), small=not method.learns)
            temperature = ask_method(method, some.questions, bank).best_temperature(some.answers)
            join_models([path], path, member_temperatures=[temperature])


class EnsembleFit(NamedTuple):
    weights: list[float]
    temperature: float


def fit_ensemble(
    methods: Sequence[Method], validation: Examples, bank: FeatureBank, advance: Advance = lambda count: None
) -> EnsembleFit:
    if len(methods) == 1 or not validation.questions:
        return EnsembleFit([1 / len(methods)] * len(methods), 1.0)
    some = sample(validation, sum(len(method.blueprint.answers) for method in methods))
    members = (MemberAnswers(ask_method(method, some.questions, bank, advance=advance), True) for method in methods)
    mean = tree_in({}, [method.blueprint.model.variant for method in methods])
    fitted, _ = calibrate(mean, dict(enumerate(members)), some.answers)
    assert isinstance(fitted, Combination)
    return EnsembleFit(list(fitted.weights or ()), fitted.temperature)


@renamed(networks="methods")
def ensemble_temperature(methods: Sequence[Method | Network], validation: Examples, bank: FeatureBank) -> float:
    return fit_ensemble(list(map(as_method, methods)), validation, bank).temperature


@renamed(networks="methods")
def evaluate(
    methods: Sequence[Method | Network],
    examples: Examples,
    bank: FeatureBank,
    temperature: float = 1.0,
    advance: Advance = lambda count: None,
    weights: Sequence[float] | None = None,
) -> tuple[dict[str, Any], dict[str, list[Any]], dict[str, np.ndarray]]:
    """Metrics, columns with a row per blank, and attention (blanks, T) by view."""
    members, count = list(map(as_method, methods)), len(examples.answers)
    can_shuffle = any(examples.answers) and bank.shows_video and len({each.clip_id for each in examples.questions}) > 1
    asked = [*examples.questions, *(shuffle_videos(examples.questions) if can_shuffle else ())]
    best: list[dict[str, float]] = [{}] * len(asked)
    attention: dict[str, np.ndarray] = {}
    for rows in chunks(asked, sum(len(member.blueprint.answers) for member in members)):
        rankings = answer_together(members, [asked[row] for row in rows], bank, advance, weights=weights)
        for row, found in zip(rows, rankings.at_temperature(temperature).top(), strict=True):
            best[row] = found
        for view, weights_BT in rankings.attention.items():
            if view not in attention:
                attention[view] = np.zeros((len(asked), weights_BT.shape[1]), np.float16)
            attention[view][rows] = weights_BT.half().numpy()
    metrics, columns = score(best[:count], best[count:], examples.answers)
    return metrics, columns, {view: weights_BT[:count] for view, weights_BT in attention.items()}
