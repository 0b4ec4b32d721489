"""Answering questions with one network or several, and calibrating the probabilities."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.learning.batches import Batches
from models.learning.devices import autocast
from models.learning.feature_bank import FeatureBank
from models.networks.network import Network, Output
from models.questions import Question

Advance = Callable[[int], object]
UNSEEN = -1
"""The label of an answer that training never saw. It always counts as wrong."""
_TEMPERATURE_RANGE = (0.05, 20.0)


class Examples(NamedTuple):
    questions: list[Question]
    answers: list[str]

    def labels(self, answer_list: Sequence[str]) -> Tensor:
        numbers = {answer: at for at, answer in enumerate(answer_list)}
        return torch.tensor([numbers.get(answer, UNSEEN) for answer in self.answers], dtype=torch.long)


def predict(
    network: Network, questions: Sequence[Question], bank: FeatureBank, advance: Advance = lambda count: None
) -> Output:
    """Log-probabilities at the network's temperature, and attention, on the CPU."""
    output = _predict_at_once(network, questions, bank, advance)
    if network.encoder and network.encoder.fills_in_order:
        _fill_in_order(network, list(questions), bank, output)
    return output


def predict_together(
    networks: Sequence[Network], questions: Sequence[Question], bank: FeatureBank, advance: Advance = lambda count: None
) -> Output:
    """The log of the members' mean probabilities. Attention is the mean over those that have it."""
    outputs = [predict(network, questions, bank, advance) for network in networks]
    scores_BV = torch.stack([output.scores_BV for output in outputs]).logsumexp(0) - math.log(len(outputs))
    names = sorted({name for output in outputs for name in output.attention})
    maps = {name: [output.attention[name] for output in outputs if name in output.attention] for name in names}
    return Output(scores_BV, {name: torch.stack(weights).mean(0) for name, weights in maps.items()})


def fit_temperature(scores_BV: Tensor, labels_B: Tensor) -> float:
    """The one divisor of the scores that makes the right answers most likely."""
    seen_B = labels_B != UNSEEN
    if not seen_B.any():
        return 1.0
    scores_BV, labels_B = scores_BV[seen_B], labels_B[seen_B]
    # As in Platt scaling, N right answers leave a doubt of 1 / (N + 2). Else a flawless split would mean certainty.
    right = scores_BV.gather(1, labels_B[:, None]).mean().lerp(scores_BV.mean(), 1 / (len(labels_B) + 2))
    low, high = _TEMPERATURE_RANGE
    for _ in range(24):  # the loss is convex in 1 / T, and its slope is the expected score less the right one's
        middle = math.sqrt(low * high)
        too_sharp = (functional.softmax(scores_BV / middle, 1) * scores_BV).sum(1).mean() > right
        low, high = (middle, high) if too_sharp else (low, middle)
    return math.sqrt(low * high)


@torch.no_grad()
def _predict_at_once(network: Network, questions: Sequence[Question], bank: FeatureBank, advance: Advance) -> Output:
    network.eval()
    batches, outputs = Batches(network, questions, bank), []
    order = batches.width_B.argsort(stable=True)
    for text, video in batches.take(order.split(512 if bank.device.type == "cuda" else 128)):
        with autocast(bank.device):
            scores_BV, attention = network(text, video)
        scores_BV = functional.log_softmax(scores_BV.float() / network.temperature, 1)
        outputs.append(Output(scores_BV.cpu(), {name: weights.float().cpu() for name, weights in attention.items()}))
        advance(len(scores_BV))
    back = order.argsort()
    attention = {name: torch.cat([output.attention[name] for output in outputs])[back] for name in outputs[0].attention}
    return Output(torch.cat([output.scores_BV for output in outputs])[back], attention)


def _fill_in_order(network: Network, questions: list[Question], bank: FeatureBank, output: Output) -> None:
    """In each sentence, write in the most confident answer and ask again for the others. Updates `output`."""
    sentences: dict[object, list[int]] = defaultdict(list)
    for row, question in enumerate(questions):
        if len(question.pieces) > 2:
            sentences[question.sentence, question.pieces].append(row)
    groups = list(sentences.values())
    while groups := [rows for rows in groups if len(rows) > 1]:
        confidence_B, best_B = output.scores_BV.max(1)
        for rows in groups:
            chosen = rows.pop(int(confidence_B[rows].argmax()))
            word = network.blueprint.answers[int(best_B[chosen])]
            for row in rows:
                questions[row] = questions[row].with_blank_filled(questions[chosen].target, word)
        still_open = [row for rows in groups for row in rows]
        again = _predict_at_once(network, [questions[row] for row in still_open], bank, lambda count: None)
        output.scores_BV[still_open] = again.scores_BV
        for name, weights_BT in again.attention.items():
            output.attention[name][still_open] = weights_BT
