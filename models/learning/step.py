"""One training step, replayed from a CUDA graph on a GPU."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from models.config import TrainConfig
from models.learning.devices import autocast
from models.networks.components import Encoder, Steps, Text, Views
from models.networks.network import Network

IGNORED = -100
"""The label of a row that only fills up the last batch."""
_EAGER_STEPS_BEFORE_CAPTURE = 3
_WARM_UP_SHARE = 0.15


class _Inputs(NamedTuple):
    text: Text
    video: Views
    labels_B: Tensor

    def tensors(self) -> list[Tensor]:
        return [*self.text.values(), *(tensor for steps in self.video.values() for tensor in steps), self.labels_B]

    def clone(self) -> "_Inputs":
        video = {name: Steps(*(tensor.clone() for tensor in steps)) for name, steps in self.video.items()}
        return _Inputs({name: value.clone() for name, value in self.text.items()}, video, self.labels_B.clone())


def one_cycle(progress: float) -> float:
    """The share of the peak learning rate: a linear rise, then half a cosine."""
    if progress < _WARM_UP_SHARE:
        return progress / _WARM_UP_SHARE
    return 0.5 + 0.5 * math.cos(math.pi * (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))


class TrainingStep:
    def __init__(
        self, network: Network, config: TrainConfig, device: torch.device, *, graphs: bool, slow_share: float = 1.0
    ) -> None:
        """The network's slow parameters learn at `slow_share` of the rate."""
        self._network, self._config, self._device, self._use_graphs = network, config, device, graphs
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.loss_sum = torch.zeros((), device=device)
        """Kept on the device, so that no step waits for it."""
        slow: list[Tensor] = network.slow_parameters() if slow_share < 1 else []
        tuned: list[Tensor] = list(network.backbones.parameters()) if network.backbones else []
        apart = set(map(id, [*slow, *tuned]))
        others: list[Tensor] = [parameter for parameter in self._parameters if id(parameter) not in apart]
        shares = [(others, 1.0), (slow, slow_share), (tuned, config.backbone_learning_rate / config.learning_rate)]
        shares = [(parameters, share) for parameters, share in shares if parameters]
        self._peak_rates = [config.learning_rate * share for _, share in shares]
        # Tensors, so that a graph reads the current rates and not those that it was captured with.
        self._rates = [torch.tensor(peak, device=device) for peak in self._peak_rates]
        rates: Sequence[float | Tensor] = self._rates if config.optimizer == "adamw" else self._peak_rates
        groups = [{"params": parameters, "lr": rate} for (parameters, _), rate in zip(shares, rates, strict=True)]
        self.optimizer: torch.optim.Optimizer
        if config.optimizer == "adamw":
            self.optimizer = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True, capturable=graphs)
        else:
            self.optimizer = torch.optim.Adagrad(groups, weight_decay=config.weight_decay, foreach=True)
        self._eager_steps: Counter[object] = Counter()
        self._graphs: dict[object, tuple[torch.cuda.CUDAGraph, _Inputs]] = {}
        if graphs:
            self._side_stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def __call__(self, text: Text, video: Views, labels_B: Tensor, progress: float) -> None:
        """`progress` is the share of the whole training at the middle of this step."""
        for rate, peak in zip(self._rates, self._peak_rates, strict=True):
            rate.fill_(peak * one_cycle(progress))
        inputs = _Inputs(text, video, labels_B)
        if not self._use_graphs:
            return self._run(inputs)
        shapes = tuple(tensor.shape for tensor in inputs.tensors())
        if self._eager_steps[shapes] < _EAGER_STEPS_BEFORE_CAPTURE:
            self._eager_steps[shapes] += 1
            return self._warm_up(inputs)
        if shapes not in self._graphs:
            self._graphs[shapes] = self._capture(inputs.clone())
        graph, fixed = self._graphs[shapes]
        for target, source in zip(fixed.tensors(), inputs.tensors(), strict=True):
            target.copy_(source)
        return graph.replay()

    def _run(self, inputs: _Inputs) -> None:
        self.optimizer.zero_grad(set_to_none=True)
        with autocast(self._device):
            scores_BV = self._network(inputs.text, inputs.video).scores_BV
        loss = functional.cross_entropy(scores_BV.float(), inputs.labels_B, ignore_index=IGNORED, reduction="sum")
        encoder = self._network.encoder
        side_loss = encoder.side_loss(inputs.text, inputs.labels_B) if isinstance(encoder, Encoder) else 0.0
        ((loss + side_loss) / len(inputs.labels_B)).backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, self._config.max_gradient_norm, foreach=True)
        self.optimizer.step()
        self.loss_sum += loss.detach()

    def _warm_up(self, inputs: _Inputs) -> None:
        """A real step, on a side stream as CUDA requires before a capture."""
        self._side_stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._side_stream):
            self._run(inputs)
        torch.cuda.current_stream(self._device).wait_stream(self._side_stream)

    def _capture(self, fixed: _Inputs) -> tuple[torch.cuda.CUDAGraph, _Inputs]:
        """Graphs share their memory: none leaves a result there that another needs."""
        graph = torch.cuda.CUDAGraph()
        self.optimizer.zero_grad(set_to_none=True)
        with torch.cuda.graph(graph, self._pool, self._side_stream, capture_error_mode="thread_local"):
            self._run(fixed)
        return graph, fixed
