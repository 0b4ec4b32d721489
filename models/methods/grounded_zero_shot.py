"""Answers with no training: a language model says which words fit, and an image-text model which are in the clip."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.blueprint import Blueprint
from models.learning.feature_bank import FeatureBank
from models.learning.fit_inputs import FitInputs
from models.learning.scoring import predict_at_once
from models.methods.base import Method
from models.methods.rankings import Candidates, Rankings, rank_candidates
from models.networks.language import ZeroShotEncoder
from models.networks.network import Network
from models.pretrained import hub
from models.pretrained.kept import KeptFile
from models.pretrained.word_embeddings import WordEmbeddings
from models.questions import Question, fill_in_order

CANDIDATES = 20
"""Without a list of answers, how many of the language model's best words are looked for beside the visible ones."""
_WORDS_KEPT = 100
_QUESTIONS_AT_ONCE = 1024
_VISIBLE = (
    *("A photo of a _.", "A photo of some _.", "The _ runs across the field.", "A young _ smiles at the camera."),
    *("She picks up a _ from the table.", "He drives a _.", "They are standing in the _.", "A man is eating _."),
    *("A man is _ outside.", "A woman is _ something in the kitchen.", "The boy is playing _.", "He wears a _ shirt."),
)
"""The language model's best words for these sentences are things, people, places, actions and colours."""
_VISIBLE_FOR_EACH = 80


class _Proposal(NamedTuple):
    words: Sequence[str]
    scores: Tensor
    """The log-probability of each word and, last, that of all the others together."""


