"""Answers with no training: a vision-language model proposes words for the clip, and judges the sentence with each."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.blueprint import Blueprint
from models.errors import ModelError
from models.free_text import answer_in, problem_of
from models.learning.feature_bank import FeatureBank
from models.learning.fit_inputs import FitInputs
from models.method_settings import VisionLanguageConfig
from models.methods import filled_sentences as sentences
from models.methods.base import Method
from models.methods.grounded_zero_shot import GroundedZeroShot
from models.methods.lm_zero_shot import LmZeroShot
from models.methods.rankings import Candidates, Rankings, interleave
from models.pretrained.captioner import Captioner
from models.pretrained.chat_model import check_memory, check_takes_stored_tokens, outline_chat_model
from models.pretrained.chat_prompt import SeenClip
from models.pretrained.conversation import Conversation
from models.pretrained.next_words import Place, Words, completed, next_words
from models.pretrained.viewing import Viewing
from models.pretrained.word_fit import WordFit
from models.questions import Question, fill_in_order
from vfib_common.text import fold

Blank = dict[str, float]
"""Words with their probabilities, the best first."""
_ALL = 1 << 20
# Chosen on validation clips of MSVD.
_TOKENS_PROPOSED = 200
_SPARE_WORDS = 2
"""Beside `candidates`, for the image-text model to choose from. As many more are the likeliest by the clip alone."""
_TOKENS_AFTER_THE_BLANK = 3
_SHARE_OF_THE_JUDGED = 0.8
"""How often the right word is among them."""


class _Answer(NamedTuple):
    words: Blank
    attention_T: Tensor


class Rescoring(Method):
    """score = the word's fit in the sentence + evidence + weight * log P(the word and what follows | key frames).

    Only words that the vision-language model might write about this clip are considered, so a language model's idiom
    needs the clip's support. Phrases that it writes are ranked by the last term alone. A question without a blank is
    put to the model as it is, and the last term is for the letter of each option.
    """

    views: ClassVar[tuple[str, ...]] = ("frames",)
    optional_views: ClassVar[tuple[str, ...]] = (sentences.PICTURE_TOKENS,)
    reads_pictures: ClassVar[bool] = True
    learns = False
    text_only_control = "vlm-text"
    settings_classes = (VisionLanguageConfig,)
    unread_settings: ClassVar[tuple[str, ...]] = ("vlm.rank", "vlm.training_clips", "vlm.new_words")
    uses_language_model = True
    uses_image_text_model: ClassVar[bool] = True
    can_use_several_gpus = True

    @classmethod
    def check(cls, blueprint: Blueprint) -> None:
        if cls.uses_image_text_model:
            GroundedZeroShot.check(blueprint)
        outline_chat_model(blueprint.settings_of(VisionLanguageConfig))

    @classmethod
    def check_device(cls, blueprint: Blueprint, device: torch.device) -> None:
        check_memory(blueprint.settings_of(VisionLanguageConfig), device)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self._config = blueprint.settings_of(VisionLanguageConfig)
        self._grounded = GroundedZeroShot(blueprint) if self.views else LmZeroShot(_of_lm_zero_shot(blueprint))
        self._fit = WordFit(self._grounded.encoder)
        assert blueprint.lm is not None
        self._someone = blueprint.lm.someone

    @classmethod
    def frames_read(cls, blueprint: Blueprint) -> int:
        return blueprint.settings_of(VisionLanguageConfig).frames

    @cached_property
    def _captioner(self) -> Captioner:
        return Captioner(self._config)

    def fit(self, inputs: FitInputs) -> None:
        if sentences.PICTURE_TOKENS in self.blueprint.widths:
            check_takes_stored_tokens(self._config, self._captioner.empty_model)
        self._grounded.fit(inputs)

    def answer(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        parts, rows = [], _by_kind(questions)
        if filling := [questions[row] for row in rows[0]]:
            found = self._by_clip(filling, bank, partial(self._fill, filling, bank))
            attention = {view: torch.stack([each.attention_T for each in found]) for view in self.views}
            parts.append(replace(Rankings.from_probabilities([each.words for each in found]), attention=attention))
        if asking := [questions[row] for row in rows[1]]:
            parts.append(self._replies(asking, bank))
        return interleave(parts, rows)

    def rescore(self, questions: Sequence[Question], bank: FeatureBank, candidates: Candidates) -> Rankings:
        """A cascade's words are judged by the vision-language model alone: the cascade has another method's scores."""
        blanks, attention = [dict.fromkeys(own, 1 / len(own)) for own in candidates], {}
        if all(question.choices for question in questions):
            grounded = self._grounded.rescore(questions, bank, candidates)
            blanks, attention = grounded.top(_ALL), grounded.attention
        for rows, judge in zip(_by_kind(questions), (self._judge_sentences, self._judge_options), strict=True):
            asked, own = [questions[row] for row in rows], [blanks[row] for row in rows]
            for row, likelihood_K in zip(rows, self._by_clip(asked, bank, partial(judge, asked, own)), strict=True):
                scores_K = torch.tensor(list(blanks[row].values())).log() + self._config.weight * likelihood_K
                blanks[row] = dict(zip(blanks[row], self._probabilities(scores_K).tolist(), strict=True))
        return replace(Rankings.from_probabilities(blanks), attention=attention)

    def state(self) -> dict[str, Any]:
        return self._grounded.state()

    def load_state(self, state: dict[str, Any]) -> None:
        self._grounded.load_state(state)

    def _by_clip(
        self, questions: Sequence[Question], bank: FeatureBank, work: Callable[..., Sequence[Any]]
    ) -> list[Any]:
        """For questions that all have a blank, or all have none. A failed clip has only its text."""

        @torch.no_grad()
        def reporting(viewing: Viewing, rows: list[int], prompts: list[int]) -> Sequence[Any]:
            found = work(viewing, rows, prompts)
            self.advance(len(rows))
            return found

        seen, asks = partial(self._seen, bank) if self.views else None, any(each.text for each in questions)
        return sentences.answer_by_clip(self._captioner, questions, bank, seen, reporting, for_questions=asks)

    def _seen(self, bank: FeatureBank, clip_id: str) -> SeenClip:
        if sentences.PICTURE_TOKENS not in self.blueprint.widths:
            return SeenClip(bank.frames(clip_id, self._config.frames))
        stored = sentences.stored_tokens(bank, clip_id)
        frames = bank.frames(clip_id, len(stored.shown)) if len(stored.shown) > 1 else ()
        return stored._replace(seconds=tuple(frame.seconds for frame in frames))

    def _probabilities(self, scores_K: Tensor) -> Tensor:
        return (scores_K.double() / self._config.temperature).softmax(0)

    def _fill(
        self, questions: Sequence[Question], bank: FeatureBank, viewing: Viewing, rows: list[int], prompts: list[int]
    ) -> list[_Answer]:
        """A sentence's blanks are written in from left to right, as the model reads."""
        own = [questions[row] for row in rows]
        found = self._fill_at_once(own, prompts, viewing, bank)

        def ask_again(numbers: list[int], changed: list[Question]) -> None:
            again = self._fill_at_once(changed, [prompts[at] for at in numbers], viewing, bank)
            for at, answer in zip(numbers, again, strict=True):
                found[at] = answer

        fill_in_order(own, lambda at: (-own[at].target, next(iter(found[at].words))), ask_again)
        return found

    def _fill_at_once(
        self, questions: Sequence[Question], prompts: Sequence[int], viewing: Viewing, bank: FeatureBank
    ) -> list[_Answer]:
        config, answers = self._config, self.blueprint.answers
        places = [
            sentences.place_before_other_blanks(*both, self._someone) for both in zip(questions, prompts, strict=True)
        ]
        proposed = self._propose(questions, places, viewing, bank.device)
        fits, evidence = self._fit.of(questions, proposed, bank.device), self._evidence(questions, proposed, bank)
        priors, in_frames = [], []
        for words, fit_K, evidence_KT in zip(proposed, fits, evidence, strict=True):
            prior_K = fit_K + evidence_KT.amax(1).nan_to_num(neginf=0)
            best = _best(words, prior_K + config.weight * torch.tensor(list(words.values())), config.candidates)
            priors.append({word: prior_K[at] for word, at in best.items()})
            in_frames.append({fold(word): evidence_KT[at] for word, at in best.items()})
        judged = [sentences.with_phrases(viewing, *both, config.max_words) for both in zip(places, priors, strict=True)]
        is_words = config.max_words == 1
        likelihoods = sentences.likelihoods(viewing, places, judged, _TOKENS_AFTER_THE_BLANK if is_words else None)
        found = []
        for texts, prior, of_word, likelihood_K in zip(judged, priors, in_frames, likelihoods, strict=True):
            scores_K = config.weight * likelihood_K + (torch.stack(list(prior.values())) if is_words else 0)
            chances_K = self._probabilities(scores_K) * (1 if len(texts) >= len(answers) > 0 else _SHARE_OF_THE_JUDGED)
            blank = dict(sorted(zip(map(fold, texts), chances_K.tolist(), strict=True), key=lambda item: -item[1]))
            for_best_T = of_word[next(word for word in (*blank, *of_word) if word in of_word)]
            found.append(_Answer(blank, for_best_T.softmax(0).nan_to_num()))
        return found

    def _propose(
        self, questions: Sequence[Question], places: Sequence[Place], viewing: Viewing, device: torch.device
    ) -> list[Words]:
        """A few of the words that the model would write after the text before the blank: those that fit best."""
        config, answers = self._config, self.blueprint.answers
        likely = next_words(viewing, places, _TOKENS_PROPOSED, answers)
        if not all(likely):
            raise ModelError(f"{config.model} writes no word where a blank is; choose another {config.flag}")
        chosen = []
        for words, fit_K in zip(likely, self._fit.of(questions, likely, device), strict=True):
            best = _best(
                words, fit_K + config.weight * torch.tensor(list(words.values())), config.candidates + _SPARE_WORDS
            )
            chosen.append({word: words[word] for word in (*best, *list(words)[:_SPARE_WORDS])})
        return chosen if answers else completed(viewing, places, chosen)

    def _evidence(self, questions: Sequence[Question], words: Sequence[Words], bank: FeatureBank) -> list[Tensor]:
        """For each blank, (words, T): how much each key frame speaks for each word. -inf where there is no frame."""
        if not isinstance(self._grounded, GroundedZeroShot):
            return [torch.zeros(len(own), 1) for own in words]
        folded = [fold(word) for own in words for word in own]
        vectors_ND = self.blueprint.model.evidence_weight * self._grounded.embeddings.evidence_vectors(
            folded, bank.device
        )
        view = bank.read(question.clip_id for question in questions)[self.views[0]]
        frames_BTD, real_BT = functional.normalize(view.values_BTD.float().cpu(), dim=2), view.real_BT().cpu()
        of_blanks = zip(vectors_ND.split(list(map(len, words))), frames_BTD, real_BT, strict=True)
        return [(own_KD @ frames_TD.T).masked_fill(~real_T, -torch.inf) for own_KD, frames_TD, real_T in of_blanks]

    def _judge_sentences(
        self, questions: Sequence[Question], blanks: list[Blank], viewing: Viewing, rows: list[int], prompts: list[int]
    ) -> Sequence[Tensor]:
        own = [blanks[row] for row in rows]
        best = [next(iter(blank)) for blank in own]
        places = sentences.places_of([questions[row] for row in rows], prompts, best, self._someone)
        return sentences.likelihoods(viewing, places, own)

    def _judge_options(
        self, questions: Sequence[Question], blanks: list[Blank], viewing: Viewing, rows: list[int], prompts: list[int]
    ) -> list[Tensor]:
        asked = [(prompt, questions[row].among(list(blanks[row]))) for row, prompt in zip(rows, prompts, strict=True)]
        scores = Conversation(viewing, self._captioner.prompts.ending).choose(asked)
        return [torch.tensor([own[choice] for choice in blanks[row]]) for row, own in zip(rows, scores, strict=True)]

    def _replies(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        def reply(viewing: Viewing, rows: list[int], prompts: list[int]) -> list[tuple[str, float]]:
            asked = [(prompt, questions[row]) for row, prompt in zip(rows, prompts, strict=True)]
            return Conversation(viewing, self._captioner.prompts.ending).reply(asked)

        blanks, notes = [], {"reply": list[str](), "problem": list[str]()}
        for question, (text, probability) in zip(questions, self._by_clip(questions, bank, reply), strict=True):
            blanks.append({(answer := answer_in(text, question, self.blueprint.answers)): probability})
            notes["reply"].append(text)
            notes["problem"].append("" if answer else problem_of(text, question))
        return replace(Rankings.from_probabilities(blanks), notes=notes)


class RescoringText(Rescoring):
    """The text-only control: the same language model proposes, and the same model judges, with no pictures."""

    views = optional_views = ()
    reads_pictures = uses_image_text_model = False
    unread_settings = (*Rescoring.unread_settings, "vlm.frames", "vlm.as_video")


def _of_lm_zero_shot(blueprint: Blueprint) -> Blueprint:
    return blueprint.model_copy(update={"model": blueprint.model.model_copy(update={"variant": "lm-zero-shot"})})


def _by_kind(questions: Sequence[Question]) -> list[list[int]]:
    """The rows of the sentences with a blank, and those of the questions without one."""
    return [[row for row, each in enumerate(questions) if bool(each.text) == asks] for asks in (False, True)]


def _best(words: Collection[str], scores_K: Tensor, count: int) -> dict[str, int]:
    """The best words with their places. Of several spellings of one word, only the best counts."""
    listed, best = list(words), dict[str, int]()
    for at in scores_K.argsort(descending=True, stable=True).tolist():
        if len(best) == count:
            break
        best.setdefault(fold(listed[at]), at)
    return {listed[at]: at for at in best.values()}
