"""On a CPU, the tower of a vision-language model that learns nothing runs in int8."""

import pytest
import torch

from models import VisionLanguageConfig
from models.learning.feature_bank import Frame
from models.pretrained import int8_tower
from models.pretrained.adapted_captioner import AdaptedCaptioner
from models.pretrained.captioner import Captioner
from models.pretrained.chat_prompt import SeenClip
from models.pretrained.int8_tower import INT8_TOWER
from tests.helpers.vision_language_model import write_vision_language_model
from tests.models.test_clip_batches import PIXELS, scores_of
from vfib_common.guard import Guard, guarding
from vfib_common.int8 import Int8Linear

pytestmark = pytest.mark.slow
CLIPS = [SeenClip([Frame(pixels, 0)]) for pixels in PIXELS[:2]]


@pytest.fixture(autouse=True)
def _also_for_tiny_towers(monkeypatch):
    monkeypatch.setattr(int8_tower, "is_small", lambda tower: False)
    monkeypatch.setattr(int8_tower, "is_mostly_linear", lambda tower: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})


def plain_scores(config):
    with guarding(Guard(enabled=False)):
        return scores_of(Captioner(config), CLIPS)[0]


@pytest.mark.parametrize("kind", ["SmolVLM", "Llava", "Qwen2VL", "Qwen3_5"])
def test_the_scores_change_only_a_little(kind, tmp_path):
    config = VisionLanguageConfig(model=str(write_vision_language_model(tmp_path, kind, window=512)))
    with guarding() as guard:
        found, _ = scores_of(Captioner(config), CLIPS)
    assert 1e-4 < guard.verdicts[INT8_TOWER].difference < INT8_TOWER.tolerance
    assert 0 < (found / plain_scores(config) - 1).abs().max() < 0.02


def test_a_tower_that_int8_spoils_is_left_as_it_is(smolvlm, monkeypatch, capsys):
    monkeypatch.setattr(Int8Linear, "forward", lambda layer, inputs: -10 * inputs @ layer.weight.T)
    config = VisionLanguageConfig(model=str(smolvlm))
    torch.testing.assert_close(scores_of(Captioner(config), CLIPS)[0], plain_scores(config), atol=5e-3, rtol=0)
    assert "not using int8 for the vision tower" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("reader", "cpu"), [(AdaptedCaptioner, "avx2"), (Captioner, "avx2 amx_bf16"), (Captioner, "neon")]
)
def test_it_is_not_tried_under_adapters_or_on_a_cpu_that_it_does_not_suit(reader, cpu, smolvlm, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(cpu.split(), True))
    with guarding() as guard:
        scores_of(reader(VisionLanguageConfig(model=str(smolvlm))), CLIPS)
    assert guard.verdicts and INT8_TOWER not in guard.verdicts
