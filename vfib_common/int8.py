"""A transformer's linear layers in 8-bit integers."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from vfib_common.guard import FastPath, current_guard, tensor_error

INTEGER_PRODUCTS = FastPath("integer products", "the same numbers in float32", 0.03)
"""Without VNNI instructions a CPU clips its largest sums: by about 0.01 in SigLIP, and by more in random weights."""
_LEVELS = 127
_ZERO = 128
"""oneDNN gets the inputs without a sign. For signed ones it falls back to code that is a thousand times slower."""


class Int8Linear(nn.Module):
    """Each token and each output has a scale of its own, so a picture's features do not depend on its batch."""

    levels: Tensor
    steps: Tensor

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        levels, steps = _in_levels(layer.weight.detach().float())
        self.register_buffer("levels", levels)
        self.register_buffer("steps", steps[:, 0])
        self.weight, self.bias = layer.weight, layer.bias  # some networks read a weight without calling its layer

    def __getstate__(self) -> dict[str, object]:
        """oneDNN's own form of the weights cannot be copied."""
        return {name: value for name, value in vars(self).items() if name != "_packed"}

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.onednn.qlinear_prepack(self.levels, None)

    def forward(self, inputs: Tensor) -> Tensor:
        levels, steps = _in_levels(inputs)

        def in_integers() -> Tensor:
            unsigned, zeros = levels.view(torch.uint8) ^ _ZERO, torch.zeros(len(self.steps), dtype=torch.long)
            as_inputs = (None, 1.0, 0, inputs.dtype, "none", (), "")
            return torch.ops.onednn.qlinear_pointwise(unsigned, 1.0, _ZERO, self._packed, self.steps, zeros, *as_inputs)

        def in_floats() -> Tensor:
            return functional.linear(levels.to(inputs.dtype), (self.levels * self.steps[:, None]).to(inputs.dtype))

        if inputs.is_cpu and self.steps.dtype == torch.float32:
            products = current_guard().run(INTEGER_PRODUCTS, in_integers, in_floats, tensor_error)
        else:
            products = in_floats()
        if self.bias is None:
            return products.mul_(steps)
        return torch.addcmul(self.bias.to(products.dtype), products, steps, out=products)


def _in_levels(values: Tensor) -> tuple[Tensor, Tensor]:
    """The values as int8, and for each row the size of one level."""
    work = values.abs()  # and then the quotients, since new memory costs more than the division
    steps = (work.amax(-1, keepdim=True) / _LEVELS).clamp(min=torch.finfo(values.dtype).tiny)
    return torch.div(values, steps, out=work).round_().clamp_(max=_LEVELS).to(torch.int8), steps


def is_mostly_linear(network: nn.Module) -> bool:
    """As a transformer is. Any other network would be no faster in int8."""
    in_convolutions = sum(layer.weight.numel() for layer in network.modules() if isinstance(layer, nn.Conv2d))
    in_linear_layers = sum(layer.weight.numel() for layer in network.modules() if type(layer) is nn.Linear)
    return in_linear_layers >= max(1, in_convolutions)


def quantise(network: nn.Module) -> None:
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Linear:
            network.set_submodule(name, Int8Linear(layer))
