"""A vision-language model's adapters, as something that the training loop can train: to write the clips' sentences."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from models.blueprint import Blueprint
from models.learning import processes
from models.networks.components import Text, Views
from models.networks.trainable import IGNORED, Trainable
from models.pretrained import trees
from models.pretrained.adapted_captioner import AdaptedCaptioner
from models.pretrained.chat_prompt import SeenClip
from models.pretrained.viewing import Viewing
from models.questions import Question

_COST_OF_GRADIENTS = 4
"""A pass with gradients takes this many times fewer tokens than one without."""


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
        """Whole clips, as many as the device takes. Several processes cannot retry a step, so theirs have one."""
        rows, parts, used = text["row_B"].tolist(), list[list[int]](), 0
        most = self._captioner.most_tokens // _COST_OF_GRADIENTS if processes.count() == 1 else 0
        for places in self._sharing_a_reading(rows, by_clip=bool(self.blueprint.widths)):
            captions = [self._captions[rows[place]] for place in places]
            used += (
                size := self._captioner.tokens_to_read([captions[0].context, *(each.pieces[0] for each in captions)])
            )
            if not parts or used > most:
                parts, used = [*parts, []], size
            parts[-1] += places
        return [torch.tensor(each, device=text["row_B"].device) for each in parts]

    def halve_parts(self) -> bool:
        return self._captioner.halve_batches()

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
        rows = text["row_B"].tolist()
        groups = self._sharing_a_reading(rows, by_clip=bool(video))

        def seen(place: int) -> SeenClip:
            tokens = next((steps.values_BTD[place, : int(steps.counts_B[place])] for steps in video.values()), ())
            return SeenClip(tokens, self._captions[rows[place]].context)

        def loss_of(viewing: Viewing, clips: slice) -> Tensor:
            prompts, places = zip(*((at, place) for at, own in enumerate(groups[clips]) for place in own), strict=True)
            tokens = viewing.tokenise([self._captions[rows[place]].pieces[0] for place in places])
            totals_B = viewing.totals(list(map(trees.Text, prompts, tokens))).to(labels_B.device)
            return -(totals_B * (labels_B[list(places)] != IGNORED)).sum()

        clips = (seen(own[0]) for own in groups)
        loss = torch.stack(self._captioner.for_each_batch(clips, labels_B.device, loss_of)).sum()
        return loss, loss
