"""SNUVL: concept words detected in the video, and attention over them (Yu, Ko, Choi and Kim, CVPR 2017)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.blueprint import Blueprint
from models.networks.baselines import BiLstm
from models.networks.components import Steps, Text, Views
from models.networks.sentence import SIDES
from models.networks.vocabulary import NUM_RESERVED

_TRACERS = 4
_LOOKS = 3
_CONCEPTS = 10
_DETECTION_WEIGHT = 0.1


class ConceptDetector(nn.Module):
    """Tracing LSTMs, each of which attends to the regions again and again. Their states say which words apply."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        size = blueprint.model.attention_size
        self.project = nn.Linear(blueprint.widths["grid"], size, bias=False)
        self.starts = nn.Parameter(torch.randn(_TRACERS, size))
        self.tracer = nn.LSTMCell(size, size)
        self.detect = nn.Linear(_TRACERS * size, len(blueprint.answers))
        nn.init.constant_(self.detect.bias, -math.log(len(blueprint.answers)))  # few words apply to any one clip

    def forward(self, grid: Steps) -> tuple[Tensor, Tensor]:
        """A logit for each answer (B, V), and the tracers' states side by side."""
        regions_BTD = torch.tanh(self.project(grid.values_BTD))
        batch, _, size = regions_BTD.shape
        state = self.starts.repeat(batch, 1)
        memory, padding_B1T = torch.zeros_like(state), ~grid.real_BT()[:, None]
        for _ in range(_LOOKS):
            fit_BKT = state.view(batch, _TRACERS, size) @ regions_BTD.mT * size**-0.5
            seen = fit_BKT.masked_fill(padding_B1T, torch.finfo(fit_BKT.dtype).min).softmax(2) @ regions_BTD
            state, memory = self.tracer(seen.flatten(0, 1), (state, memory))
        return self.detect(state.view(batch, -1)), state.view(batch, -1)


class SemanticAttention(nn.Module):
    """Adds to each query the concept words that suit it."""

    def __init__(self, query_size: int, concept_size: int) -> None:
        super().__init__()
        self.align = nn.Linear(query_size, concept_size, bias=False)
        self.add = nn.Linear(concept_size, query_size, bias=False)

    def forward(self, queries_BLD: Tensor, concepts_BKD: Tensor) -> Tensor:
        return queries_BLD + self.add((self.align(queries_BLD) @ concepts_BKD.mT).softmax(2) @ concepts_BKD)


class ConceptEncoder(BiLstm):
    """A BiLSTM that starts from the video, and attends to the detected words at its input and at its output."""

    concept_of_word: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        size, self._num_concepts = blueprint.model.embedding_size, len(blueprint.answers)
        self.detector = ConceptDetector(blueprint)
        self.concepts = nn.Embedding(self._num_concepts, size)
        self.first = nn.Linear(_TRACERS * blueprint.model.attention_size, size, bias=False)
        self.at_input, self.at_output = SemanticAttention(size, size), SemanticAttention(self.size, size)
        numbers = {answer: at for at, answer in enumerate(blueprint.answers)}
        of_words = [numbers.get(word, self._num_concepts) for word in [""] * NUM_RESERVED + list(blueprint.words)]
        self.register_buffer("concept_of_word", torch.tensor(of_words), persistent=False)
        self._detected: list[Tensor] = []

    def slow_parameters(self) -> list[Tensor]:
        return [self.detector.project.weight]

    def forward(self, text: Text, video: Views) -> Tensor:
        logits_BV, traced_BD = self.detector(video["grid"])
        has_video_B = video["grid"].counts_B > 0
        best_BK = logits_BV.topk(min(_CONCEPTS, self._num_concepts))
        # Scaled by their probabilities: with few answers, the best ten are nearly all of them, in any clip.
        strength_BK = best_BK.values.detach().sigmoid() * has_video_B[:, None]
        concepts_BKD = self.concepts(best_BK.indices) * strength_BK[..., None]
        start_B1D = (torch.tanh(self.first(traced_BD)) * has_video_B[:, None])[:, None]
        self._detected = [logits_BV, has_video_B] if self.training else []
        made = {"concepts": Steps(concepts_BKD, has_video_B), "start": Steps(start_B1D, has_video_B)}
        return self.at_output(super().forward(text, made)[:, None], concepts_BKD)[:, 0]

    def add_video(self, words_BLD: Tensor, lengths_B: Tensor, video: Views) -> tuple[Tensor, Tensor]:
        words_BLD = self.at_input(words_BLD, video["concepts"].values_BTD)
        return torch.cat([video["start"].values_BTD.to(words_BLD.dtype), words_BLD], dim=1), lengths_B + 1

    def side_loss(self, text: Text, labels_B: Tensor) -> Tensor:
        """The detector learns to name the concept words of the whole sentence."""
        (logits_BV, has_video_B), self._detected = self._detected, []
        in_text = (self.concept_of_word[text[f"{side}_BL"]] for side in SIDES)
        present_BL = torch.cat([*in_text, labels_B.clamp(min=0)[:, None]], 1)
        wanted_BV = torch.zeros(len(labels_B), self._num_concepts + 1, device=labels_B.device).scatter_(
            1, present_BL, 1
        )
        losses_BV = functional.binary_cross_entropy_with_logits(logits_BV.float(), wanted_BV[:, :-1], reduction="none")
        return _DETECTION_WEIGHT * (losses_BV.sum(1) * (has_video_B & (labels_B >= 0))).sum()
