"""The arithmetic of combinations. It is the same whether the members answer now, or their answers were stored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from models.methods.combination import Combination, Member, Tree
from models.methods.rankings import Candidates, Rankings, average, mean_attention, side_by_side

_ODDS_OF_A_NEW_WORD = 0.25
"""What a word keeps of its odds if only the second part of a cascade has proposed it."""

Ask = Callable[[Member, Candidates | None], Rankings]
"""Gives a member's rankings: of these candidates, or of any answer."""


def rankings_of(tree: Tree, ask: Ask, candidates: Candidates | None = None) -> Rankings:
    if isinstance(tree, Member):
        return ask(tree, candidates).at_temperature(tree.temperature)
    if tree.rule == "cascade":
        proposed = rankings_of(tree.parts[0], ask, candidates)
        parts = [proposed, rankings_of(tree.parts[1], ask, candidates_of(tree, proposed))]
    else:
        parts = [rankings_of(part, ask, candidates) for part in tree.parts]
    return replace(combine(tree, parts), notes=_first_notes(parts)).at_temperature(tree.temperature)


def _first_notes(parts: Sequence[Rankings]) -> dict[str, list[str]]:
    """For each blank, the first reply and the first problem that any part has."""
    names = dict.fromkeys(name for part in parts for name in part.notes)
    by_name = {name: zip(*(part.notes[name] for part in parts if name in part.notes), strict=True) for name in names}
    return {name: [next(filter(None, texts), "") for texts in blanks] for name, blanks in by_name.items()}


def candidates_of(cascade: Combination, proposed: Rankings) -> Candidates:
    return [list(best) for best in proposed.top(cascade.candidates)]


def combine(combination: Combination, parts: Sequence[Rankings]) -> Rankings:
    """The rankings of its parts as one, before its own temperature."""
    if combination.rule == "mean":
        return average(parts, combination.weights)
    layout, factors_MBK = factors_of(combination, parts)
    # Unfitted, a product is the geometric mean, and a cascade adds the two log-probabilities.
    weights = combination.weights or [1 if combination.rule == "cascade" else 1 / len(parts)] * len(parts)
    scores_BK = multiply(layout, factors_MBK, torch.tensor(weights, dtype=torch.float32))
    if combination.rule == "product":
        return replace(layout, scores_BK=scores_BK, attention=mean_attention(parts))
    # The candidates share what the first part gave them, and the rest stays with the strings that are not listed.
    share_B1 = layout.scores_BK.logsumexp(1, keepdim=True)
    rescored = replace(layout, scores_BK=scores_BK + share_B1).top(layout.scores_BK.shape[1])
    blanks = list(map(_with_new_words, rescored, parts[1].top(parts[1].scores_BK.shape[1])))
    return replace(Rankings.from_probabilities(blanks), attention=mean_attention(parts))


def _with_new_words(candidates: dict[str, float], of_second: dict[str, float]) -> dict[str, float]:
    """The first part has no score for them, so the second alone says how much of the probability they take."""
    new = {word: _ODDS_OF_A_NEW_WORD * chance for word, chance in of_second.items() if word and word not in candidates}
    kept = max(1e-6, 1 - sum(new.values()) / _ODDS_OF_A_NEW_WORD)
    total = kept + sum(new.values())
    return {word: chance * kept / total for word, chance in candidates.items()} | {
        word: chance / total for word, chance in new.items()
    }


def factors_of(combination: Combination, parts: Sequence[Rankings]) -> tuple[Rankings, Tensor]:
    """The candidates of a product or a cascade, and each part's finite log-probability for them, (M, B, K)."""
    if combination.rule == "cascade":
        best = Rankings.from_probabilities(parts[0].top(combination.candidates)).without_unlisted()
        layout, *aligned = side_by_side([best, best, parts[1]])
    else:
        aligned = side_by_side(parts)
        layout = average(aligned)
    filled = (
        torch.where(each.scores_BK.isneginf(), part.unlisted_score(), each.scores_BK)
        for part, each in zip(parts, aligned, strict=True)
    )
    return layout, torch.stack(list(filled))


def multiply(layout: Rankings, factors_MBK: Tensor, weights_M: Tensor) -> Tensor:
    """(B, K): the log of the product of the parts' probabilities, each to the power of its weight, normalised."""
    scores_BK = torch.einsum("m,mbk->bk", weights_M, factors_MBK)
    return scores_BK.masked_fill(layout.scores_BK.isneginf(), -math.inf).log_softmax(1)
