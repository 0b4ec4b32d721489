"""Faster ways to compute a frozen transformer on a CPU, where PyTorch's or transformers' own are slow."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

_SCORES_AT_ONCE = 1 << 19
"""As many fit a core's cache."""
_MOST_TOKENS = 2048
"""With more, even one head's scores take much memory."""
_TYPICAL_ROWS = 256
_packed = WeakTensorKeyDictionary()
"""For each weight, oneDNN's form of it."""


def has_matrix_units() -> bool:
    """Whether the CPU has Intel's AMX, for which PyTorch's own bfloat16 kernels are tuned."""
    return bool(torch.cpu.get_capabilities().get("amx_bf16"))


class CpuKernels(TorchFunctionMode):
    """For a frozen network. Within the block, GELU is exact, and attention and linear layers in bfloat16 are faster.

    The exact GELU is within 0.0005 of its approximation by tanh, and five times as fast.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        named = kwargs or {}
        if func is functional.gelu:
            return func(*args)
        if func is functional.linear and args[0].is_cpu and torch.is_autocast_enabled("cpu") and _is_frozen(args[1]):
            return _linear(*args, **named)
        if func is functional.scaled_dot_product_attention and len(args) >= 3 and _is_plain_attention(*args, **named):
            return _attention(args[0], args[1], args[2], named.get("scale"))
        if func is functional.multi_head_attention_forward:  # or it copies its weights once for each token
            args = [each.contiguous() if isinstance(each, Tensor) else each for each in args]
        return func(*args, **named)


def _is_frozen(weight: Tensor) -> bool:
    return isinstance(weight, nn.Parameter) and not weight.requires_grad and weight.ndim == 2


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Autocast would convert the weight at every call, and oneDNN would then lay it out anew."""
    if weight not in _packed:
        _packed[weight] = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), _TYPICAL_ROWS)
    bias = None if bias is None else bias.bfloat16()
    return torch.ops.mkldnn._linear_pointwise(inputs.bfloat16(), _packed[weight], bias, "none", [], "")


def _is_plain_attention(
    query: Tensor, key: Tensor, value: Tensor, *more: Any, scale: object = None, **named: Any
) -> bool:
    """With no mask, dropout or shared heads, and in bfloat16 on a CPU that has no better kernel for it."""
    has_options = any(isinstance(each, Tensor) or each for each in (*more, *named.values()))
    suits = query.is_cpu and query.dtype == torch.bfloat16 and not has_matrix_units()
    return suits and not has_options and query.shape == key.shape == value.shape and key.shape[-2] <= _MOST_TOKENS


def _attention(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """A few heads at a time. Without AMX, PyTorch's fused kernel is no faster in bfloat16 than in float32."""
    scaled = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    count = max(1, _SCORES_AT_ONCE // query.shape[-2] ** 2)
    heads = zip(*(each.flatten(0, -3).split(count) for each in (scaled, key, value)), strict=True)
    return torch.cat([(own @ keys.mT).softmax(2) @ values for own, keys, values in heads]).view(query.shape)


def keep_tokens_in_rows(network: nn.Module) -> None:
    """SigLIP leaves its tokens transposed in memory, which every later layer would pay for with a copy."""
    for name, module in network.named_modules():
        if name.rpartition(".")[2] == "embeddings":
            module.register_forward_hook(_in_rows)


def _in_rows(module: object, inputs: object, tokens: Any) -> Any:
    return tokens.contiguous() if isinstance(tokens, Tensor) and tokens.ndim == 3 else tokens
