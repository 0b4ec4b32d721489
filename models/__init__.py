"""The networks, their training and their scoring. Importing this loads no torch.

Tensor names end in their shapes: B batch, L tokens, T video steps or regions, D features, V answers.
"""

from models.config import LanguageModelConfig, ModelConfig, TrainConfig
from models.errors import ModelError
from models.methods.variants import VARIANTS, Variant
from models.questions import Question
from vfib_moves import keep_old_paths

__all__ = ["VARIANTS", "LanguageModelConfig", "ModelConfig", "ModelError", "Question", "TrainConfig", "Variant"]

keep_old_paths(__name__)
