"""A vision-language model's tower in int8. On a CPU, the tower is most of the time that a clip takes."""

import copy
from typing import Any

import torch

from vfib_common.bfloat16 import is_small
from vfib_common.cpu_kernels import CpuKernels, has_matrix_units, keep_tokens_in_rows
from vfib_common.guard import FastPath, current_guard, tensor_error
from vfib_common.int8 import is_mostly_linear, quantise

INT8_TOWER = FastPath("int8 for the vision tower", "the model's own precision", 0.15)
"""SmolVLM2's tokens differ by 0.05 to 0.07, and by 0.12 for a black frame. Those of another clip differ by 0.7."""


def use_int8_tower(model: Any) -> None:
    """If that pays on the model's device. The plain tower stays, for the guard."""
    base, tower = model.base_model, model.get_encoder(modality="image")
    suits_the_cpu = model.device.type == "cpu" and torch.cpu.get_capabilities().get("avx2") and not has_matrix_units()
    if tower is model or is_small(tower) or not (suits_the_cpu and is_mostly_linear(tower)):
        return
    plain = copy.copy(base).get_image_features  # of a copy, or a cycle of references would keep the model in memory
    twin = copy.deepcopy(base, {id(each): each for each in base.parameters()})
    quantise(twin.get_encoder(modality="image"))
    keep_tokens_in_rows(twin)

    def get_image_features(*inputs: Any, **named: Any) -> Any:
        def fast() -> Any:
            with CpuKernels():
                return twin.get_image_features(*inputs, **named)

        return current_guard().run(INT8_TOWER, fast, lambda: plain(*inputs, **named), _error)

    base.get_image_features = get_image_features


def _error(found: Any, expected: Any) -> float:
    return tensor_error(*(torch.cat(list(each.pooler_output)) for each in (found, expected)))
