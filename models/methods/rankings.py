"""What a method returns: for each blank, strings with their probabilities."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from models.errors import ModelError
from models.examples import UNSEEN
from models.metrics.calibration import fit_temperature

TOP = 5
_UNLISTED = -1
"""In place of a string's number: all the strings that the method did not list. Also fills up a short row."""
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Rankings:
    """Make one with `from_scores` or `from_probabilities`. B counts the blanks, and K the candidates of each."""

    strings: Sequence[str]
    numbers_BK: Tensor
    """Which of the strings each candidate is."""
    scores_BK: Tensor
    """Log-probabilities, on the CPU."""
    attention: dict[str, Tensor] = field(default_factory=dict)
    """Weights (B, steps) over each view that the method attended to."""

    @classmethod
    def from_scores(
        cls, candidates: Sequence[str], scores_BV: Tensor, attention: Mapping[str, Tensor] | None = None
    ) -> "Rankings":
        """When all blanks choose from one list. The scores are logits or log-probabilities, a tensor or an array."""
        scores_BV = torch.as_tensor(scores_BV).detach().float().cpu()
        if scores_BV.ndim != 2 or scores_BV.shape[1] != len(candidates) or not len(candidates):
            raise ModelError(
                f"scores of the shape {tuple(scores_BV.shape)} are not (blanks, {len(candidates)} candidates)"
            )
        if (scores_BV := scores_BV.log_softmax(1)).isnan().any():
            raise ModelError("the scores of a blank hold NaN or +inf, or nothing but -inf")
        weights = {view: torch.as_tensor(values).detach().float().cpu() for view, values in (attention or {}).items()}
        found = cls.over_one_list([fold(candidate) for candidate in candidates], scores_BV, weights)
        return found if len(set(found.strings)) == len(candidates) else _summed([found])

    @classmethod
    def from_probabilities(cls, blanks: Sequence[Mapping[str, float]]) -> "Rankings":
        """When each blank has words or phrases of its own. What they leave of 1 belongs to strings not listed."""
        numbers: dict[str, int] = {}
        numbers_BK = torch.full((len(blanks), 1 + max(map(len, blanks), default=0)), _UNLISTED)
        probabilities_BK = torch.zeros(numbers_BK.shape)
        for row, blank in enumerate(blanks):
            values = [float(value) for value in blank.values()]
            if not (0 < sum(values) <= 1 + _ROUNDING and min(values) >= 0):
                raise ModelError(
                    f"the probabilities of a blank must add up to more than 0 and at most 1, unlike {dict(blank)}"
                )
            numbers_BK[row, : len(blank)] = torch.tensor(
                [numbers.setdefault(fold(text), len(numbers)) for text in blank]
            )
            probabilities_BK[row, : len(blank)] = torch.tensor(values)
            probabilities_BK[row, -1] = 1 - sum(values) if sum(values) < 1 - _ROUNDING else 0
        return _summed([cls(list(numbers), numbers_BK, probabilities_BK.log())])

    @classmethod
    def over_one_list(cls, strings: Sequence[str], scores_BV: Tensor, attention: dict[str, Tensor]) -> "Rankings":
        """`from_scores` without its checks, for log-probabilities of distinct strings."""
        return cls(strings, torch.arange(len(strings)).expand(len(scores_BV), -1), scores_BV, attention)

    def __len__(self) -> int:
        return len(self.scores_BK)

    def at_temperature(self, temperature: float) -> "Rankings":
        return self if temperature == 1 else replace(self, scores_BK=(self.scores_BK / temperature).log_softmax(1))

    def among(self, choices: Sequence[str]) -> "Rankings":
        """Only these strings, with all of the probability."""
        numbers = {string: at for at, string in enumerate(self.strings)}
        if unknown := [choice for choice in choices if fold(choice) not in numbers]:
            raise ModelError(
                f"{unknown[0]!r} is not among this model's answers; drop it from the choices, or use --zero-shot"
            )
        chosen_BK = torch.isin(self.numbers_BK, torch.tensor([numbers[fold(choice)] for choice in choices]))
        scores_BK = self.scores_BK.masked_fill(~chosen_BK, -math.inf).log_softmax(1)
        if scores_BK.isnan().any():
            raise ModelError("this model gives none of the choices any probability for one of the blanks")
        return replace(self, scores_BK=scores_BK)

    def best_temperature(self, answers: Sequence[str]) -> float:
        """The one that makes the right answers most likely."""
        numbers = {string: at for at, string in enumerate(self.strings)}
        wanted_B1 = torch.tensor([numbers.get(answer, _UNLISTED) for answer in answers])[:, None]
        labels_B, possible_BK = torch.full((len(self),), UNSEEN), ~self.scores_BK.isneginf()
        for wanted in (_UNLISTED, wanted_B1):
            found_B, column_B = ((self.numbers_BK == wanted) & possible_BK).max(1)
            labels_B = torch.where(found_B, column_B, labels_B)
        return fit_temperature(self.scores_BK, labels_B)

    def probability_of(self, answers: Sequence[str]) -> Tensor:
        """(B,): what each blank gives to its own string. 0 for one that it does not list."""
        numbers = {string: at for at, string in enumerate(self.strings)}
        wanted_B1 = torch.tensor([numbers.get(answer, len(numbers)) for answer in answers])[:, None]
        return (self.scores_BK.exp() * (self.numbers_BK == wanted_B1)).sum(1)

    def top(self, count: int = TOP) -> list[dict[str, float]]:
        """For each blank its best strings with their probabilities, the best first. That one is Eq. 18's answer."""
        listed_BK = self.scores_BK.masked_fill(self.numbers_BK == _UNLISTED, -math.inf)
        best_BK = listed_BK.argsort(dim=1, descending=True, stable=True)[:, :count]
        rows = zip(self.numbers_BK.gather(1, best_BK).tolist(), listed_BK.gather(1, best_BK).tolist(), strict=True)
        return [
            {self.strings[number]: math.exp(score) for number, score in zip(*row, strict=True) if score != -math.inf}
            for row in rows
        ]


