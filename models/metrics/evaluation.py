"""Accuracy on held-out blanks, with shuffled videos as a control."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from models.chunks import chunks
from models.examples import Examples
from models.learning.feature_bank import FeatureBank
from models.methods.base import Advance, Method, answer_together
from models.methods.network_method import as_method
from models.metrics.ensemble import fit_ensemble
from models.networks.network import Network
from models.questions import Question
from vfib_moves import renamed


def shuffle_videos(questions: Sequence[Question], seed: int = 0) -> list[Question]:
    """The same questions, each clip replaced by another clip of the set."""
    clip_ids = sorted({question.clip_id for question in questions})
    random.Random(seed).shuffle(clip_ids)
    other = dict(zip(clip_ids, clip_ids[1:] + clip_ids[:1], strict=True))
    return [question._replace(clip_id=other[question.clip_id]) for question in questions]


@renamed(networks="methods")
def ensemble_temperature(methods: Sequence[Method | Network], validation: Examples, bank: FeatureBank) -> float:
    """That of `fit_ensemble`."""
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
    """Metrics, columns with a row per blank, and attention (blanks, T) by view. Every blank weighs the same.

    Where the answers are withheld, as empty strings, there are predictions and no scores.
    """
    members, count = list(map(as_method, methods)), len(examples.answers)
    answered = any(examples.answers)
    can_shuffle = answered and bank.shows_video and len({question.clip_id for question in examples.questions}) > 1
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
    top, shuffled = best[:count], best[count:]
    columns: dict[str, list[Any]] = {
        "prediction": [next(iter(each)) for each in top],
        "correct": _first_is_right(top, examples.answers),
        "probability": [round(next(iter(each.values())), 5) for each in top],
        "top5": [list(each) for each in top],
        "correct_shuffled": _first_is_right(shuffled, examples.answers) if shuffled else [None] * count,
    }
    metrics: dict[str, Any] = {
        "accuracy": sum(columns["correct"]) / count,
        "top5": sum(answer in each for each, answer in zip(top, examples.answers, strict=True)) / count,
        "blanks": count,
        "shuffled_accuracy": sum(columns["correct_shuffled"]) / count if shuffled else None,
    }
    if not answered:
        metrics, columns = metrics | {"accuracy": None, "top5": None}, columns | {"correct": [None] * count}
    return metrics, columns, {view: weights_BT[:count] for view, weights_BT in attention.items()}


def _first_is_right(top: list[dict[str, float]], answers: list[str]) -> list[bool]:
    return [next(iter(best)) == answer for best, answer in zip(top, answers, strict=True)]
