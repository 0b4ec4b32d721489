"""The words and phrases that a vision-language model would write next, after the text before a blank."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from models.pretrained.trees import Text
from models.pretrained.viewing import Viewing

_MOST_TOKENS_IN_A_WORD = 5
_LEAST_CHANCE_TO_GO_ON = 0.15

Words = dict[str, float]
"""As they are spelt in their place, each with its log-probability. The likeliest comes first."""


class Place(NamedTuple):
    """A blank in a sentence about one of a viewing's clips."""

    prompt: int
    left: str
    right: str = ""

    def written(self, word: str) -> str:
        """The word as it is spelt here."""
        return word if self.left else word[:1].upper() + word[1:]

    def up_to(self, word: str) -> str:
        return self.left + self.written(word)

    def filled(self, word: str) -> str:
        return self.up_to(word) + self.right


def next_words(viewing: Viewing, places: Sequence[Place], count: int, among: Sequence[str] = ()) -> list[Words]:
    """For each place, the words of the `count` likeliest tokens, or the `count` likeliest `among` some words.

    Either way only a word's first token is judged. Scoring the filled sentence then reads it all.
    """
    scores_BV = _after(viewing, places, [place.left.rstrip() for place in places])
    gaps = [" " * place.left.endswith(" ") if place.left else viewing.gap for place in places]
    if among:
        found = []
        for place, gap, scores_V in zip(places, gaps, scores_BV, strict=True):
            scores_A = scores_V[_first_tokens(viewing.tokenizer, tuple(among), gap, opens=not place.left)].cpu()
            order = scores_A.argsort(descending=True, stable=True)[:count]
            found.append(dict(zip([among[at] for at in order.tolist()], scores_A[order].tolist(), strict=True)))
        return found
    scores_BK, tokens_BK = scores_BV.topk(min(count, scores_BV.shape[1]))
    return [
        {word: score for token, score in zip(*best, strict=True) if (word := _word_of(viewing.tokenizer, token, gap))}
        for gap, *best in zip(gaps, tokens_BK.tolist(), scores_BK.tolist(), strict=True)
    ]


def completed(viewing: Viewing, places: Sequence[Place], begun: Sequence[Words]) -> list[Words]:
    """These words and the longer ones that the model would make of them, such as "skateboard" of "skate"."""
    found = [dict(words) for words in begun]
    growing = [(row, word) for row, words in enumerate(begun) for word in words]
    for _ in range(_MOST_TOKENS_IN_A_WORD - 1):
        if not growing:
            break
        texts = [places[row].up_to(word) for row, word in growing]
        scores_NK, tokens_NK = _after(viewing, [places[row] for row, _ in growing], texts).topk(3)
        longer = []
        for (row, word), *best in zip(growing, scores_NK.exp().tolist(), tokens_NK.tolist(), strict=True):
            before, left_over = found[row][word], 1.0
            for chance, token in zip(*best, strict=True):
                if chance > _LEAST_CHANCE_TO_GO_ON and (rest := _word_of(viewing.tokenizer, token, "")):
                    found[row][word + rest], left_over = before + math.log(chance), left_over - chance
                    longer.append((row, word + rest))
            found[row][word] = before + math.log(max(left_over, 1e-3))
        growing = longer
    return [dict(sorted(words.items(), key=lambda item: -item[1])) for words in found]


def _after(viewing: Viewing, places: Sequence[Place], texts: Sequence[str]) -> torch.Tensor:
    rows = zip(places, viewing.tokenise(texts), strict=True)
    return viewing.next_tokens([Text(place.prompt, tokens) for place, tokens in rows])


@lru_cache(1 << 17)
def _word_of(tokenizer: Any, token: int, gap: str) -> str:
    """Empty unless the token is letters or digits after this gap. Some tokenizers drop a space at a text's start."""
    lead = _tokens_of_a_word(tokenizer)
    text = tokenizer.decode([*lead, token], clean_up_tokenization_spaces=False)[len(tokenizer.decode(lead)) :]
    return text.removeprefix(gap) if text.startswith(gap) and text.removeprefix(gap).isalnum() else ""


@lru_cache(16)
def _tokens_of_a_word(tokenizer: Any) -> list[int]:
    return tokenizer("a", add_special_tokens=False).input_ids


@lru_cache(16)
def _first_tokens(tokenizer: Any, words: tuple[str, ...], gap: str, *, opens: bool) -> torch.Tensor:
    texts = [gap + Place(0, "" if opens else " ").written(word) for word in words]
    rows = tokenizer(texts, add_special_tokens=False, split_special_tokens=True).input_ids
    return torch.tensor([row[0] for row in rows])


_BEAMS = 5
_TOKENS_PER_WORD = 3
_PHRASE = re.compile(r" ?(?:\w[\w'’-]* ?)*")


def write_phrases(viewing: Viewing, place: Place, max_words: int) -> list[str]:
    """Every run of whole words that a beam search passes through.

    It does not see the text after the blank, so it cannot know where to stop. Scoring the filled sentences does that.
    """
    (start,) = viewing.tokenise([place.left.rstrip()])
    beams: dict[tuple[int, ...], float] = {(): 0.0}
    phrases: dict[str, None] = {}
    for _ in range(_TOKENS_PER_WORD * max_words + 1):
        written = list(beams)
        next_BV = viewing.next_tokens([Text(place.prompt, start + row) for row in written]).cpu()
        totals_BV = torch.tensor(list(beams.values()))[:, None] + next_BV
        totals, numbers = totals_BV.flatten().topk(min(_BEAMS, int(totals_BV.isfinite().sum())))
        beams = {}
        for total, number in zip(totals.tolist(), numbers.tolist(), strict=True):
            beam, token = divmod(number, totals_BV.shape[1])
            row = (*written[beam], token)
            text = viewing.spell(start + row)[len(viewing.spell(start)) :]
            if place.left.endswith(" ") and not text.startswith(" "):  # it lengthens the word before the blank
                continue
            match = _PHRASE.match(text)
            assert match is not None
            words, goes_on = match[0].split(), match[0] == text
            whole = words[:-1] if goes_on and not text.endswith(" ") else words
            phrases |= {" ".join(whole[:count]): None for count in range(1, min(len(whole), max_words) + 1)}
            if goes_on and len(whole) < max_words:
                beams[row] = total
        if not beams:
            break
    return list(phrases)
