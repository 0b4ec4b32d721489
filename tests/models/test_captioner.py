"""What the vision-language model keeps from one question to the next."""

import numpy as np
import pytest
import torch

from models.learning.feature_bank import Frame
from models.method_settings import VisionLanguageConfig
from models.pretrained.captioner import Captioner
from models.pretrained.chat_prompt import SeenClip


@pytest.mark.slow
@torch.no_grad()
def test_the_last_clip_is_not_read_again_but_another_clip_or_dialogue_is(smolvlm):
    reader, passes, counts, scores = Captioner(VisionLanguageConfig(model=str(smolvlm))), [], [], []
    reader.model.get_encoder("image").register_forward_pre_hook(lambda *given: passes.append(1))
    for grey, dialogue in ((0, ""), (0, ""), (0, "Hello."), (255, "Hello."), (0, "")):
        passes.clear()
        viewing = reader.read_clip(
            SeenClip([Frame(np.full((48, 64, 3), grey, np.uint8), 0)], dialogue), torch.device("cpu")
        )
        scores.append(viewing.log_probabilities(["A red circle moves."]))
        counts.append(sum(passes))
    assert counts == [1, 0, 1, 1, 1]
    assert scores[0] == scores[1] == scores[4] != scores[3]
