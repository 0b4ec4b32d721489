"""Accuracy on held-out blanks, with shuffled videos as a control."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from models.examples import Examples
from models.learning.feature_bank import FeatureBank
from models.methods.base import Advance, Method, answer_together
from models.methods.network_method import as_method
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
    """Averaging calibrated members blurs them, so an ensemble gets a temperature of its own."""
    if len(methods) == 1 or not validation.questions:
        return 1.0
    return answer_together(list(map(as_method, methods)), validation.questions, bank).best_temperature(
        validation.answers
    )


@renamed(networks="methods")
def evaluate(
    methods: Sequence[Method | Network],
    examples: Examples,
    bank: FeatureBank,
    temperature: float = 1.0,
    advance: Advance = lambda count: None,
) -> tuple[dict[str, Any], dict[str, list[Any]], dict[str, np.ndarray]]:
    """Metrics, columns with a row per blank, and attention (blanks, T) by view. Every blank weighs the same."""
    members, count = list(map(as_method, methods)), len(examples.answers)
    rankings = answer_together(members, examples.questions, bank, advance).at_temperature(temperature)
    top = rankings.top()
    columns: dict[str, list[Any]] = {
        "prediction": [next(iter(best)) for best in top],
        "correct": _first_is_right(top, examples.answers),
        "probability": [round(next(iter(best.values())), 5) for best in top],
        "top5": [list(best) for best in top],
        "correct_shuffled": [None] * count,
    }
    metrics: dict[str, Any] = {
        "accuracy": sum(columns["correct"]) / count,
        "top5": sum(answer in best for best, answer in zip(top, examples.answers, strict=True)) / count,
        "blanks": count,
        "shuffled_accuracy": None,
    }
    if bank.widths and len({question.clip_id for question in examples.questions}) > 1:
        shuffled = answer_together(members, shuffle_videos(examples.questions), bank, advance)
        columns["correct_shuffled"] = _first_is_right(shuffled.top(1), examples.answers)
        metrics["shuffled_accuracy"] = sum(columns["correct_shuffled"]) / count
    return metrics, columns, {view: weights_BT.half().numpy() for view, weights_BT in rankings.attention.items()}


def _first_is_right(top: list[dict[str, float]], answers: list[str]) -> list[bool]:
    return [next(iter(best)) == answer for best, answer in zip(top, answers, strict=True)]
