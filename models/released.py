"""Released functions that vfib no longer calls itself, written on top of their successors. See `vfib_moves`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from torch import Tensor

from models.errors import ModelError
from models.learning.devices import useful_threads
from models.learning.feature_bank import FeatureBank
from models.methods.base import Advance, answer_together, torch_threads
from models.methods.model_file import load_methods, save_methods
from models.methods.network_method import NetworkMethod, as_method
from models.methods.rankings import TOP
from models.networks.network import Network, Scores
from models.questions import Question


def save_networks(path: Path, networks: Sequence[Network], **facts: Any) -> None:
    save_methods(path, list(map(as_method, networks)), **facts)


def load_networks(path: Path, language_model: str | None = None) -> tuple[list[Network], dict[str, Any]]:
    methods, metadata = load_methods(path, language_model)
    networks = [method.network for method in methods if isinstance(method, NetworkMethod)]
    if len(networks) < len(methods):
        raise ModelError(f"{path} holds a method that is not a network; load it with load_methods")
    return networks, metadata


def predict_together(
    networks: Sequence[Network], questions: Sequence[Question], bank: FeatureBank, advance: Advance = lambda count: None
) -> Scores:
    rankings = answer_together(list(map(as_method, networks)), questions, bank, advance)
    return Scores(rankings.scores_BK, rankings.attention)


def top_answers(scores_BV: Tensor, temperature: float, top: int = TOP) -> tuple[Tensor, Tensor]:
    best_BK = scores_BV.argsort(dim=1, descending=True, stable=True)[:, :top]
    return (scores_BV / temperature).softmax(1).gather(1, best_BK), best_BK


def threads_for(networks: Sequence[Network], cores: int) -> AbstractContextManager[None]:
    return torch_threads(max(useful_threads(network, cores) for network in networks))
