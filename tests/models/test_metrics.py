"""Scores for phrases, an ensemble's weights, and evaluation in parts."""

import numpy as np
import pytest
import torch

from models import Blueprint, FeatureBank, Method, ModelConfig, Question, Rankings
from models.examples import Examples
from models.methods.base import answer_together
from models.metrics import evaluation
from models.metrics.ensemble import fit_ensemble, mixture_weights
from models.metrics.phrases import exact_match, token_f1
from tests.helpers.networks import bank_for, random_network


@pytest.mark.parametrize(
    ("prediction", "accepted", "exact", "f1"),
    [
        ("The Man!", ["a person", "a man"], True, 1),
        ("young boy", ["boy young"], False, 1),
        ("a little little girl", ["child", "the young girl", "girl"], False, 2 / 3),
        ("t-shirt", ["tshirt"], True, 1),
        ("theatre", ["atre"], False, 0),
        ("the", ["a man"], False, 0),
        ("the", ["a"], True, 1),
    ],
)
def test_phrases_are_scored_against_the_best_accepted_answer(prediction, accepted, exact, f1):
    assert (exact_match(prediction, accepted), token_f1(prediction, accepted)) == (exact, pytest.approx(f1))


def test_the_weights_are_those_that_make_the_answers_likeliest():
    right_MB = torch.rand(2, 5000, generator=torch.Generator().manual_seed(0)).double() ** torch.tensor([[1], [1.5]])
    shares = torch.linspace(0, 1, 201)[:, None]
    best = shares[(shares * right_MB[0] + (1 - shares) * right_MB[1]).log().sum(1).argmax()]
    assert mixture_weights(right_MB)[0] == pytest.approx(float(best), abs=0.01)
    assert mixture_weights(torch.zeros(2, 3)).tolist() == [0.5, 0.5]


class Always(Method):
    def __init__(self, variant, **probabilities):
        super().__init__(Blueprint(model=ModelConfig(variant=variant), words=(), answers=()))
        self.probabilities = probabilities

    def answer(self, questions, bank):
        return Rankings.from_probabilities([self.probabilities] * len(questions))


def test_a_good_member_outweighs_two_bad_ones_and_seeds_weigh_the_same():
    members = [Always("text", red=0.7, blue=0.3), Always("full", green=1), Always("full", green=0.9, blue=0.1)]
    validation, bank = Examples([Question(("a ", ""))] * 50, ["red"] * 40 + ["blue"] * 10), FeatureBank({}, [""])
    weights, _ = fit_ensemble(members, validation, bank)
    assert (weights[0] > 0.95, weights[1], sum(weights)) == (True, weights[2], pytest.approx(1))
    assert evaluation.evaluate(members, validation, bank)[0]["accuracy"] == 0
    assert evaluation.evaluate(members, validation, bank, weights=weights)[0]["accuracy"] == 0.8
    mixed = answer_together(members[:2], validation.questions[:1], bank, weights=[3, 1]).top()
    assert mixed == [pytest.approx({"red": 0.525, "green": 0.25, "blue": 0.225})]
    assert fit_ensemble(members[1:], validation, bank).weights == [0.5, 0.5]


def test_evaluating_in_parts_changes_nothing(monkeypatch):
    questions = [Question((left, " moves"), 0, clip_id) for left in ("a ", "the red ", "") for clip_id in "abcd"]
    asked = [random_network("full")], Examples(questions, ["red", "blue", "left"] * 4), bank_for("full")
    whole = evaluation.evaluate(*asked)
    monkeypatch.setattr("models.chunks._MOST_QUESTIONS", 2)
    metrics, columns, attention = evaluation.evaluate(*asked)
    assert (metrics, columns["top5"], columns["correct_shuffled"]) == (
        whole[0],
        whole[1]["top5"],
        whole[1]["correct_shuffled"],
    )
    np.testing.assert_allclose(attention["shots"], whole[2]["shots"], atol=1e-3)
