"""Questions to a vision-language model that has read clips. Each is a chat of its own that goes on from its clip."""

import math
from collections.abc import Iterator, Sequence

import torch

from models.pretrained.trees import Text, Tokens
from models.pretrained.viewing import Viewing
from models.questions import Question
from models.replies.choices import LETTERS
from models.requests import has_letters, request_for

_MOST_TOKENS = 32
_LETTER_FORMS = ("{}", "Answer: {}")

Asked = tuple[int, Question]
"""With the number of its clip's prompt."""


class Conversation:
    def __init__(self, viewing: Viewing, ending: str) -> None:
        """The `viewing` stops where the user's text begins. `ending` closes that text, and opens the model's turn."""
        self._viewing = viewing
        self._ending: list[int] = viewing.tokenizer(ending, add_special_tokens=False).input_ids

    def choose(self, asked: Sequence[Asked]) -> list[dict[str, float]]:
        """The log-probability of each choice: by its letter or, if there are too few letters, by its mean token."""
        found: list[dict[str, float]] = [{}] * len(asked)
        requests = [(prompt, request_for(each) if has_letters(each) else each.text) for prompt, each in asked]
        for rows, turns in self._turns(requests):
            replies = [turns.tokenise(_possible_replies(asked[row][1])) for row in rows]
            totals_N = turns.totals([Text(at, tokens) for at, own in enumerate(replies) for tokens in own]).cpu()
            for row, own, totals_K in zip(rows, replies, totals_N.split(list(map(len, replies))), strict=True):
                if has_letters(question := asked[row][1]):
                    scores_K = totals_K.view(-1, len(_LETTER_FORMS)).logsumexp(1)
                else:
                    scores_K = totals_K / torch.tensor(list(map(len, own)))
                found[row] = dict(zip(question.choices, scores_K.log_softmax(0).tolist(), strict=True))
        return found

    def reply(self, asked: Sequence[Asked]) -> list[tuple[str, float]]:
        """Its likeliest replies, token by token, each with the mean probability of a token."""
        found, stops = [("", 0.0)] * len(asked), {*self._viewing.tokenizer.all_special_ids, *self._ending[:1]}
        for rows, turns in self._turns([(prompt, request_for(question)) for prompt, question in asked]):
            written: list[Tokens] = [()] * len(rows)
            totals, writing = [0.0] * len(rows), list(range(len(rows)))
            while writing := [at for at in writing if len(written[at]) < _MOST_TOKENS]:
                scores_B, tokens_B = turns.next_tokens([Text(at, written[at]) for at in writing]).max(1)
                for at, score, token in zip(list(writing), scores_B.tolist(), tokens_B.tolist(), strict=True):
                    if token in stops:
                        writing.remove(at)
                    else:
                        written[at], totals[at] = (*written[at], token), totals[at] + score
            for row, tokens, total in zip(rows, written, totals, strict=True):
                found[row] = turns.spell(tokens).strip(), math.exp(total / max(1, len(tokens)))
        return found

    def _turns(self, requests: Sequence[tuple[int, str]]) -> Iterator[tuple[list[int], Viewing]]:
        """A user's own "<image>" is text."""
        as_text = {"add_special_tokens": False, "split_special_tokens": True}
        texts = [
            Text(prompt, (*self._viewing.tokenizer(text, **as_text).input_ids, *self._ending))
            for prompt, text in requests
        ]
        return self._viewing.followed_by(texts)


def _possible_replies(question: Question) -> Sequence[str]:
    if has_letters(question):
        return [form.format(letter) for letter in LETTERS[: len(question.choices)] for form in _LETTER_FORMS]
    return question.options or question.choices
