"""A vision-language model that learns to write the training clips' sentences, and so to judge a filled blank."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import torch

from models.blueprint import Blueprint
from models.chunks import sample
from models.examples import Examples
from models.learning.feature_bank import FeatureBank
from models.learning.fit_inputs import Epoch, FitInputs
from models.learning.training import train_in_place
from models.method_settings import VisionLanguageConfig
from models.methods import filled_sentences as sentences
from models.methods.base import Method
from models.methods.rankings import Candidates, Rankings
from models.networks.captions import CaptionWriter
from models.pretrained.adapted_captioner import AdaptedCaptioner
from models.pretrained.chat_model import check_memory, check_takes_stored_tokens
from models.pretrained.next_words import Place, completed, next_words
from models.pretrained.trees import Text
from models.pretrained.viewing import Viewing
from models.questions import Question, rows_by_sentence
from vfib_common.guard import current_guard, guarding
from vfib_common.text import fold

_SOMEONE = "someone"
_TOKENS_FOR_NEW_WORDS = 3
_LEAST_CHANCE_OF_A_NEW_WORD = 0.05
"""As the next word. Judging a less likely one is not worth its time."""
_RECIPE = {"optimizer": "adamw", "epochs": 1, "batch_size": 32, "learning_rate": 1e-3, "weight_decay": 0.01}


class VlmLora(Method):
    """score = log P(the filled sentence | key frames), for the training answers that it would likeliest write next."""

    views: ClassVar[tuple[str, ...]] = (sentences.PICTURE_TOKENS,)
    reads_context = True
    text_only_control = "vlm-lora-text"
    settings_classes = (VisionLanguageConfig,)
    unread_settings: ClassVar[tuple[str, ...]] = (
        "vlm.weight",
        "vlm.temperature",
        "vlm.as_video",
        "train.visual_budget",
    )
    recipe = _RECIPE
    can_use_several_gpus = True
    can_use_several_processes = True
    can_start_from_model = True

    @classmethod
    def check(cls, blueprint: Blueprint) -> None:
        config = blueprint.settings_of(VisionLanguageConfig)
        captioner = AdaptedCaptioner(config)
        if cls.views:
            check_takes_stored_tokens(config, captioner.empty_model)

    @classmethod
    def check_device(cls, blueprint: Blueprint, device: torch.device) -> None:
        check_memory(blueprint.settings_of(VisionLanguageConfig), device, trains=True)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self._config = blueprint.settings_of(VisionLanguageConfig)

    @cached_property
    def _captioner(self) -> AdaptedCaptioner:
        return AdaptedCaptioner(self._config)

    def fit(self, inputs: FitInputs) -> list[Epoch]:
        captions, bank = _captions(inputs.training), inputs.bank
        held_out = _captions(sample(inputs.validation, 1, small=True))
        self._captioner.load_state(inputs.start or {})
        with guarding(current_guard()):
            self._validate(captions[:1], bank)  # settles the precision, which may load the model again
            history = train_in_place(
                CaptionWriter(self.blueprint, self._captioner, captions),
                replace(inputs, training=Examples(captions, [""] * len(captions)), start=None),
                validate=partial(self._validate, held_out, bank),
            )
        self._captioner.keep_adapters()
        return history

    @torch.no_grad()
    def _validate(self, captions: Sequence[Question], bank: FeatureBank) -> Epoch:
        """By the loss alone: answering the blanks would take several times as long."""

        def totals(viewing: Viewing, rows: list[int], prompts: list[int]) -> list[float]:
            tokens = viewing.tokenise([captions[row].pieces[0] for row in rows])
            return viewing.totals(list(map(Text, prompts, tokens))).tolist()

        return {"val_accuracy": None, "val_loss": -sum(self._by_clip(captions, bank, totals)) / len(captions)}

    def state(self) -> dict[str, Any]:
        return self._captioner.state()

    def load_state(self, state: dict[str, Any]) -> None:
        self._captioner.load_state(state)

    @torch.no_grad()
    def answer(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        def fill(viewing: Viewing, rows: list[int], prompts: list[int]) -> list[dict[str, float]]:
            own = [questions[row] for row in rows]
            best_words = [""] * len(own)
            for _ in range(2 if rows_by_sentence(own) else 1):  # the second time, the other blanks have their words
                found = self._write_and_judge(viewing, sentences.places_of(own, prompts, best_words, _SOMEONE))
                best_words = [max(blank, key=blank.__getitem__) for blank in found]
            self.advance(len(rows))
            return found

        return Rankings.from_probabilities(self._by_clip(questions, bank, fill))

    @torch.no_grad()
    def rescore(self, questions: Sequence[Question], bank: FeatureBank, candidates: Candidates) -> Rankings:
        """To a cascade's candidates it may add new words."""

        def judge(viewing: Viewing, rows: list[int], prompts: list[int]) -> list[dict[str, float]]:
            own = [questions[row] for row in rows]
            places = sentences.places_of(own, prompts, [candidates[row][0] for row in rows], _SOMEONE)
            words = [
                list(dict.fromkeys([*candidates[row], *(() if questions[row].choices else new)]))
                for row, new in zip(rows, self._new_words(viewing, places), strict=True)
            ]
            judged = zip(words, sentences.likelihoods(viewing, places, words), strict=True)
            self.advance(len(rows))
            return [dict(zip(each, scores_K.softmax(0).tolist(), strict=True)) for each, scores_K in judged]

        return Rankings.from_probabilities(self._by_clip(questions, bank, judge))

    def _by_clip(
        self, questions: Sequence[Question], bank: FeatureBank, work: Callable[..., Sequence[Any]]
    ) -> list[Any]:
        """A failed clip has only its text."""
        seen = partial(sentences.stored_tokens, bank) if self.views else None
        return sentences.answer_by_clip(self._captioner, questions, bank, seen, work)

    def _new_words(self, viewing: Viewing, places: Sequence[Place]) -> list[dict[str, float]]:
        """Likely next words that are not among the training answers, with their log-probabilities."""
        if not self._config.new_words:
            return [{}] * len(places)
        least = math.log(_LEAST_CHANCE_OF_A_NEW_WORD)
        begun = [
            {word: score for word, score in words.items() if score > least}
            for words in next_words(viewing, places, _TOKENS_FOR_NEW_WORDS)
        ]
        return [
            {fold(word): score for word, score in words.items() if score > least and fold(word) not in self._known}
            for words in completed(viewing, places, begun)
        ]

    @cached_property
    def _known(self) -> set[str]:
        return set(self.blueprint.answers)

    def _write_and_judge(self, viewing: Viewing, places: list[Place]) -> list[dict[str, float]]:
        """The candidates share the probability that they have as the next word. The rest is for the other words."""
        listed = next_words(viewing, places, self._config.candidates, self.blueprint.answers)
        words = [own | new for own, new in zip(listed, self._new_words(viewing, places), strict=True)]
        shares = [min(1.0, sum(map(math.exp, own.values()))) for own in words]
        candidates = [
            sentences.with_phrases(viewing, *both, self._config.max_words) for both in zip(places, words, strict=True)
        ]
        judged = zip(candidates, sentences.likelihoods(viewing, places, candidates), shares, strict=True)
        return [
            dict(zip(own, (likelihood_K.double().softmax(0) * max(share, 1e-6)).tolist(), strict=True))
            for own, likelihood_K, share in judged
        ]


class VlmLoraText(VlmLora):
    """The text-only control: the same model and training, with no pictures in its prompt."""

    views = ()
    unread_settings = (*VlmLora.unread_settings, "vlm.frames")


def _captions(examples: Examples) -> list[Question]:
    """The sentences with their answers written in, each once."""
    places = sentences.places_of(examples.questions, itertools.repeat(0), examples.answers, _SOMEONE)
    written = (
        Question((place.filled(answer),), clip_id=question.clip_id, context=question.context)
        for question, answer, place in zip(*examples, places, strict=True)
    )
    return list(dict.fromkeys(written))
