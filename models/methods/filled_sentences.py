"""A blank's sentence with a word written in, and how likely a vision-language model finds it."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from models.learning.feature_bank import FeatureBank
from models.pretrained.captioner import Captioner
from models.pretrained.chat_prompt import SeenClip
from models.pretrained.next_words import Place, write_phrases
from models.pretrained.prompts import make_prompt
from models.pretrained.trees import Text, shared_length
from models.pretrained.viewing import Viewing
from models.questions import Question, rows_by_sentence
from vfib_common.text import fold

PICTURE_TOKENS = "picture_tokens"
"""The view with the output of the model's vision tower."""

_BLANK = "\0"
_TEXT_ONLY_ROWS = 512
"""Without video all questions would share one prompt, and be one batch."""
_Result = TypeVar("_Result")


def answer_by_clip(
    captioner: Captioner,
    questions: Sequence[Question],
    bank: FeatureBank,
    seen: Callable[[str], SeenClip] | None,
    work: Callable[[Viewing, list[int], list[int]], Sequence[_Result]],
    *,
    for_questions: bool = False,
) -> list[_Result]:
    """A result for each question, from one reading of each clip. `seen` gives a clip's pictures, if it gets any.

    `work` gets a viewing of some clips, the rows of their questions, and each row's prompt in that viewing.
    """
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, question in enumerate(questions):
        name = question.clip_id if seen else str(row // _TEXT_ONLY_ROWS if len(question.pieces) < 3 else "")
        groups[name, question.context].append(row)
    rows_of_clips, results = list(groups.values()), dict[int, _Result]()

    def answer_batch(viewing: Viewing, clips: slice) -> None:
        rows = [row for own in rows_of_clips[clips] for row in own]
        prompts = [prompt for prompt, own in enumerate(rows_of_clips[clips]) for _ in own]
        results.update(zip(rows, work(viewing, rows, prompts), strict=True))

    clips = ((seen(clip_id) if seen else SeenClip())._replace(dialogue=context) for clip_id, context in groups)
    captioner.for_each_batch(clips, bank.device, answer_batch, for_questions=for_questions)
    return [results[row] for row in range(len(questions))]


def stored_tokens(bank: FeatureBank, clip_id: str) -> SeenClip:
    steps = bank.read([clip_id])[PICTURE_TOKENS]
    return SeenClip(steps.values_BTD[0, : int(steps.counts_B[0])])


def places_of(questions: Sequence[Question], prompts: Iterable[int], words: Sequence[str], someone: str) -> list[Place]:
    """Each question has one of the `words`, which stands in its blank when another of its sentence is asked."""
    known = {
        row: {questions[other].target: words[other] for other in rows}
        for rows in rows_by_sentence(questions)
        for row in rows
    }
    places = []
    for row, (question, prompt) in enumerate(zip(questions, prompts, strict=False)):
        filled = known.get(row, {}) | {question.target: _BLANK}
        text = "".join(piece.replace(_BLANK, "") + filled.get(at, "") for at, piece in enumerate(question.pieces))
        places.append(Place(prompt, *make_prompt(text.split(_BLANK), _BLANK, someone).split(_BLANK)))
    return places


def place_before_other_blanks(question: Question, prompt: int, someone: str) -> Place:
    """Its right side ends at the next blank, since the sentence makes no sense with that left out."""
    pieces = make_prompt([piece.replace(_BLANK, "") for piece in question.pieces], _BLANK, someone).split(_BLANK)
    left = re.sub(" +", " ", "".join(pieces[: question.target + 1]))
    return Place(prompt, left, pieces[question.target + 1].rstrip())


def with_phrases(viewing: Viewing, place: Place, words: Iterable[str], max_words: int) -> list[str]:
    """The words and, if `max_words` is above 1, the phrases that the model writes for the blank."""
    phrases = write_phrases(viewing, place, max_words) if max_words > 1 else ()
    return list(dict.fromkeys([*words, *map(fold, phrases)]))


def likelihoods(
    viewing: Viewing, places: Sequence[Place], candidates: Sequence[Collection[str]], tokens_after: int | None = None
) -> Sequence[Tensor]:
    """For each blank, the log-probability of its sentence with each candidate, but for the beginning that they share.

    With `tokens_after`, the sentence is read only that far past the blank.
    """
    pairs = [(place, word) for place, words in zip(places, candidates, strict=True) for word in words]
    rows = viewing.tokenise([place.filled(word) for place, word in pairs])
    if tokens_after is not None:
        ends = viewing.tokenise([place.up_to(word) for place, word in pairs])
        rows = [tokens[: len(end) + tokens_after] for tokens, end in zip(rows, ends, strict=True)]
    texts, starts = [Text(place.prompt, tokens) for (place, _), tokens in zip(pairs, rows, strict=True)], list[int]()
    counts = list(map(len, candidates))
    for count in counts:
        own = rows[len(starts) : len(starts) + count]
        starts += [min(shared_length(own[0][:-1], tokens[:-1]) for tokens in own)] * count
    with torch.no_grad():
        return viewing.totals(texts, starts).cpu().split(counts)
