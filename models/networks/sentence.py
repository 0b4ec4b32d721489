"""The paper's sentence encoding (section 2.1)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.blueprint import Blueprint
from models.networks.components import Encoder, Text, Views, enclose, last_state
from models.networks.vocabulary import NUM_RESERVED, tokenise_fragments
from models.questions import Question

SIDES = ("left", "right")


class FragmentReader(nn.Module):
    """One embedding matrix, and an LSTM for each side that it reads."""

    def __init__(self, blueprint: Blueprint, sides: Sequence[str] = SIDES, extra_inputs: int = 0) -> None:
        super().__init__()
        config = blueprint.model
        self.embedding = nn.Embedding(NUM_RESERVED + len(blueprint.words), config.embedding_size)
        self.dropout = nn.Dropout(config.dropout)
        inputs = config.embedding_size + extra_inputs
        self.lstms = nn.ModuleDict({side: nn.LSTM(inputs, config.hidden_size, batch_first=True) for side in sides})

    def embed(self, text: Text, side: str) -> tuple[Tensor, Tensor]:
        """The fragment's word vectors (B, L, c) and lengths."""
        return self.dropout(self.embedding(text[f"{side}_BL"])), text[f"{side}_lengths_B"]

    def read(self, side: str, inputs_BLD: Tensor, lengths_B: Tensor) -> Tensor:
        lstm = self.lstms[side]
        assert isinstance(lstm, nn.LSTM)
        return last_state(lstm, inputs_BLD, lengths_B)


class FragmentEncoder(Encoder):
    """u_q = tanh(W_uq [states]) (Eq. 6). Subclasses say what the states are."""

    def __init__(self, blueprint: Blueprint, num_states: int) -> None:
        super().__init__(blueprint)
        self._words = blueprint.words
        self.dropout = nn.Dropout(blueprint.model.dropout)
        self.w_uq = nn.Linear(num_states * blueprint.model.hidden_size, self.size, bias=False)

    def tokenise(self, questions: Sequence[Question]) -> Text:
        return tokenise_fragments(questions, self._words)

    def states(self, text: Text, video: Views) -> list[Tensor]:
        raise NotImplementedError

    def forward(self, text: Text, video: Views) -> Tensor:
        return self.dropout(torch.tanh(self.w_uq(self.dropout(torch.cat(self.states(text, video), dim=1)))))


class OneStage(FragmentEncoder):
    """Eq. 2 and 3: each fragment on its own."""

    sides: Sequence[str] = SIDES
    num_stages = 1

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint, self.num_stages * len(self.sides))
        self.first = FragmentReader(blueprint, self.sides)

    def states(self, text: Text, video: Views) -> list[Tensor]:
        return [self.first.read(side, *self.first.embed(text, side)) for side in self.sides]


class TwoStage(OneStage):
    """Eq. 4 and 5: each fragment again, between two copies of a memory of the opposite one."""

    num_stages = 2

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.second = FragmentReader(blueprint)
        self.w_mu = nn.Linear(blueprint.model.hidden_size, blueprint.model.embedding_size, bias=False)

    def states(self, text: Text, video: Views) -> list[Tensor]:
        states = super().states(text, video)
        memories = {"left": self.w_mu(states[1]), "right": self.w_mu(states[0])}
        for side, memory_BD in memories.items():
            states.append(self.second.read(side, *enclose(*self.second.embed(text, side), memory_BD, memory_BD)))
        return states
