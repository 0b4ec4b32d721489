"""How well any word fits a blank, by one pass of a masked language model."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from models.learning.devices import frozen_in_bfloat16
from models.networks.language import ZeroShotEncoder
from models.pretrained.prompts import spelling_of
from models.questions import Question
from vfib_common.bfloat16 import bfloat16_pays
from vfib_common.guard import FastPath, current_guard, tensor_error

BFLOAT16_BLANKS = FastPath("bfloat16 for the language model", "float32", 0.15)
LEAST_FIT = -12.0
"""The model has no token for most rare words. It may doubt such a word, but not rule it out."""
_STATES_KEPT = 16_384
_QUESTIONS_AT_ONCE = 256

_Key = tuple[tuple[str, ...], int, str]


class WordFit:
    """A word's fit is the log-probability of its first token at the blank."""

    def __init__(self, encoder: ZeroShotEncoder) -> None:
        self._encoder = encoder
        self._first_tokens: dict[str, tuple[int, ...]] = {}
        """For each of a word's spellings."""
        self._states: dict[_Key, tuple[Tensor, int]] = {}
        """With the blank's spelling. They are kept for a while, since the shuffled videos ask the same again."""

    @torch.no_grad()
    def of(self, questions: Sequence[Question], words: Sequence[Collection[str]], device: torch.device) -> list[Tensor]:
        """For each question, the fit of each of its words."""
        if new := list({word for own in words for word in own} - self._first_tokens.keys()):
            forms = self._encoder.spell(new)
            self._first_tokens |= {word: tuple(form[at][0] for form in forms) for at, word in enumerate(new)}
        states, spellings = zip(*self._read(questions, device), strict=True)
        logs_BW = self._encoder.output(torch.stack(states)).log_softmax(1)
        rows = [row for row, own in enumerate(words) for _ in own]
        tokens = [self._first_tokens[word][at] for own, at in zip(words, spellings, strict=True) for word in own]
        return list(logs_BW[rows, tokens].clamp(min=LEAST_FIT).cpu().split(list(map(len, words))))

    def _read(self, questions: Sequence[Question], device: torch.device) -> list[tuple[Tensor, int]]:
        if len(self._states) > _STATES_KEPT or self._encoder.output.weight.device != device:
            self._states = {}
        self._encoder.to(device).eval()
        keys = [(question.pieces, question.target, question.context) for question in questions]
        new = [pair for pair in dict(zip(keys, questions, strict=True)).items() if pair[0] not in self._states]
        for first in range(0, len(new), _QUESTIONS_AT_ONCE):
            own_keys, batch = zip(*new[first : first + _QUESTIONS_AT_ONCE], strict=True)
            text = self._encoder.tokenise(batch)
            states_BD = self._states_of({name: value.to(device) for name, value in text.items()}, device)
            self._states |= zip(own_keys, zip(states_BD, spelling_of(text).tolist(), strict=True), strict=True)
        return [self._states[key] for key in keys]

    def _states_of(self, text: dict[str, Tensor], device: torch.device) -> Tensor:
        def compute(*, mixed: bool) -> Tensor:
            with frozen_in_bfloat16(device, enabled=mixed):
                return self._encoder(text, {}).float()

        if not bfloat16_pays(self._encoder, device):
            return compute(mixed=False)
        return current_guard().run(
            BFLOAT16_BLANKS, lambda: compute(mixed=True), lambda: compute(mixed=False), tensor_error
        )
