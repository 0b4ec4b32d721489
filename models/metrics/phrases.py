"""Scores for answers of several words, as FIBER defines them (Castro and others, ACL 2022)."""

import re
import string
from collections.abc import Iterable, Sequence
from statistics import fmean

_IGNORED = re.compile(rf"\b(a|an|the)\b|[{re.escape(string.punctuation)}]")


def phrase_scores(predictions: Sequence[str], accepted: Sequence[Sequence[str]]) -> dict[str, float]:
    """The mean of each score below. Empty if there are no phrases, and no blank has more than one right answer."""
    if not any(len(own) > 1 or " " in text + own[0] for text, own in zip(predictions, accepted, strict=True)):
        return {}
    return {score.__name__: fmean(map(score, predictions, accepted)) for score in (exact_match, token_f1)}


def exact_match(prediction: str, accepted: Iterable[str]) -> bool:
    """Whether it has the words of one of the accepted answers, in their order."""
    return _words(prediction) in map(_words, accepted)


def token_f1(prediction: str, accepted: Iterable[str]) -> float:
    """Of its set of words, against the accepted answer that suits it best."""
    ours, scores = set(_words(prediction)), []
    for theirs in (set(_words(answer)) for answer in accepted):
        scores.append(2 * len(ours & theirs) / (len(ours) + len(theirs)) if ours or theirs else 1.0)
    return max(scores)


def _words(answer: str) -> list[str]:
    """In lower case, without articles and punctuation."""
    return _IGNORED.sub("", answer.lower()).split()
