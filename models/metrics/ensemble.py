"""What an ensemble takes from the validation split: a weight for each member, and a temperature."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from models.chunks import random_chunks
from models.examples import Examples
from models.learning.feature_bank import FeatureBank
from models.methods.base import Advance, Method, answer_together
from models.methods.rankings import average

_ROUNDS = 200


class EnsembleFit(NamedTuple):
    weights: list[float]
    temperature: float
    """Averaging calibrated members blurs them."""


def fit_ensemble(
    methods: Sequence[Method], validation: Examples, bank: FeatureBank, advance: Advance = lambda count: None
) -> EnsembleFit:
    """Seeds of one variant weigh the same, since validation could tell them apart only by chance."""
    if len(methods) == 1 or not validation.questions:
        return EnsembleFit([1 / len(methods)] * len(methods), 1.0)
    right: list[Tensor] = []
    for chunk in random_chunks(validation, sum(len(method.blueprint.answers) for method in methods)):
        members = [answer_together([method], chunk.questions, bank, advance) for method in methods]
        if not right:
            first_members, first_answers = members, chunk.answers
        right.append(torch.stack([member.probability_of(chunk.answers) for member in members]))
    right_MB = torch.cat(right, 1).double()
    variants = [method.blueprint.model.variant for method in methods]
    distinct = list(dict.fromkeys(variants))
    by_variant = [right_MB[[name == variant for name in variants]].mean(0) for variant in distinct]
    shares = dict(zip(distinct, mixture_weights(torch.stack(by_variant)).tolist(), strict=True))
    weights = [shares[variant] / variants.count(variant) for variant in variants]
    return EnsembleFit(weights, average(first_members, weights).best_temperature(first_answers))


def mixture_weights(right_MB: Tensor) -> Tensor:
    """The weights that make the right answers most likely, given each member's probability of each, by EM.

    Each member is credited with one blank more than it earned, so that a small split gives none a weight of zero.
    """
    right_MB = right_MB[:, right_MB.sum(0) > 0]
    weights_M = right_MB.new_full((len(right_MB),), 1 / len(right_MB))
    for _ in range(_ROUNDS):
        weighted_MB = weights_M[:, None] * right_MB
        earned_M = (weighted_MB / weighted_MB.sum(0)).sum(1) + 1
        weights_M = earned_M / earned_M.sum()
    return weights_M
