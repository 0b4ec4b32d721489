"""Running a network over questions."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch.nn import functional

from models.learning.batches import Batches
from models.learning.devices import autocast
from models.learning.feature_bank import FeatureBank
from models.methods.base import Advance
from models.networks.network import Network, Scores
from models.questions import Question


def predict(
    network: Network, questions: Sequence[Question], bank: FeatureBank, advance: Advance = lambda count: None
) -> Scores:
    """Log-probabilities at the network's temperature, and attention, on the CPU."""
    output = _predict_at_once(network, questions, bank, advance)
    if network.encoder and network.encoder.fills_in_order:
        _fill_in_order(network, list(questions), bank, output)
    return output


@torch.no_grad()
def _predict_at_once(network: Network, questions: Sequence[Question], bank: FeatureBank, advance: Advance) -> Scores:
    network.eval()
    batches, outputs = Batches(network, questions, bank), []
    order = batches.width_B.argsort(stable=True)
    for text, video in batches.take(order.split(512 if bank.device.type == "cuda" else 128)):
        with autocast(bank.device):
            scores_BV, attention = network(text, video)
        scores_BV = functional.log_softmax(scores_BV.float() / network.temperature, 1)
        outputs.append(Scores(scores_BV.cpu(), {name: weights.float().cpu() for name, weights in attention.items()}))
        advance(len(scores_BV))
    back = order.argsort()
    attention = {name: torch.cat([output.attention[name] for output in outputs])[back] for name in outputs[0].attention}
    return Scores(torch.cat([output.scores_BV for output in outputs])[back], attention)


def _fill_in_order(network: Network, questions: list[Question], bank: FeatureBank, output: Scores) -> None:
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
