"""What the training loop needs of whatever it trains."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from models.blueprint import Blueprint
from models.learning.feature_bank import FeatureBank
from models.networks.components import Encoder, Text, Views
from models.questions import Question

IGNORED = -100
"""The label of the padding rows that fill up the last batch. The loss ignores them."""


class Trainable(nn.Module):
    temperature: Tensor
    encoder: Encoder | None
    is_plain_torch = True
    """Whether the loop chooses its precision and its threads. A model that decides for itself sets this to false."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint, self.encoder = blueprint, None
        self.standardise = nn.ModuleDict()
        """By view, what scales its features by the statistics of the training clips."""
        self.backbones: nn.ModuleDict | None = None
        """Their tuned stages, which are trained and stored with the network. Its bank runs them."""
        self.register_buffer("temperature", torch.ones(()))  # 1, unless a model file has its calibration here

    def device_with(self, bank: FeatureBank) -> torch.device:
        """Where its batches belong."""
        return self.temperature.device if self.is_plain_torch else bank.device

    def tokenise(self, questions: Sequence[Question]) -> Text:
        return {"width_B": torch.ones(len(questions)).long(), "row_B": torch.arange(len(questions))}

    def groups(self, questions: Iterable[Question]) -> list[list[int]] | None:
        """The rows that are cheaper to train on together, which then share a batch. None: any rows will do."""
        return None

    def parts(self, text: Text) -> list[Tensor] | None:
        """A batch's rows in parts that each get their own backward pass, to save memory. None: all at once."""
        return None

    def halve_parts(self) -> bool:
        """For when memory has run out. False if its `parts` can get no smaller."""
        return False

    def losses(
        self, text: Text, video: Views, labels_B: Tensor, precision: AbstractContextManager[object]
    ) -> tuple[Tensor, Tensor]:
        """The loss to report, and the one to minimise. Both are summed over the rows that are not `IGNORED`."""
        raise NotImplementedError

    def slow_parameters(self) -> list[Tensor]:
        return []

    def own_state(self) -> dict[str, Tensor]:
        """What is stored."""
        return self.state_dict()

    def load_own_state(self, state: dict[str, Tensor]) -> None:
        if state.keys() != self.own_state().keys():
            raise RuntimeError(f"its tensors are not those of the variant {self.blueprint.model.variant}")
        self.load_state_dict(state, strict=False)

    def start_from(self, state: dict[str, Tensor]) -> None:
        """Take the state of the same network with fewer words and answers. The new ones come last in each tensor."""
        grown = {name: value.clone() for name, value in self.own_state().items()}
        for name in state.keys() - {"temperature"}:
            grown[name][tuple(map(slice, state[name].shape))] = state[name]
        self.load_own_state(grown)
