"""Accuracy on held-out blanks, with shuffled videos as a control."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from models.learning.feature_bank import FeatureBank
from models.learning.scoring import Advance, Examples, fit_temperature, predict_together
from models.networks.network import Network
from models.questions import Question

TOP = 5


def shuffle_videos(questions: Sequence[Question], seed: int = 0) -> list[Question]:
    """The same questions, each clip replaced by another clip of the set."""
    clip_ids = sorted({question.clip_id for question in questions})
    random.Random(seed).shuffle(clip_ids)
    other = dict(zip(clip_ids, clip_ids[1:] + clip_ids[:1], strict=True))
    return [question._replace(clip_id=other[question.clip_id]) for question in questions]


def ensemble_temperature(networks: Sequence[Network], validation: Examples, bank: FeatureBank) -> float:
    """Averaging calibrated members blurs them, so an ensemble gets a temperature of its own."""
    if len(networks) == 1:
        return 1.0
    scores_BV = predict_together(networks, validation.questions, bank).scores_BV
    return fit_temperature(scores_BV, validation.labels(networks[0].blueprint.answers))


def evaluate(
    networks: Sequence[Network],
    examples: Examples,
    bank: FeatureBank,
    temperature: float = 1.0,
    advance: Advance = lambda count: None,
) -> tuple[dict[str, Any], dict[str, list[Any]], dict[str, np.ndarray]]:
    """Metrics, columns with a row per blank, and attention (blanks, T) by stream. Every blank weighs the same."""
    answers = networks[0].blueprint.answers
    labels_B = examples.labels(answers)
    scores_BV, attention = predict_together(networks, examples.questions, bank, advance)
    probabilities_BK, top_BK = top_answers(scores_BV, temperature)
    correct_B, count = top_BK[:, 0] == labels_B, len(labels_B)
    metrics: dict[str, Any] = {
        "accuracy": int(correct_B.sum()) / count,
        "top5": int((top_BK == labels_B[:, None]).sum()) / count,
        "blanks": count,
        "shuffled_accuracy": None,
    }
    columns: dict[str, list[Any]] = {
        "prediction": [answers[row[0]] for row in top_BK.tolist()],
        "correct": correct_B.tolist(),
        "probability": [round(value, 5) for value in probabilities_BK[:, 0].tolist()],
        "top5": [[answers[at] for at in row] for row in top_BK.tolist()],
        "correct_shuffled": [None] * count,
    }
    if bank.widths and len({question.clip_id for question in examples.questions}) > 1:
        shuffled_BV = predict_together(networks, shuffle_videos(examples.questions), bank, advance).scores_BV
        columns["correct_shuffled"] = (shuffled_BV.argmax(1) == labels_B).tolist()
        metrics["shuffled_accuracy"] = sum(columns["correct_shuffled"]) / count
    return metrics, columns, {name: weights_BT.half().numpy() for name, weights_BT in attention.items()}


def top_answers(scores_BV: torch.Tensor, temperature: float, top: int = TOP) -> tuple[torch.Tensor, torch.Tensor]:
    """Probabilities and numbers of the best answers, (B, K) each. The first is Eq. 18's."""
    best_BK = scores_BV.argsort(dim=1, descending=True, stable=True)[:, :top]
    return (scores_BV / temperature).softmax(1).gather(1, best_BK), best_BK
