"""The sentence encoders that the paper compares with (section 3.1.1)."""

import torch
from torch import Tensor, nn

from models.blueprint import Blueprint
from models.networks.components import Text, Views, enclose
from models.networks.sentence import SIDES, FragmentEncoder, FragmentReader, OneStage
from models.networks.vocabulary import BLANK


class LeftLstm(OneStage):
    sides = ("left",)


class RightLstm(OneStage):
    sides = ("right",)


class BiLstm(FragmentEncoder):
    """A BiLSTM's output at the blank. Each direction has then read one fragment and the blank's own token."""

    def __init__(self, blueprint: Blueprint, extra_inputs: int = 0) -> None:
        super().__init__(blueprint, len(SIDES))
        self.reader = FragmentReader(blueprint, extra_inputs=extra_inputs)

    def add_video(self, words_BLD: Tensor, lengths_B: Tensor, video: Views) -> tuple[Tensor, Tensor]:
        return words_BLD, lengths_B

    def states(self, text: Text, video: Views) -> list[Tensor]:
        states = []
        for side in SIDES:
            words_BLD, lengths_B = self.reader.embed(text, side)
            blank_BD = self.reader.embedding.weight[BLANK].expand(len(lengths_B), -1)
            words_BLD = enclose(words_BLD, lengths_B, blank_BD, blank_BD)[0][:, 1:]
            states.append(self.reader.read(side, *self.add_video(words_BLD, lengths_B + 1, video)))
        return states


class _VideoToken(nn.Module):
    """The key frames' max-pooled vector in the space of the words."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.project = nn.Linear(blueprint.widths["summary"], blueprint.model.embedding_size, bias=False)

    def forward(self, video: Views) -> Tensor:
        return torch.tanh(self.project(video["summary"].values_BTD[:, 0]))


class VideoFirst(BiLstm):
    """Video + Textual Encoding: the video is the first word of each fragment."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.first = _VideoToken(blueprint)

    def add_video(self, words_BLD: Tensor, lengths_B: Tensor, video: Views) -> tuple[Tensor, Tensor]:
        return torch.cat([self.first(video)[:, None].to(words_BLD.dtype), words_BLD], dim=1), lengths_B + 1


class VideoFirstAndLast(BiLstm):
    """2Videos + Textual Encoding: one projection of the video before each fragment, and another after it."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.first, self.last = _VideoToken(blueprint), _VideoToken(blueprint)

    def add_video(self, words_BLD: Tensor, lengths_B: Tensor, video: Views) -> tuple[Tensor, Tensor]:
        return enclose(words_BLD, lengths_B, self.first(video), self.last(video))


class VideoWithEachWord(BiLstm):
    """Ask Your Neurons: the video is joined to every word."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, extra_inputs=blueprint.model.embedding_size)
        self.token = _VideoToken(blueprint)

    def add_video(self, words_BLD: Tensor, lengths_B: Tensor, video: Views) -> tuple[Tensor, Tensor]:
        return torch.cat([words_BLD, self.token(video)[:, None].to(words_BLD.dtype).expand_as(words_BLD)], 2), lengths_B
