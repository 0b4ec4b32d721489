"""Frozen batch normalisation, folded into the convolution before it."""

import torch
from torch import Tensor, nn


def has_batch_norms(backbone: nn.Module) -> bool:
    return any(type(module) is nn.BatchNorm2d for module in backbone.modules())


def fold_batch_norms(backbone: nn.Module, pixels: Tensor) -> None:
    """Changes the backbone. It is run on the pixels to see which convolution each normalisation follows."""
    names = {module: name for name, module in backbone.named_modules()}
    last: list[tuple[nn.Conv2d, Tensor]] = []
    pairs: dict[nn.Conv2d, nn.BatchNorm2d] = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            last[:] = [(module, output)]
        elif isinstance(module, nn.BatchNorm2d) and module.track_running_stats and last and last[0][1] is inputs[0]:
            pairs[last[0][0]] = module

    hooks = [module.register_forward_hook(note) for module in names if type(module) in (nn.Conv2d, nn.BatchNorm2d)]
    backbone(pixels)
    for hook in hooks:
        hook.remove()
    for convolution, norm in pairs.items():
        folded = nn.utils.fuse_conv_bn_eval(convolution, norm)
        backbone.set_submodule(names[convolution], folded.to(memory_format=torch.channels_last))
        backbone.set_submodule(names[norm], nn.Identity())
