"""A vision-language model's adapters, as something that the training loop can train: to write the clips' sentences."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from models.blueprint import Blueprint
from models.networks.components import Text, Views
from models.networks.trainable import IGNORED, Trainable
from models.pretrained.adapted_captioner import AdaptedCaptioner
from models.questions import Question


class CaptionWriter(Trainable):
    """The loss is the negative log-probability of a whole sentence, so each of its words teaches something."""

    is_plain_torch = False

    def __init__(self, blueprint: Blueprint, captioner: AdaptedCaptioner, captions: Sequence[Question]) -> None:
        """Each of the `captions` is one piece of text, with no blank. They are the rows that the loop draws."""
        super().__init__(blueprint)
        self._captioner, self._captions = captioner, captions
        self.adapters = nn.ParameterList(captioner.adapters.values())

    def groups(self, questions: Iterable[Question]) -> list[list[int]]:
        return self._sharing_a_reading(range(len(self._captions)), by_clip=True)

    def parts(self, text: Text) -> list[Tensor]:
        places = self._sharing_a_reading(text["row_B"].tolist(), by_clip=bool(self.blueprint.widths))
        return [torch.tensor(each, device=text["row_B"].device) for each in places]

    def _sharing_a_reading(self, rows: Iterable[int], *, by_clip: bool) -> list[list[int]]:
        places: dict[tuple[str, str], list[int]] = {}
        for place, row in enumerate(rows):
            caption = self._captions[row]
            places.setdefault((caption.clip_id if by_clip else "", caption.context), []).append(place)
        return list(places.values())

    def losses(
        self, text: Text, video: Views, labels_B: Tensor, precision: AbstractContextManager[object]
    ) -> tuple[Tensor, Tensor]:
        """Of one of its `parts`."""
        captions = [self._captions[row] for row in text["row_B"].tolist()]
        tokens = next((steps.values_BTD[0, : int(steps.counts_B[0])] for steps in video.values()), ())
        viewing = self._captioner.read_clip(tokens, captions[0].context, labels_B.device)
        totals_B = viewing.totals([caption.pieces[0] for caption in captions]).to(labels_B.device)
        loss = -(totals_B * (labels_B != IGNORED)).sum()
        return loss, loss
