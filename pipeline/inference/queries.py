"""What a `Predictor` is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

UNSURE_BELOW = 0.35
"""A best answer with a lower probability is right about one time in three."""


@dataclass(frozen=True)
class Query:
    video: str | Path
    sentence: str
    """With three or more underscores for each blank, or a question."""
    start: float | None = None
    end: float | None = None
    _: KW_ONLY
    context: str = ""
    """Such as the clip's dialogue, for a model that reads it."""
    choices: Sequence[str] = ()
    """If there are any, the answer is one of these."""
    is_question: bool = False
    """Whether it is a question, though it has no blank, no choices and no question mark."""


class Answer(NamedTuple):
    """For one blank."""

    words: list[str]
    """The best first."""
    probabilities: list[float]
    attention: dict[str, np.ndarray]
    """Weights over the steps of each view that the model attended to, such as `grid` and `shots`."""

    @property
    def word(self) -> str:
        return self.words[0]

    @property
    def unsure(self) -> bool:
        return self.probabilities[0] < UNSURE_BELOW