def average(members: Sequence[Rankings], weights: Sequence[float] | None = None) -> Rankings:
    """An ensemble: the mean probability of each string. Attention is the plain mean over the members that have it."""
    first = members[0]
    if len(members) == 1:
        return first
    if weights and len(set(weights)) > 1:
        shifts = (torch.tensor(weights) * len(weights) / sum(weights)).log()
        members = [replace(each, scores_BK=each.scores_BK + shift) for each, shift in zip(members, shifts, strict=True)]
    if all(other.strings == first.strings and torch.equal(other.numbers_BK, first.numbers_BK) for other in members):
        total = replace(first, scores_BK=torch.stack([member.scores_BK for member in members]).logsumexp(0))
    else:
        total = _summed(members)
    views = sorted({view for member in members for view in member.attention})
    by_view = {view: [member.attention[view] for member in members if view in member.attention] for view in views}
    attention = {view: torch.stack(each).mean(0) for view, each in by_view.items()}
    return replace(total, scores_BK=total.scores_BK - math.log(len(members)), attention=attention)


def _summed(members: Sequence[Rankings]) -> Rankings:
    """Each blank's candidates side by side, with the probabilities of equal strings added up."""
    numbers: dict[str, int] = {}
    columns = []
    for member in members:
        renumbered = [numbers.setdefault(string, len(numbers)) for string in member.strings]
        columns.append(torch.tensor([*renumbered, _UNLISTED])[member.numbers_BK])
    sorted_BK, order_BK = torch.cat(columns, 1).sort(dim=1, stable=True)
    probabilities_BK = torch.cat([member.scores_BK for member in members], 1).gather(1, order_BK).double().exp()
    # Equal strings are now neighbours, and each run of them gets one column.
    column_BK = (sorted_BK.diff(dim=1, prepend=sorted_BK[:, :1]) != 0).cumsum(1)
    shape = len(column_BK), int(column_BK.max()) + 1
    sums_BK = probabilities_BK.new_zeros(shape).scatter_add_(1, column_BK, probabilities_BK)
    numbers_BK = torch.full(shape, _UNLISTED).scatter_(1, column_BK, sorted_BK)
    return Rankings(list(numbers), numbers_BK, sums_BK.log().float(), members[0].attention)


def fold(string: str) -> str:
    """The form that the right answers are in."""
    return " ".join(string.lower().replace("’", "'").split())
