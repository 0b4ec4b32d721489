"""Tokenised questions on the device, cut into batches."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from models.learning.feature_bank import FeatureBank
from models.networks.components import Text, Views
from models.networks.network import Network
from models.questions import Question

_GPU_WIDTH_STEP = 8


class Batches:
    def __init__(self, network: Network, questions: Sequence[Question], bank: FeatureBank) -> None:
        text = network.tokenise(questions)
        self.width_B = text["width_B"]
        self._text = {name: value.to(bank.device) for name, value in text.items()}
        self._clips = bank.numbers(question.clip_id for question in questions)
        self._bank = bank

    def take(self, rows: Sequence[Tensor]) -> Iterator[tuple[Text, Views]]:
        """A batch for each tensor of row numbers, padded no wider than it needs.

        On a GPU widths go in steps of eight, so that a few CUDA graphs cover them all.
        """
        device = self._bank.device
        step = _GPU_WIDTH_STEP if device.type == "cuda" else 1
        on_device = torch.cat(list(rows)).to(device).split([len(batch) for batch in rows])
        videos = self._bank.batches(self._clips[batch] for batch in rows)
        for batch, rows_B, video in zip(rows, on_device, videos, strict=True):
            width = -(-int(self.width_B[batch].max()) // step) * step
            trimmed = {name: value[:, :width] if name.endswith("_BL") else value for name, value in self._text.items()}
            yield {name: value.index_select(0, rows_B) for name, value in trimmed.items()}, video
