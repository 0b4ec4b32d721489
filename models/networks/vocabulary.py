"""Words for the LSTM models."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import regex
import torch
from icu4py.breakers import WordBreaker

from models.networks.components import Text, pad
from models.questions import Question

PADDING, UNKNOWN, BLANK = range(3)
NUM_RESERVED = 3

_TOKEN = regex.compile(r"\w+(?:['-]\w+)*|\S")
_WITHOUT_SPACES = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]")


def split_words(text: str) -> list[str]:
    """Lower-case words and punctuation. A final stop is dropped, since some files have it and some do not."""
    runs = _TOKEN.findall(unicodedata.normalize("NFC", text).lower().replace("’", "'").rstrip(". "))
    if text.isascii():
        return runs
    return [word for run in runs for word in (WordBreaker(run, "und") if _WITHOUT_SPACES.search(run) else [run])]


def build_vocabulary(training: Sequence[Question], sentences: Sequence[Hashable] | None = None) -> tuple[str, ...]:
    """Words seen twice or more. The others read as UNKNOWN, which gives that embedding something to learn from.

    A sentence counts once, however many blanks it has. `sentences` says which one each question is about; without
    it, questions with the same clip and text are.
    """
    words_of: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for question, sentence in zip(
        training, sentences or [(each.clip_id, each.pieces) for each in training], strict=True
    ):
        words_of[sentence] |= Counter(split_words(" ".join(question.pieces)))
    counts = Counter(word for words in words_of.values() for word in words.elements())
    return tuple(sorted(word for word, count in counts.items() if count > 1))


def tokenise_fragments(questions: Sequence[Question], words: Sequence[str]) -> Text:
    """Both fragments, each read toward the blank (Eq. 2)."""
    numbers = {word: at for at, word in enumerate(words, start=NUM_RESERVED)}
    left, right = [], []
    for question in questions:
        before, after = ([numbers.get(word, UNKNOWN) for word in split_words(text)] for text in question.fragments())
        left.append(before)
        right.append(after[::-1])
    left_lengths_B, right_lengths_B = (torch.tensor([len(row) for row in rows]) for rows in (left, right))
    width_B = torch.maximum(left_lengths_B, right_lengths_B).clamp(min=1)
    return {
        "left_BL": pad(left, int(width_B.max()), PADDING),
        "right_BL": pad(right, int(width_B.max()), PADDING),
        "left_lengths_B": left_lengths_B,
        "right_lengths_B": right_lengths_B,
        "width_B": width_B,
    }
