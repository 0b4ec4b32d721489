"""Vision-language models differ in their layers, templates and processors, and a GPU differs from a CPU."""

import json

import numpy as np
import pytest
import torch
import transformers

from extractors.backbones import load_backbone
from extractors.config import TemporalConfig, VisionConfig
from extractors.model_cards import card_of
from models.learning.feature_bank import Frame
from models.method_settings import VisionLanguageConfig
from models.pretrained import chat_model
from models.pretrained.adapted_captioner import AdaptedCaptioner
from models.pretrained.captioner import Captioner
from models.pretrained.chat_prompt import ChatPrompts, SeenClip
from models.pretrained.trees import Text
from tests.helpers.pretend_gpu import pretend_gpu
from tests.helpers.vision_language_model import plain_log_probability, write_vision_language_model
from vfib_common.guard import guarding

CPU = torch.device("cpu")
PICTURES = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
FRAMES = [Frame(pixels, seconds) for pixels, seconds in zip(PICTURES, (1.0, 3.0), strict=True)]
CAPTIONS = ["A red circle moves.", "A red square moves up."]


def prompt_of(folder, frames=()):
    processor, model = chat_model.outline_chat_model(config := VisionLanguageConfig(model=str(folder)))
    return ChatPrompts(processor, model.config, config).of(SeenClip(frames)).text


@pytest.mark.slow
def test_a_recurrent_model_never_reads_trees_and_its_gradients_are_those_of_a_plain_pass(tmp_path):
    folder = write_vision_language_model(tmp_path, "Qwen3_5")
    captioner = AdaptedCaptioner(config := VisionLanguageConfig(model=str(folder)))
    with guarding() as guard:
        viewing = captioner.read_clip(SeenClip(), CPU)
    assert (viewing.in_trees, guard.verdicts) == (False, {})  # whatever a tolerance would let pass
    totals, adapters = (
        viewing.totals([Text(0, tokens) for tokens in viewing.tokenise(CAPTIONS)]),
        list(captioner.adapters.values()),
    )
    assert totals.tolist() == pytest.approx([plain_log_probability(folder, (), text) for text in CAPTIONS], abs=5e-3)

    plain = 0
    for tokens in map(torch.tensor, viewing.tokenise(CAPTIONS)):
        whole = torch.cat([torch.tensor(captioner.tokenizer(prompt_of(config.model)).input_ids), tokens])
        scores = captioner.model(input_ids=whole[None], use_cache=False).logits[0, -len(tokens) - 1 : -1]
        plain += scores.log_softmax(1).gather(1, tokens[:, None]).sum()
    found, expected = (torch.autograd.grad(each, adapters) for each in (totals.sum(), plain))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-2)


@pytest.mark.parametrize(
    "opening", ["<think>\n", "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"]
)
def test_a_caption_is_never_read_as_a_thought(opening, tmp_path):
    assert prompt_of(write_vision_language_model(tmp_path, opening=opening)).rstrip().endswith("</think>")


def test_smolvlm_gets_a_video_though_its_stored_template_has_none(smolvlm):
    assert prompt_of(smolvlm, FRAMES).count("<video>") == 1
    assert "<video>" not in prompt_of(smolvlm, FRAMES[:1])
    reader = Captioner(VisionLanguageConfig(model=str(smolvlm)))
    later = [frame._replace(seconds=frame.seconds + 5) for frame in FRAMES]
    assert len({reader.read_clip(SeenClip(each), CPU).log_probabilities(CAPTIONS)[0] for each in (FRAMES, later)}) == 2


def stored_tokens_of(folder, pictures):
    return load_backbone(VisionConfig(backbone=f"hf/{folder}"))(torch.from_numpy(pictures).permute(0, 3, 1, 2)).vector


@pytest.mark.slow
def test_smolvlm_reads_stored_tokens_with_their_times_as_the_same_video(smolvlm):
    squares = np.broadcast_to(PICTURES[:, :1, :1], (2, 448, 448, 3)).copy()
    reader, stored = Captioner(VisionLanguageConfig(model=str(smolvlm))), stored_tokens_of(smolvlm, squares)
    as_frames, timed, untimed = (
        reader.read_clip(clip, CPU).log_probabilities(CAPTIONS)
        for clip in (
            SeenClip(list(map(Frame, squares, (1.0, 3.0)))),
            SeenClip(stored, "", (1.0, 3.0)),
            SeenClip(stored),
        )
    )
    assert timed == pytest.approx(as_frames, abs=0.01)
    assert untimed != pytest.approx(as_frames, abs=0.01)


@pytest.mark.slow
def test_llava_onevision_reads_two_stored_frames_with_all_the_tokens_of_each(tmp_path):
    folder = write_vision_language_model(tmp_path, "LlavaOnevision")
    pictures = np.random.default_rng(0).integers(256, size=(2, 448, 448, 3), dtype=np.uint8)
    reader, stored = Captioner(VisionLanguageConfig(model=str(folder))), stored_tokens_of(folder, pictures)
    one, both, backwards = (
        reader.read_clip(SeenClip(each), CPU).log_probabilities(CAPTIONS)
        for each in (stored[:1], stored, stored.flip(0))
    )
    assert one == pytest.approx([plain_log_probability(folder, pictures[:1], text) for text in CAPTIONS], abs=0.01)
    assert one != both != backwards


def test_a_gpu_leaves_lanczos_to_the_cpu(smolvlm, monkeypatch):
    tower, devices = load_backbone(VisionConfig(backbone=f"hf/{smolvlm}")), set()
    resize = transformers.SmolVLMImageProcessor.resize

    def noting(self, image, *arguments, **options):
        devices.add(image.device.type)
        return resize(self, image, *arguments, **options)

    monkeypatch.setattr(transformers.SmolVLMImageProcessor, "resize", noting)
    with pretend_gpu(), torch.no_grad():
        features = tower.to("cuda")(torch.zeros(1, 3, 64, 64, dtype=torch.uint8).to("cuda"))
        assert (features.vector.device.type, devices) == ("cuda", {"cpu"})


def test_a_model_that_fits_one_gpu_only_without_its_training_is_spread(smolvlm, monkeypatch):
    config, gpu = VisionLanguageConfig(model=str(smolvlm)), torch.device("cuda:0")
    empty = chat_model.outline_chat_model(config).empty_model
    monkeypatch.setattr(chat_model, "load_model", lambda *_, device_map, **__: (device_map, set()))
    with pretend_gpu(count=64, free_bytes=4 * empty.num_parameters()):
        assert Captioner(config).load(gpu, torch.bfloat16) == {"": gpu}
        assert chat_model.load_chat_model(config, empty, gpu, torch.bfloat16, trains=True) == "balanced"


@pytest.mark.parametrize("kind", ["vivit", "videomae", "vjepa2", "timesformer"])
def test_a_video_network_whose_file_names_no_frames_gets_those_that_transformers_takes(kind, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    (tmp_path / "preprocessor_config.json").write_text("{}")
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    expected = getattr(config, "frames_per_clip", None) or config.num_frames
    assert card_of(TemporalConfig(backbone=f"hf/{tmp_path}"))["shot_frames"] == expected
