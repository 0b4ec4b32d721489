"""From the fused vector u to a score for each answer."""

import numpy as np
import torch
from torch import Tensor, nn

from models.blueprint import Blueprint
from models.networks.components import Text


class LinearHead(nn.Module):
    """Eq. 17, before the softmax."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.w_blank = nn.Linear(blueprint.model.joint_size, len(blueprint.answers), bias=False)

    def forward(self, u_BD: Tensor, text: Text) -> Tensor:
        return self.w_blank(u_BD)


class RandomHead(nn.Module):
    """A uniform guess, seeded by the question's number so that batching does not change it."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self._seed, self._num_answers = blueprint.seed, len(blueprint.answers)

    def forward(self, u_BD: Tensor, text: Text) -> Tensor:
        rows = [np.random.default_rng([self._seed, row]).random(self._num_answers) for row in text["row_B"].tolist()]
        return torch.from_numpy(np.stack(rows)).to(u_BD)
