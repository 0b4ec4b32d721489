"""The paper's network, and every other composition of components, as a method."""

from collections.abc import Sequence
from typing import Any

from models.blueprint import Blueprint
from models.learning.devices import useful_threads
from models.learning.feature_bank import FeatureBank
from models.learning.scoring import predict
from models.learning.training import train_in_place
from models.methods.base import Advance, Epoch, FitInputs, Method
from models.methods.rankings import Rankings
from models.networks.network import Network
from models.questions import Question


class NetworkMethod(Method):
    calibrated = True  # training fits the temperature of the best epoch, and keeps it among the weights

    def __init__(self, blueprint: Blueprint, network: Network | None = None) -> None:
        super().__init__(blueprint)
        self.network = network or Network(blueprint).eval()

    def fit(self, inputs: FitInputs) -> list[Epoch]:
        return train_in_place(self.network, inputs)

    def answer(self, questions: Sequence[Question], bank: FeatureBank) -> Rankings:
        return self.answer_with_progress(questions, bank, lambda count: None)

    def answer_with_progress(self, questions: Sequence[Question], bank: FeatureBank, advance: Advance) -> Rankings:
        scores = predict(self.network.to(bank.device), questions, bank, advance)
        return Rankings.over_one_list(self.blueprint.answers, *scores)

    def state(self) -> dict[str, Any]:
        return self.network.own_state()

    def load_state(self, state: dict[str, Any]) -> None:
        self.network.load_own_state(state)

    def threads(self, cores: int) -> int:
        return useful_threads(self.network, cores)


def as_method(model: Method | Network) -> Method:
    """A bare network is accepted wherever a method is."""
    return NetworkMethod(model.blueprint, model) if isinstance(model, Network) else model
