"""Answers of several words, written by a vision-language model as it goes on from the text before the blank."""

import re

import torch

from models.pretrained.viewing import Viewing

_BEAMS = 5
_TOKENS_PER_WORD = 3
_PHRASE = re.compile(r" ?(?:\w[\w'’-]* ?)*")


def write_phrases(viewing: Viewing, left: str, max_words: int) -> list[str]:
    """Every run of whole words that a beam search passes through.

    It does not see the text after the blank, so it cannot know where to stop. Scoring the filled sentences does that.
    """
    (start,) = viewing.tokenise([left.rstrip()]) if left else [()]
    beams: dict[tuple[int, ...], float] = {(): 0.0}
    phrases: dict[str, None] = {}
    for _ in range(_TOKENS_PER_WORD * max_words + 1):
        written = list(beams)
        totals_BV = torch.tensor(list(beams.values()))[:, None] + viewing.next_tokens([start + row for row in written])
        totals, places = totals_BV.flatten().topk(min(_BEAMS, int(totals_BV.isfinite().sum())))
        beams = {}
        for total, place in zip(totals.tolist(), places.tolist(), strict=True):
            beam, token = divmod(place, totals_BV.shape[1])
            row = (*written[beam], token)
            text = viewing.spell(start + row)[len(viewing.spell(start)) :]
            if left.endswith(" ") and not text.startswith(" "):  # it lengthens the word before the blank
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
