"""The faster kernels for transformers give what PyTorch's own give."""

import pytest
import torch
from torch import nn
from torch.nn.functional import gelu, scaled_dot_product_attention

from vfib_common import cpu_kernels
from vfib_common.cpu_kernels import CpuKernels
from vfib_common.guard import tensor_error
from vfib_common.int8 import Int8Linear

needs_bfloat16 = pytest.mark.skipif(
    not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="oneDNN has no bfloat16 on this CPU"
)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "options",
    [{}, {"scale": 0.9}, {"attn_mask": None, "dropout_p": 0.0}, {"is_causal": True}, {"attn_mask": torch.eye(40) > 0}],
)
def test_attention_is_the_same_with_any_options(options, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_SCORES_AT_ONCE", 4 * 40**2)  # six heads in two parts
    inputs = torch.randn(3, 2, 40, 3, 8).bfloat16().transpose(2, 3)
    with CpuKernels():
        found = scaled_dot_product_attention(*inputs, **options)
    assert tensor_error(found, scaled_dot_product_attention(*inputs.float(), **options)) < 0.02


def test_the_exact_gelu_is_close_to_the_one_by_tanh():
    inputs = torch.linspace(-8, 8, 1001)
    with CpuKernels():
        found = gelu(inputs, approximate="tanh")
    assert 0 < (found - gelu(inputs, approximate="tanh")).abs().max() < 5e-4


@needs_bfloat16
@pytest.mark.parametrize("bias", [False, True])
def test_a_layer_gives_the_same_for_any_rows_and_only_a_frozen_one_keeps_its_weights(bias):
    frozen, trained = nn.Linear(48, 32, bias).requires_grad_(False), nn.Linear(48, 32, bias)
    for inputs in (torch.randn(1, 48), torch.randn(2, 48, 300).mT):
        trained.weight.data.neg_()
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16), CpuKernels():
            found = frozen(inputs), trained(inputs)
        assert max(map(tensor_error, found, (frozen(inputs), trained(inputs).detach()))) < 0.01
    assert (frozen.weight in cpu_kernels._packed, trained.weight in cpu_kernels._packed) == (True, False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_no_largest_value_wraps_around_in_int8_and_zeros_stay_zeros(dtype):
    layer = nn.Linear(1, 1, bias=False).requires_grad_(False)
    inputs = torch.cat([torch.linspace(-3, 3, 2001), torch.zeros(1)]).to(dtype)[:, None]
    torch.testing.assert_close(Int8Linear(layer)(inputs).float(), layer(inputs.float()), rtol=0.03, atol=0)
