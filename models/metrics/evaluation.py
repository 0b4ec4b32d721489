"""Accuracy on held-out blanks, with shuffled videos as a control. Every blank weighs the same."""

import re
import string
from collections.abc import Container, Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from models.free_text import without_article
from models.questions import Question

_BINS = 10

Best = dict[str, float]
"""A blank's best strings with their probabilities, the best first."""


class Scored(NamedTuple):
    metrics: dict[str, Any]
    columns: dict[str, list[Any]]
    """Each has a row for each blank."""


def score(top: Sequence[Best], shuffled: Sequence[Best], answers: Sequence[str]) -> Scored:
    """`shuffled` may be empty. Where the answers are withheld, as empty strings, there are no scores."""
    count = len(answers)
    columns: dict[str, list[Any]] = {
        "prediction": [next(iter(each)) for each in top],
        "correct": _first_is_right(top, answers),
        "probability": [round(next(iter(each.values())), 5) for each in top],
        "top5": [list(each) for each in top],
        "correct_shuffled": _first_is_right(shuffled, answers) if shuffled else [None] * count,
    }
    metrics: dict[str, Any] = {
        "accuracy": sum(columns["correct"]) / count,
        "top5": sum(answer in each for each, answer in zip(top, answers, strict=True)) / count,
        "blanks": count,
        "shuffled_accuracy": sum(columns["correct_shuffled"]) / count if shuffled else None,
    }
    if not any(answers):
        return Scored(metrics | {"accuracy": None, "top5": None}, columns | {"correct": [None] * count})
    return Scored(
        metrics | {"calibration_error": calibration_error(columns["probability"], columns["correct"])}, columns
    )


def calibration_error(probabilities: Sequence[float], correct: Sequence[bool]) -> float:
    """How far the best answer's probability is from its accuracy, on average over ten bins of equal width."""
    gaps = [0.0] * _BINS
    for probability, is_right in zip(probabilities, correct, strict=True):
        gaps[min(_BINS - 1, int(probability * _BINS))] += probability - is_right
    return sum(map(abs, gaps)) / len(correct)


def chance_scores(questions: Iterable[Question]) -> dict[str, float]:
    """What guessing scores on the questions with choices, and how many those are. Empty if there are none."""
    counts = [len(set(question.choices)) for question in questions if question.choices]
    return {"chance": fmean(1 / count for count in counts), "blanks_with_choices": len(counts)} if counts else {}


def allowing_an_article(best: Best, answer: str, known: Container[str] = ()) -> Best:
    """With "a man" and "man" as one answer, unless the `known` answers or choices tell them apart. The best first.

    Every word is merged with its articles, so the right answer gains nothing by being right.
    """
    merged: Best = {}
    spellings: dict[str, str] = {}
    for text, probability in best.items():
        bare = text if text in known or text == answer else without_article(text)
        meant = spellings.setdefault(bare, bare if bare == answer or bare in best else text)
        merged[meant] = merged.get(meant, 0) + probability
    return dict(sorted(merged.items(), key=lambda item: -item[1]))


def _first_is_right(top: Sequence[Best], answers: Sequence[str]) -> list[bool]:
    return [next(iter(best)) == answer for best, answer in zip(top, answers, strict=True)]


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
