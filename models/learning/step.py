"""One training step: the optimizer, its schedule, and the choice of precision."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from models.config import TrainConfig
from models.learning import processes
from models.learning.devices import trains_in_bfloat16
from models.learning.gradients import (
    LOSS_SCALE,
    Batch,
    gradient_error,
    losses,
    sample_gradients,
    unscale_and_clip,
)
from models.learning.graphs import CudaRecorder, GraphedStep
from models.networks.components import Text, Views
from models.networks.trainable import Trainable
from vfib_common.guard import FastPath, Verdict, current_guard

MIXED_TRAINING = FastPath("bfloat16 training", "float32", 0.3)
_WARM_UP_SHARE = 0.15


def one_cycle(progress: float) -> float:
    """The share of the peak learning rate: a linear rise, then half a cosine."""
    if progress < _WARM_UP_SHARE:
        return progress / _WARM_UP_SHARE
    return 0.5 + 0.5 * math.cos(math.pi * (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))


class TrainingStep:
    def __init__(
        self,
        network: Trainable,
        config: TrainConfig,
        device: torch.device,
        *,
        graphs: bool,
        visual_rate_factor: float = 1.0,
    ) -> None:
        """`visual_rate_factor` multiplies the learning rate of `network.slow_parameters()`, the visual projections."""
        self._network, self._config, self._guard = network, config, current_guard()
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.loss_sum = torch.zeros((), device=device)
        """The running sum of the loss. It stays on the device, so that no step has to synchronise with the GPU."""
        slow: list[Tensor] = network.slow_parameters() if visual_rate_factor < 1 else []
        tuned: list[Tensor] = list(network.backbones.parameters()) if network.backbones else []
        apart = set(map(id, [*slow, *tuned]))
        others: list[Tensor] = [parameter for parameter in self._parameters if id(parameter) not in apart]
        shares = [
            (others, 1.0),
            (slow, visual_rate_factor),
            (tuned, config.backbone_learning_rate / config.learning_rate),
        ]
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
        self._may_mix = network.is_plain_torch and trains_in_bfloat16(network, device)
        self._mixed: bool | None = None
        self._losses = processes.SharedGradients(network, lambda batch, mixed: losses(network, batch, mixed=mixed))
        self._batch_size: float | None = None
        in_float16 = device.type == "cuda" and any(isinstance(module, nn.RNNBase) for module in network.modules())
        self._loss_scale = torch.tensor(LOSS_SCALE, device=device) if in_float16 else None
        self._step: Callable[[Batch], None] = self._run
        if graphs:
            self._step = GraphedStep(self._run, self._state, CudaRecorder(device), self._guard)

    def __call__(
        self, text: Text, video: Views, labels_B: Tensor, progress: float, whole_size: int | None = None
    ) -> None:
        """Take one step. `progress` is the fraction of the whole training done at the middle of this step.

        `whole_size` is that of the batch, if this process has only a share of it.
        """
        self._batch_size = whole_size and whole_size / processes.count()  # their gradients are averaged
        for rate, peak in zip(self._rates, self._peak_rates, strict=True):
            rate.fill_(peak * one_cycle(progress))
        self._step(Batch(text, video, labels_B))

    def _run(self, batch: Batch) -> None:
        mixed = self._mixes(batch)
        scale = self._loss_scale if mixed else None
        while True:
            try:
                self.loss_sum += self._set_gradients(batch, scale, mixed=mixed)
                break
            except torch.OutOfMemoryError:
                if processes.count() > 1 or not self._network.halve_parts():
                    raise
        if scale is None:
            nn.utils.clip_grad_norm_(self._parameters, self._config.max_gradient_norm)
        else:
            gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
            unscale_and_clip(gradients, scale, self._config.max_gradient_norm)
        self.optimizer.step()

    def _set_gradients(self, batch: Batch, scale: Tensor | None, *, mixed: bool) -> Tensor:
        """Returns the loss."""
        self.optimizer.zero_grad(set_to_none=True)
        parts = [batch.take(rows_B) for rows_B in self._network.parts(batch.text) or ()] or [batch]
        of_parts = []
        for part in parts:
            with self._losses.postponed(part is not parts[-1]):
                loss, total = self._losses.call(part, mixed)
                ((total if scale is None else total * scale) / (self._batch_size or len(batch.labels_B))).backward()
            of_parts.append(loss.detach())
        return sum(of_parts[1:], of_parts[0])

    def _mixes(self, batch: Batch) -> bool:
        """Decided once for all processes, or they would scale their losses differently."""
        if self._mixed is None:
            trusted = self._may_mix and self._guard.trusts(MIXED_TRAINING, lambda: self._error_of_mixing(batch))
            self._mixed = all(processes.gathered(trusted))
            if trusted and not self._mixed:
                self._guard.record(MIXED_TRAINING, Verdict(problem="another process refuses it"))
        return self._mixed

    def _error_of_mixing(self, batch: Batch) -> float:
        found = sample_gradients(self._network, batch, mixed=True, scale=1 if self._loss_scale is None else LOSS_SCALE)
        return gradient_error(found, sample_gradients(self._network, batch, mixed=False))

    def _state(self) -> list[Tensor]:
        moments = (tensor for state in self.optimizer.state.values() for tensor in state.values())
        return [*self._parameters, *moments, self.loss_sum, *([] if self._loss_scale is None else [self._loss_scale])]
