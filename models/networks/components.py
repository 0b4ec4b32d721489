"""The kinds of component that a network is made of, and what they pass to each other."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.blueprint import Blueprint
from models.questions import Question


class Steps(NamedTuple):
    """One view of a batch of clips."""

    values_BTD: Tensor
    counts_B: Tensor
    """How many of the T steps are real: 0 for a clip without features."""

    def real_BT(self) -> Tensor:
        return torch.arange(self.values_BTD.shape[1], device=self.counts_B.device) < self.counts_B[:, None]

    def mean_BD(self) -> Tensor:
        """Over the real steps; zero if there is none."""
        return (self.values_BTD * self.real_BT()[..., None]).sum(1) / self.counts_B.clamp(min=1)[:, None]


Text = dict[str, Tensor]
"""Tokenised questions. `width_B` says how many places each needs, and L is the most of that. A tensor whose name ends
in `_BL` is padded on the right with one value."""
Views = dict[str, Steps]
"""A batch of clips, by the name of the view."""


class Encoder(nn.Module):
    """`forward(text, video)` gives u_q, (B, size)."""

    fills_in_order = False
    """Whether the other blanks of a sentence should be filled, most confident first, before this one."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.size = blueprint.model.joint_size

    def tokenise(self, questions: Sequence[Question]) -> Text:
        raise NotImplementedError

    def score(self, sentence_BD: Tensor, seen: list[Tensor], text: Text) -> Tensor:
        """Scores (B, V) from u_q and the visual vectors, for an encoder that brings its own head."""
        raise NotImplementedError

    def side_loss(self, text: Text, labels_B: Tensor) -> Tensor | float:
        """What else it learns from the batch that it has just read, summed over the rows with a label of 0 or more."""
        return 0.0

    def slow_parameters(self) -> list[Tensor]:
        """As those of a `Visual`."""
        return []

    def frozen_names(self, prefix: str) -> set[str]:
        """Entries of the state dict that come from a published model and are not stored again."""
        return set()


class Visual(nn.Module):
    """`forward(steps, query_BD)` gives a vector (B, size), zero without video, and its attention (B, T) or None."""

    view: str
    """The view that it reads. Built-in components say so in `VIEW_OF`, which can be read without loading torch."""
    attends = False
    """Whether it needs the query W_u u_q + b_u."""

    def slow_parameters(self) -> list[Tensor]:
        """Those that could memorise the training clips, which `TrainConfig.visual_budget` holds back."""
        return []


def pad(rows: Sequence[Sequence[int]], width: int, value: int = 0) -> Tensor:
    return torch.tensor([[*row, *[value] * (width - len(row))] for row in rows], dtype=torch.long).view(-1, width)


def last_state(lstm: nn.LSTM, inputs_BLD: Tensor, lengths_B: Tensor) -> Tensor:
    """The state after each row's own last step, or zeros for an empty row.

    An LSTM cannot see ahead, so padding on the right changes nothing, and shapes stay fixed for CUDA graphs.
    """
    states_BLD = lstm(inputs_BLD)[0]
    is_last_BL = torch.arange(1, inputs_BLD.shape[1] + 1, device=lengths_B.device) == lengths_B[:, None]
    return (states_BLD * is_last_BL[..., None]).sum(1)


def enclose(inputs_BLD: Tensor, lengths_B: Tensor, first_BD: Tensor, last_BD: Tensor) -> tuple[Tensor, Tensor]:
    """Each row as [first, its own steps, last], and the new lengths."""
    first_BLD, last_BLD = first_BD[:, None].to(inputs_BLD.dtype), last_BD[:, None].to(inputs_BLD.dtype)
    longer_BLD = torch.cat([first_BLD, inputs_BLD, last_BLD], dim=1)
    is_last_BL = torch.arange(longer_BLD.shape[1], device=lengths_B.device) == lengths_B[:, None] + 1
    return torch.where(is_last_BL[..., None], last_BLD, longer_BLD), lengths_B + 2
