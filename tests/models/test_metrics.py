"""Scores for phrases, and an ensemble's weights."""

import pytest
import torch

from models import Blueprint, FeatureBank, Method, ModelConfig, Question, Rankings
from models.examples import Examples
from models.methods.asking import Model, ask
from models.methods.combination import parse
from models.metrics.calibration import calibrate, mixture_weights
from models.metrics.evaluation import exact_match, score, token_f1
from tests.helpers.networks import accuracy_of, ask_method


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
    answers = [ask_method(member, validation.questions, bank) for member in members]
    plain = parse("mean(text,full,full)")
    fitted, _ = calibrate(plain, dict(enumerate(answers)), validation.answers)
    weights = fitted.weights
    assert (weights[0] > 0.95, weights[1], sum(weights)) == (True, weights[2], pytest.approx(1))
    assert [accuracy_of(Model(members, tree), validation, bank) for tree in (plain, fitted)] == [0, 0.8]
    weighted = parse("mean(text,full)").model_copy(update={"weights": (3, 1)})
    mixed = ask(Model(members[:2], weighted), validation.questions[:1], bank).top()
    assert mixed == [pytest.approx({"red": 0.525, "green": 0.25, "blue": 0.225})]
    seeds, _ = calibrate(parse("mean(full,full)"), dict(enumerate(answers[1:])), validation.answers)
    assert seeds.weights == (0.5, 0.5)


def test_the_calibration_error_is_the_gap_between_probability_and_accuracy_in_each_bin():
    top = [{"a": 0.95}, {"a": 0.95}, {"a": 0.25}, {"a": 0.25}, {"a": 0.25}, {"a": 0.25}]
    found = score(top, (), ["a", "b", "a", "b", "b", "b"]).metrics["calibration_error"]
    assert found == pytest.approx(2 / 6 * 0.45)
