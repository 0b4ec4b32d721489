"""Evidence from the training clips that look most like a clip: the words of their sentences. It suits a product."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from models.blueprint import Blueprint
from models.config import TrainConfig
from models.learning.feature_bank import FeatureBank
from models.learning.fit_inputs import FitInputs
from models.method_settings import NeighboursConfig
from models.methods.base import Method
from models.methods.rankings import Rankings
from models.questions import Question
from vfib_text import fold

_CLIPS_AT_ONCE = 256
_SAME_CLIP = 0.9995
"""The cosine from which a training clip is taken to be the asked one itself, under whatever name."""


class NearestCaptions(Method):
    """score = log of how much more often the nearest clips' sentences have the word than all training sentences do.

    It does not read the sentence, so alone it answers badly. A clip is never its own neighbour.
    """

    views = ("frames",)
    settings_classes = (NeighboursConfig,)
    unread_settings = tuple(f"train.{key}" for key in TrainConfig.model_fields)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self._config = blueprint.settings_of(NeighboursConfig)
        self._state: dict[str, Tensor] = {}

    def fit(self, inputs: FitInputs) -> None:
        numbers = {answer: at for at, answer in enumerate(self.blueprint.answers)}
        sentences: dict[str, dict[int, set[str]]] = {}
        for question, answer in zip(*inputs.training, strict=True):
            words = sentences.setdefault(question.clip_id, {}).setdefault(question.sentence, set())
            words |= {answer, *re.findall(r"\w+(?:['-]\w+)*", fold(" ".join(question.pieces)))}
        places: list[tuple[int, int]] = []
        shares: list[float] = []
        for clip, own in enumerate(sentences.values()):
            found = [(clip, numbers[word]) for words in own.values() for word in sorted(words & numbers.keys())]
            places += found
            shares += [1 / len(own)] * len(found)
        vectors_ND = _mean_frames(list(sentences), inputs.bank)
        self._state = {
            "mean": vectors_ND.mean(0),
            "vectors": vectors_ND.half(),
            "places": torch.tensor(places).T.contiguous(),
            "shares": torch.tensor(shares),
        }

    def state(self) -> dict[str, Any]:
        return self._state

    def load_state(self, state: dict[str, Any]) -> None:
        self._state = state

    def answer(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        state, answers = self._state, self.blueprint.answers
        known_ND, asked_BD = state["vectors"].float(), _mean_frames([each.clip_id for each in questions], bank)
        cosines_BN = functional.normalize(asked_BD - state["mean"]) @ functional.normalize(known_ND - state["mean"]).T
        is_left_out_BN = (cosines_BN > _SAME_CLIP) | ~known_ND.any(1) | ~asked_BD.any(1, keepdim=True)
        best_BK, nearest_BK = cosines_BN.masked_fill(is_left_out_BN, -torch.inf).topk(
            min(self._config.count, len(known_ND))
        )
        weights_BK = (best_BK / self._config.temperature).softmax(1).nan_to_num()
        shares_NV = torch.sparse_coo_tensor(
            state["places"], state["shares"], (len(known_ND), len(answers)), check_invariants=True
        )
        near_BV = torch.zeros_like(cosines_BN).scatter(1, nearest_BK, weights_BK) @ shares_NV
        overall_V = (shares_NV.sum(0).to_dense() / len(known_ND)).clamp(min=1e-9)
        return Rankings.from_scores(answers, (near_BV / overall_V + self._config.smoothing).log())


def _mean_frames(clip_ids: Sequence[str], bank: FeatureBank) -> Tensor:
    """(clips, D): the mean of each clip's key frames at length 1. Zero for a clip without features."""
    batches = (video["frames"] for video in bank.batches(bank.numbers(clip_ids).split(_CLIPS_AT_ONCE)))
    unit = (steps._replace(values_BTD=functional.normalize(steps.values_BTD.float(), dim=2)) for steps in batches)
    return torch.cat([steps.mean_BD().cpu() for steps in unit])
