"""Judging captions with no training: how well each fits its clip, which word is doubtful, and a better one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.errors import QuestionError
from models.learning.feature_bank import FeatureBank
from models.methods.grounded_zero_shot import GroundedZeroShot
from models.questions import Question
from vfib_common.text import fold

# Chosen on validation clips of MSVD, half of whose captions were spoilt, for SigLIP 2 B/16 and roberta-base.
_SENTENCE_WEIGHT = 0.6
_WORD_ODDS = (0.7, 1.1)
_CLIP_ODDS = (0.68, 7.2)
"""The slope and the midpoint of the logistic curve that turns a score into a fit."""
_WORDS_AT_ONCE = 64


class Caption(NamedTuple):
    clip_id: str
    text: str
    words: Sequence[tuple[int, int]]
    """The character ranges of those to judge."""

    def question(self, start: int, end: int) -> Question:
        return Question((self.text[:start], self.text[end:]), clip_id=self.clip_id)


class Judgement(NamedTuple):
    fit: float | None
    """From 0 to 1."""
    words: Sequence[tuple[int, int, float]] = ()
    """Each one's character range and fit, the most doubtful first."""
    suggestion: str = ""
    problem: str = ""
    """Why there is no fit."""


class CaptionJudge(GroundedZeroShot):
    """fit = the fit of the whole caption * the fit of its worst word.

    The first comes from the image-text model's logit for the caption. It finds a caption of another clip, and barely
    notices one wrong word. A word's score is its logit in the key frame that shows it best, above that of an average
    visible word, plus how much likelier the rest of the sentence makes it than it is anyway. So rarity costs nothing.
    """

    @torch.no_grad()
    def judge(self, captions: Sequence[Caption], bank: FeatureBank) -> list[Judgement]:
        problems = list(map(self._problem_of, captions))
        judged = iter(
            self._judge([each for each, problem in zip(captions, problems, strict=True) if not problem], bank)
        )
        return [Judgement(None, problem=problem) if problem else next(judged) for problem in problems]

    def _problem_of(self, caption: Caption) -> str:
        try:
            self.encoder.tokenise([Question((f"{caption.text} ", ""))])
        except QuestionError as error:
            return str(error)
        return ""

    def _judge(self, captions: Sequence[Caption], bank: FeatureBank) -> list[Judgement]:
        if not captions:
            return []
        device = bank.device
        self._use_words(self._own_words)
        visible = [self._words[at] for at in self._visible(device)]
        average_D = self.embeddings.evidence_vectors(visible, device).mean(0)
        words = [caption.text[start:end] for caption in captions for start, end in caption.words]
        counts = [len(caption.words) for caption in captions]
        words_WD = self.embeddings.evidence_vectors([*map(fold, words), visible[0]], device)[:-1] - average_D
        sentences_BD = self.embeddings.sentence_vectors([fold(each.text).rstrip(".") for each in captions], device)
        expected_W = self._expectedness(
            [each.question(*word) for each in captions for word in each.words], words, device
        )

        view, found = bank.read(caption.clip_id for caption in captions)[self.views[0]], []
        frames_BTD = functional.normalize(view.values_BTD.float().cpu(), dim=2)
        for at, (own_WD, own_W) in enumerate(zip(words_WD.split(counts), expected_W.split(counts), strict=True)):
            frames_TD = frames_BTD[at, : int(view.counts_B[at])]
            fits = _fit((own_WD @ frames_TD.T).amax(1) + _SENTENCE_WEIGHT * own_W, *_WORD_ODDS).tolist()
            fit = float(_fit((frames_TD @ sentences_BD[at]).mean(), *_CLIP_ODDS)) * min(fits, default=1)
            ranked = sorted(zip(fits, captions[at].words, strict=True))
            found.append(Judgement(_rounded(fit), [(*word, _rounded(own)) for own, word in ranked]))
        return self._with_suggestions(captions, found, bank)

    def _expectedness(self, questions: Sequence[Question], words: Sequence[str], device: torch.device) -> Tensor:
        """log P(word | the rest of its sentence) - log P(word), but for a constant.

        A tokenizer numbers its tokens from the commonest on, so by Zipf's law P(word) goes as 1 / its number.
        """
        self._network.to(device).eval()
        scores = []
        for first in range(0, len(words), _WORDS_AT_ONCE):
            batch = slice(first, first + _WORDS_AT_ONCE)
            for log_probability, tokens in self.encoder.read_words(questions[batch], words[batch]):
                rank = tokens[0] + 1 if len(tokens) == 1 else self.encoder.output.out_features
                scores.append(log_probability + math.log(rank))
        return torch.tensor(scores)

    def _with_suggestions(
        self, captions: Sequence[Caption], found: list[Judgement], bank: FeatureBank
    ) -> list[Judgement]:
        """The best answer for a blank in the doubtful word's place that the caption does not have already."""
        if rows := [at for at, each in enumerate(found) if each.words]:
            rankings = self.answer([captions[at].question(*found[at].words[0][:2]) for at in rows], bank)
            for at, best in zip(rows, rankings.top(20), strict=True):
                used = {fold(captions[at].text[start:end]) for start, end in captions[at].words}
                found[at] = found[at]._replace(suggestion=next((word for word in best if word not in used), ""))
        return found


def _fit(score: Tensor, slope: float, midpoint: float) -> Tensor:
    return torch.sigmoid(slope * (score.double() - midpoint))


def _rounded(fit: float) -> float:
    """To four figures, so that the worst ones do not all tie at 0."""
    return float(f"{fit:.4g}")
