"""A variant's components put together: sentence and video vectors summed (Eq. 16), then scored."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.blueprint import Blueprint
from models.methods.variants import find_variant
from models.networks.components import Encoder, Steps, Text, Views, Visual
from models.networks.trainable import IGNORED, Trainable
from models.questions import Question
from models.variant import load_component, view_of


class Scores(NamedTuple):
    scores_BV: Tensor
    attention: dict[str, Tensor]
    """(B, T) for each view that was attended to."""


class Standardise(nn.Module):
    """Raw features saturate tanh. This holds the training clips' statistics, and zeroes the steps that are not real."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def forward(self, steps: Steps) -> Steps:
        scaled_BTD = (steps.values_BTD - self.mean).mul_(1 / self.std)
        return steps._replace(values_BTD=scaled_BTD.masked_fill_(~steps.real_BT()[..., None], 0))


class Network(Trainable):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        variant = find_variant(blueprint.model.variant)
        self.encoder = load_component(variant.encoder)(blueprint) if variant.encoder else None
        self.size = self.encoder.size if self.encoder else blueprint.model.joint_size
        # A language model's state has its own size, which the other components then share.
        fitted = blueprint.model_copy(update={"model": blueprint.model.model_copy(update={"joint_size": self.size})})
        views = variant.views_among(blueprint.widths)
        self.standardise = nn.ModuleDict({name: Standardise(blueprint.widths[name]) for name in views})
        visual = [component for component in (*variant.visual, *variant.optional_visual) if view_of(component) in views]
        self._visual_views = list(map(view_of, visual))
        self.visual = nn.ModuleList(load_component(each)(fitted, blueprint.widths[view_of(each)]) for each in visual)
        attends = any(module.attends for module in self.visual)
        self.w_u = nn.Linear(self.size, blueprint.model.attention_size) if attends else None  # shared, Eq. 8 and 12
        self.head = load_component(variant.head)(fitted) if variant.head else None

    def tokenise(self, questions: Sequence[Question]) -> Text:
        return super().tokenise(questions) | (self.encoder.tokenise(questions) if self.encoder else {})

    def forward(self, text: Text, video: Views) -> Scores:
        video = {name: standardise(video[name]) for name, standardise in self.standardise.items()}
        if self.encoder:
            sentence_BD = self.encoder(text, video)
        else:
            sentence_BD = self.temperature.new_zeros(len(text["row_B"]), self.size)
        seen, attention = self.look(sentence_BD, video)
        if self.head:
            return Scores(self.head(sum(seen, sentence_BD), text), attention)
        assert self.encoder is not None
        return Scores(self.encoder.score(sentence_BD, seen, text), attention)

    def losses(
        self, text: Text, video: Views, labels_B: Tensor, precision: AbstractContextManager[object]
    ) -> tuple[Tensor, Tensor]:
        """The cross-entropy, to which the second adds the encoder's auxiliary loss."""
        with precision:
            scores_BV = self(text, video).scores_BV
        loss = functional.cross_entropy(scores_BV.float(), labels_B, ignore_index=IGNORED, reduction="sum")
        return loss, loss + (self.encoder.side_loss(text, labels_B) if isinstance(self.encoder, Encoder) else 0.0)

    def look(self, sentence_BD: Tensor, video: Views) -> tuple[list[Tensor], dict[str, Tensor]]:
        """The vector of each visual module, and the attention by view. The views are already standardised."""
        query_BD = self.w_u(sentence_BD) if self.w_u else None
        seen, attention = [], {}
        for name, module in zip(self._visual_views, self.visual, strict=True):
            vector_BD, weights_BT = module(video[name], query_BD)
            seen.append(vector_BD)
            if weights_BT is not None:
                attention[name] = weights_BT
        return seen, attention

    def slow_parameters(self) -> list[Tensor]:
        modules = (module for module in (self.encoder, *self.visual) if isinstance(module, Encoder | Visual))
        return [each for module in modules for each in module.slow_parameters()]

    def own_state(self) -> dict[str, Tensor]:
        """What is stored: everything but a frozen language model."""
        frozen = self.encoder.frozen_names("encoder.") if self.encoder else set()
        return {name: value for name, value in self.state_dict().items() if name not in frozen}
