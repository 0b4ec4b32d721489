"""From a blueprint to a fitted, calibrated and saved method."""

import random
from pathlib import Path

import numpy as np
import torch

from models.blueprint import Blueprint
from models.errors import ModelError
from models.methods.base import Epoch, FitInputs, Method, answer_together, torch_threads
from models.methods.model_file import build_method, load_methods, save_methods
from models.methods.network_method import NetworkMethod

_QUESTIONS_TO_COMPARE = 8


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def fit_and_save(blueprint: Blueprint, inputs: FitInputs, path: Path) -> list[Epoch]:
    seed_everything(inputs.config.seed)
    method = build_method(blueprint)
    with torch_threads(method.threads(inputs.cores)):
        history = method.fit(inputs) or []
        if not method.calibrates_itself:
            rankings = answer_together([method], inputs.validation.questions, inputs.bank)
            method.temperature *= rankings.best_temperature(inputs.validation.answers)
        save_methods(path, [method])
        if not isinstance(method, NetworkMethod):
            _check_that_all_was_saved(method, inputs, path)
    return history


def _check_that_all_was_saved(method: Method, inputs: FitInputs, path: Path) -> None:
    """Evaluation loads the file. Whatever `state` forgot would silently be missing there."""
    name, questions = method.blueprint.model.variant, inputs.validation.questions[:_QUESTIONS_TO_COMPARE]
    (loaded,), _ = load_methods(path, trusted=[name])
    best = []
    for each in (method, loaded):
        seed_everything(inputs.config.seed)
        best.append(answer_together([each], questions, inputs.bank).top(1))
    for before, after in zip(*best, strict=True):
        if before.keys() != after.keys() or not np.allclose(list(before.values()), list(after.values()), atol=1e-3):
            raise ModelError(
                f"{name} answers {before} after `fit`, but {after} once it is saved and loaded; "
                "return all that it learnt from `state`, and take it back in `load_state`"
            )
