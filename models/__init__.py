"""Methods that answer blanks, their training and their scoring. Importing this loads no torch.

Tensor names end in their shapes: B batch, L tokens, T video steps or regions, D features, V answers, K candidates.
"""

import importlib
from typing import TYPE_CHECKING, Any

from models.blueprint import Blueprint
from models.config import LanguageModelConfig, ModelConfig, TrainConfig, VisionLanguageConfig
from models.errors import ModelError
from models.methods.variants import VARIANTS, Variant
from models.questions import Question
from vfib_moves import keep_old_paths

if TYPE_CHECKING:
    from models.learning.feature_bank import FeatureBank
    from models.methods.base import FitInputs, Method
    from models.methods.rankings import Rankings

__all__ = [
    "VARIANTS",
    "Blueprint",
    "FeatureBank",
    "FitInputs",
    "LanguageModelConfig",
    "Method",
    "ModelConfig",
    "ModelError",
    "Question",
    "Rankings",
    "TrainConfig",
    "Variant",
    "VisionLanguageConfig",
]

_NEED_TORCH = {
    "FeatureBank": "models.learning.feature_bank",
    "FitInputs": "models.methods.base",
    "Method": "models.methods.base",
    "Rankings": "models.methods.rankings",
}


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module 'models' has no attribute {name!r}")
    return getattr(importlib.import_module(_NEED_TORCH[name]), name)


keep_old_paths(__name__)
