"""The words that a vision-language model would write next, after the text before a blank."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from models.pretrained.viewing import Viewing

_TOKENS_FOR_EACH_WORD = 5
"""Most of the likeliest tokens are words, but not all."""


def written_after(left: str, word: str) -> str:
    """The word as it is spelt there."""
    return word if left else word[:1].upper() + word[1:]


class NextWords:
    """A word of several tokens is judged by its first. Scoring the filled sentence then reads it all."""

    def __init__(self, viewing: Viewing, lefts: Sequence[str]) -> None:
        self._viewing, self._lefts = viewing, lefts
        beginnings = viewing.tokenise([left.rstrip() for left in lefts])
        self._scores_BV = viewing.next_tokens(
            [row if left else () for row, left in zip(beginnings, lefts, strict=True)]
        )

    def scores(self, row: int, words: Sequence[str]) -> Tensor:
        """Log-probabilities."""
        left = self._lefts[row]
        gap = " " * left.endswith(" ") if left else self._viewing.gap
        return self._scores_BV[row, _first_tokens(self._viewing.tokenizer, tuple(words), gap, opens=not left)]

    def best(self, row: int, count: int, among: Sequence[str] = ()) -> list[str]:
        """The likeliest first. Unless they must be `among` some, they are any words that are one token."""
        if not among:
            scores_V = self._scores_BV[row]
            tokens = scores_V.topk(min(len(scores_V), _TOKENS_FOR_EACH_WORD * count)).indices.tolist()
            texts = (self._viewing.spell((token,)).strip().lower() for token in tokens)
            among = [text for text in dict.fromkeys(texts) if text.isalpha()]
        order = self.scores(row, among).argsort(descending=True, stable=True).tolist() if among else []
        return [among[at] for at in order[:count]]


@lru_cache(16)
def _first_tokens(tokenizer: Any, words: tuple[str, ...], gap: str, *, opens: bool) -> Tensor:
    texts = [gap + written_after("" if opens else " ", word) for word in words]
    rows = tokenizer(texts, add_special_tokens=False, split_special_tokens=True).input_ids
    return torch.tensor([row[0] for row in rows])