class GroundedZeroShot(Method):
    """score = log P(word | sentence) + weight * mean over key frames of cos(frame, "a video of WORD").

    The words are the training answers or, where there are none, all that the language model has one token for. Of
    those, only the best for the sentence and some hundred visible ones are looked for in the clip.
    """

    views = ("frames",)
    learns = False
    text_only_control = "lm-zero-shot"
    uses_language_model = True
    uses_image_text_model = True

    @classmethod
    def check(cls, blueprint: Blueprint) -> None:
        WordEmbeddings(blueprint).check()

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        model = blueprint.model.model_copy(update={"variant": "lm-zero-shot"})
        self._network = Network(blueprint.model_copy(update={"model": model}))
        assert isinstance(self._network.encoder, ZeroShotEncoder)
        self.encoder, self.embeddings = self._network.encoder, WordEmbeddings(blueprint)
        self._words: tuple[str, ...] = ()
        self._proposals: dict[tuple[tuple[str, ...], int, str], _Proposal] = {}
        """Kept for a while, since the shuffled videos ask the same sentences again."""

    @cached_property
    def _own_words(self) -> tuple[str, ...]:
        return self.blueprint.answers or tuple(self.encoder.open_words())

    def fit(self, inputs: FitInputs) -> None:
        """Nothing is learnt. The answers are embedded now, so that every job that answers finds them in the model."""
        if self.blueprint.answers:
            self.embeddings.evidence_vectors(self.blueprint.answers, inputs.bank.device)

    def answer(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        return self._rank(questions, bank, self._own_words, _WORDS_KEPT)

    def rescore(self, questions: Sequence[Question], bank: FeatureBank, candidates: Candidates) -> Rankings:
        return rank_candidates(
            candidates, lambda rows, words: self._rank([questions[row] for row in rows], bank, words, len(words))
        )

    def state(self) -> dict[str, Any]:
        """With the words that it has embedded so far, which a saved model need not embed again."""
        known = self.embeddings.known
        embeddings = {"embeddings": torch.stack(list(known.values()))} if known else {}
        return self._network.own_state() | embeddings | {"embedded": list(known)}

    def load_state(self, state: dict[str, Any]) -> None:
        self.embeddings.known = dict(zip(state.pop("embedded"), state.pop("embeddings", ()), strict=True))
        self._network.load_own_state(state)  # refuses another language model

    def _use_words(self, words: tuple[str, ...]) -> None:
        if words != self._words:
            self.encoder.use_answers(words)
            self._words, self._proposals = words, {}

    def _rank(self, questions: Sequence[Question], bank: FeatureBank, words: tuple[str, ...], count: int) -> Rankings:
        self._use_words(words)
        blanks: list[tuple[dict[str, float], Tensor]] = []
        for first in range(0, len(questions), _QUESTIONS_AT_ONCE):
            blanks += self._answer_at_once(questions[first : first + _QUESTIONS_AT_ONCE], bank, count)
            self.advance(min(_QUESTIONS_AT_ONCE, len(questions) - first))

        def best_answer(row: int) -> tuple[float, str]:
            return max((probability, word) for word, probability in blanks[row][0].items())

        def ask_again(rows: list[int], changed: list[Question]) -> None:
            for row, blank in zip(rows, self._answer_at_once(changed, bank, count), strict=True):
                blanks[row] = blank

        fill_in_order(questions, best_answer, ask_again)
        rankings = Rankings.from_probabilities([probabilities for probabilities, _ in blanks])
        return replace(rankings, attention={self.views[0]: torch.stack([weights for _, weights in blanks])})

    def _answer_at_once(
        self, questions: Sequence[Question], bank: FeatureBank, count: int
    ) -> list[tuple[dict[str, float], Tensor]]:
        """For each question its best words' probabilities, and how much each key frame speaks for the first."""
        proposals = self._propose(questions, bank.device)
        numbers = {word: at for at, word in enumerate(dict.fromkeys(w for each in proposals for w in each.words))}
        vectors_VD = self.blueprint.model.evidence_weight * self.embeddings.evidence_vectors(list(numbers), bank.device)
        view = bank.read(question.clip_id for question in questions)[self.views[0]]
        frames_BTD, blanks = functional.normalize(view.values_BTD.float().cpu(), dim=2), []
        for (words, prior), frames_TD, real in zip(proposals, frames_BTD, view.counts_B.tolist(), strict=True):
            evidence_KT = (vectors_VD @ frames_TD[:real].T)[[numbers[word] for word in words]]
            evidence_K = evidence_KT.sum(1) / max(1, real)  # none in a clip without features
            # The words that were not looked for are taken to be as visible as the average candidate.
            probabilities_K = (prior + functional.pad(evidence_K - evidence_K.mean(), (0, 1))).softmax(0)[:-1]
            best_K, places_K = probabilities_K.topk(min(count, len(words)))
            weights_T = functional.pad(evidence_KT[places_K[0]].softmax(0), (0, len(frames_TD) - real))
            blanks.append(
                ({words[at]: each for at, each in zip(places_K.tolist(), best_K.tolist(), strict=True)}, weights_T)
            )
        return blanks

    def _propose(self, questions: Sequence[Question], device: torch.device) -> list[_Proposal]:
        keys = [(question.pieces, question.target, question.context) for question in questions]
        if len(self._proposals) > 4 * _QUESTIONS_AT_ONCE:
            self._proposals = {}
        if new := {key: question for key, question in zip(keys, questions, strict=True) if key not in self._proposals}:
            is_open = not self.blueprint.answers and self._words is vars(self).get("_own_words")
            visible = self._visible(device) if is_open else []
            for key, scores_V in zip(new, self._priors(list(new.values()), device), strict=True):
                if is_open:
                    places = list({*visible, *scores_V.topk(min(CANDIDATES, len(scores_V))).indices.tolist()})
                    others = scores_V.index_fill(0, torch.tensor(places), -torch.inf).logsumexp(0, keepdim=True)
                    proposal = _Proposal([self._words[at] for at in places], torch.cat([scores_V[places], others]))
                else:
                    proposal = _Proposal(self._words, functional.pad(scores_V, (0, 1), value=-torch.inf))
                self._proposals[key] = proposal
        return [self._proposals[key] for key in keys]

    def _priors(self, questions: Sequence[Question], device: torch.device) -> Tensor:
        no_video = FeatureBank({}, (question.clip_id for question in questions), str(device))
        return predict_at_once(self._network.to(device), questions, no_video).scores_BV

    def _visible(self, device: torch.device) -> list[int]:
        """Their places among all the language model's words."""
        lm = self.blueprint.lm
        assert lm is not None
        file = KeptFile(hub.fetch(lm), _VISIBLE, _VISIBLE_FOR_EACH, len(self._words), lm.preamble)
        if not (places := file.read()[1].get("places")):
            scores_BV = self._priors([Question(tuple(sentence.split("_"))) for sentence in _VISIBLE], device)
            places = scores_BV.topk(min(_VISIBLE_FOR_EACH, len(self._words))).indices.unique().tolist()
            file.write({}, places=places)
        return places


class ShotsZeroShot(GroundedZeroShot):
    """The same with the shots in place of the key frames, for a video-text model such as X-CLIP."""

    views = ("shots",)
