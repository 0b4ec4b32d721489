"""Answers as `vfib predict --json` and `vfib serve` give them."""

from typing import TYPE_CHECKING, Any

from manifests.text.words import BLANK

if TYPE_CHECKING:
    from pipeline.inference.queries import Answer


def filled(sentence: str, answers: list["Answer"]) -> str:
    """A question is followed by its answer."""
    words, sentence = (answer.word for answer in answers), sentence if BLANK.search(sentence) else f"{sentence} _____"
    return BLANK.sub(lambda match: next(words, match[0]), sentence)


def as_json_item(
    video: str, sentence: str, start: float | None, end: float | None, answers: list["Answer"] | Exception
) -> dict[str, Any]:
    asked = {"video": video, "start": start, "end": end, "sentence": sentence}
    if isinstance(answers, Exception):
        return asked | {"error": str(answers), "blanks": []}
    blanks = [
        [
            {"word": word, "probability": round(probability, 5)}
            for word, probability in zip(answer.words, answer.probabilities, strict=True)
        ]
        for answer in answers
    ]
    return asked | {
        "filled": filled(sentence, answers),
        "blanks": blanks,
        "unsure": [answer.unsure for answer in answers],
    }
