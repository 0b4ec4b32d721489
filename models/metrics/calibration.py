"""Making probabilities mean what they say, with one temperature."""

import math

from torch import Tensor
from torch.nn import functional

from models.examples import UNSEEN

_TEMPERATURE_RANGE = (0.05, 20.0)


def fit_temperature(scores_BV: Tensor, labels_B: Tensor) -> float:
    """The one divisor of the scores that makes the right answers most likely. A score of -inf is no candidate."""
    seen_B = labels_B != UNSEEN
    if not seen_B.any():
        return 1.0
    scores_BV, labels_B = scores_BV[seen_B], labels_B[seen_B]
    absent_BV = scores_BV.isneginf()
    finite_BV = scores_BV.masked_fill(absent_BV, 0)
    average = finite_BV.mean() * (absent_BV.numel() / int((~absent_BV).sum()))
    # As in Platt scaling, N right answers leave a doubt of 1 / (N + 2). Else a flawless split would mean certainty.
    right = scores_BV.gather(1, labels_B[:, None]).mean().lerp(average, 1 / (len(labels_B) + 2))
    low, high = _TEMPERATURE_RANGE
    for _ in range(24):  # the loss is convex in 1 / T, and its slope is the expected score less the right one's
        middle = math.sqrt(low * high)
        too_sharp = (functional.softmax(scores_BV / middle, 1) * finite_BV).sum(1).mean() > right
        low, high = (middle, high) if too_sharp else (low, middle)
    return math.sqrt(low * high)
