"""A batch's loss and its gradients, in float32 or in mixed precision."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.learning.devices import mixed_precision, same_random_numbers
from models.networks.components import Steps, Text, Views
from models.networks.trainable import Trainable

LOSS_SCALE = 1024.0
"""Under autocast cuDNN runs an LSTM in float16, even where bfloat16 is asked for. Unscaled, small gradients vanish."""
_ROWS_TO_COMPARE = 32
_NEGLIGIBLE_SHARE = 1e-3


class Batch(NamedTuple):
    text: Text
    video: Views
    labels_B: Tensor

    def tensors(self) -> list[Tensor]:
        return [*self.text.values(), *(tensor for steps in self.video.values() for tensor in steps), self.labels_B]

    def take(self, rows_B: Tensor) -> "Batch":
        video = {name: Steps(*(tensor[rows_B] for tensor in steps)) for name, steps in self.video.items()}
        return Batch({name: value[rows_B] for name, value in self.text.items()}, video, self.labels_B[rows_B])

    def copy(self, rows: int | None = None) -> "Batch":
        """A detached copy of the first `rows` rows, or of all rows."""

        def copied(tensor: Tensor) -> Tensor:
            return tensor[:rows].detach().clone()

        video = {name: Steps(*map(copied, steps)) for name, steps in self.video.items()}
        return Batch({name: copied(value) for name, value in self.text.items()}, video, copied(self.labels_B))


def losses(network: Trainable, batch: Batch, *, mixed: bool) -> tuple[Tensor, Tensor]:
    return network.losses(*batch, mixed_precision(batch.labels_B.device, enabled=mixed))


def sample_gradients(network: Trainable, batch: Batch, *, mixed: bool, scale: float = 1.0) -> list[Tensor]:
    """Each trainable parameter's gradient from the batch's first rows, without dropout. Has no side effects."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    with _without_dropout(network, batch.labels_B.device):
        _, total = losses(network, batch.copy(_ROWS_TO_COMPARE), mixed=mixed)
        gradients = torch.autograd.grad(total * scale / len(batch.labels_B), parameters, materialize_grads=True)
    return [gradient / scale for gradient in gradients]


def gradient_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest relative error of any parameter's gradient.

    The denominator has a floor, since a gradient near zero may be all rounding error.
    """
    sizes = torch.stack([gradient.norm() for gradient in expected])
    errors = torch.stack([(ours.to(theirs) - theirs).norm() for ours, theirs in zip(found, expected, strict=True)])
    return float((errors / sizes.clamp(min=_NEGLIGIBLE_SHARE * float(sizes.norm()) or 1.0)).nan_to_num(torch.inf).max())


def unscale_and_clip(gradients: list[Tensor], scale: Tensor, max_norm: float) -> None:
    """Unscale and clip the gradients in place. After an overflow they become zero and `scale` halves.

    This never synchronises with the GPU. With Adagrad, torch's `GradScaler` does, which a CUDA graph forbids.
    """
    norm = nn.utils.get_total_norm(gradients, foreach=True) / scale
    torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp(max=1) / scale)
    for gradient in gradients:
        gradient.nan_to_num_(0, 0, 0)
    scale.copy_(torch.where(norm.isfinite(), scale, (scale / 2).clamp(min=1)))


@contextmanager
def _without_dropout(network: Trainable, device: torch.device) -> Iterator[None]:
    """Turn dropout off by switching to eval mode, except for two kinds of module.

    The encoder computes its auxiliary loss only in training mode, and cuDNN's LSTMs give gradients only in that mode.
    """
    modes = {module: module.training for module in network.modules()}
    dropouts = {module: module.dropout for module in network.modules() if isinstance(module, nn.RNNBase)}
    network.eval()
    if network.encoder:
        network.encoder.training = True  # not its layers
    for recurrent in dropouts:
        recurrent.training, recurrent.dropout = True, 0.0
    try:
        with same_random_numbers(device):
            yield
    finally:
        for module, training in modes.items():
            module.training = training
        for recurrent, dropout in dropouts.items():
            recurrent.dropout = dropout
