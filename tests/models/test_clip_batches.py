"""A vision-language model reads many clips in one pass, and each gets the answers that it would get alone."""

import numpy as np
import pytest
import torch

from models import FeatureBank, Question, VisionLanguageConfig
from models.learning.devices import torch_threads
from models.learning.feature_bank import Frame
from models.networks.captions import CaptionWriter
from models.pretrained import captioner
from models.pretrained.captioner import Captioner
from models.pretrained.chat_prompt import SeenClip
from models.pretrained.trees import Text
from tests.helpers.networks import ArraySource, Pictures, ask_method
from tests.helpers.pretend_gpu import pretend_gpu
from tests.helpers.vision_language_model import write_vision_language_model
from tests.models import test_vlm_lora as lora
from tests.models.test_questions import question
from tests.models.test_rescoring import CAPTIONS, CPU, method_for  # noqa: F401
from vfib_common.guard import Guard, guarding

pytestmark = pytest.mark.slow
PIXELS = np.random.default_rng(0).integers(256, size=(64, 64, 64, 3), dtype=np.uint8)


def scores_of(reader, clips, device=CPU):
    """Those of each clip's captions, and the size of each batch."""

    def work(viewing, places):
        prompts, rows = range(places.stop - places.start), viewing.tokenise(CAPTIONS)
        return viewing.totals([Text(prompt, tokens) for prompt in prompts for tokens in rows]).view(len(prompts), -1)

    with torch.no_grad():
        batches = reader.for_each_batch(clips, device, work)
    return torch.cat(batches).cpu(), list(map(len, batches))


@pytest.mark.parametrize(
    ("kind", "as_on", "sizes"),
    [
        *((kind, "cuda", [3, 1]) for kind in ("SmolVLM", "Llava", "Qwen2VL")),
        *((kind, "cpu", [3, 1]) for kind in ("SmolVLM", "Llava")),
        *((kind, "cpu", [1] * 4) for kind in ("Qwen2VL", "Gemma3")),
        *((kind, "cuda", [1] * 4) for kind in ("Gemma3", "Qwen3_5")),
    ],
)
def test_a_clips_scores_do_not_depend_on_its_neighbours(kind, as_on, sizes, tmp_path, monkeypatch):
    monkeypatch.setattr(captioner, "READ_PIXELS_ALONE", {as_on})
    monkeypatch.setitem(captioner.TOKENS_AT_ONCE, "cpu", 4096)
    reader = Captioner(VisionLanguageConfig(model=str(write_vision_language_model(tmp_path, kind, window=512))))
    shown = [[Frame(pixels, 0)] for pixels in (PIXELS[0], np.concatenate(PIXELS[1:3]), PIXELS[3])]
    clips = [*map(SeenClip, shown, ("", "The big red circle moves upwards", "up")), SeenClip()]
    with torch_threads(2):
        found, found_sizes = scores_of(reader, clips)
    with guarding(Guard(enabled=False)):
        expected, one_by_one = scores_of(reader, clips)
    assert (found_sizes, one_by_one) == (sizes, [1] * 4)
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize("device", lora.DEVICES)
def test_blanks_choices_and_questions_get_the_answers_that_they_get_alone(device, method_for):  # noqa: F811
    frames = ArraySource(
        {clip_id: np.random.default_rng(at).normal(size=(2, 16)) for at, clip_id in enumerate("abc")}, 2
    )
    bank = FeatureBank(
        {"frames": frames}, "abcd", device, pictures=Pictures(dict(zip("abc", PIXELS[:3, None], strict=True)))
    )
    questions = [
        Question(("the ", " moves up"), 0, "a"),
        Question(("", " moves"), 0, "b", context="A big red circle"),
        Question(("a red circle moves ", ""), 0, "c"),
        Question(("a ", ""), 0, "d"),
        Question(("a ", " moves"), 0, "b", choices=("red", "big square")),
        question("What moves?", "A circle", "Zebras"),
        question("And which way does it move?", "left", "up", "right", clip_id="c"),
    ]
    method = method_for(answers=(), temperature=10)
    together = ask_method(method, questions, bank).top(1)
    alone = [ask_method(method, [each], bank).top(1)[0] for each in questions]
    assert together == [pytest.approx(each, abs=1e-3 if device == "cpu" else 0.05) for each in alone]


def test_a_gpu_reads_64_clips_in_one_pass(smolvlm):
    with pretend_gpu(has_bfloat16=False) as refusals:
        reader, gpu = Captioner(VisionLanguageConfig(model=str(smolvlm))), torch.device("cuda:0")
        reader.load = lambda device, dtype, load=reader.load: load(CPU, dtype).to(device)
        _, sizes = scores_of(reader, [SeenClip([Frame(pixels, 0)]) for pixels in PIXELS], gpu)
    assert (sizes, refusals) == ([64], [])


def test_batches_are_halved_until_they_fit_the_memory(smolvlm, monkeypatch):
    monkeypatch.setitem(captioner.TOKENS_AT_ONCE, "cpu", 4096)
    reader, clips = (
        Captioner(VisionLanguageConfig(model=str(smolvlm))),
        [SeenClip([Frame(each, 0)]) for each in PIXELS[:9]],
    )
    (expected, whole), room = scores_of(reader, clips), [3]

    def run_out(model, given, named):
        if len(named["input_ids"]) > room[0]:
            raise torch.OutOfMemoryError

    reader.model.register_forward_pre_hook(run_out, with_kwargs=True)
    found, sizes = scores_of(reader, clips)
    assert (whole, max(sizes) in (2, 3)) == ([9], True)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
    room[0] = 0
    with pytest.raises(torch.OutOfMemoryError):
        scores_of(reader, clips)


def test_training_in_batches_that_run_out_of_memory_takes_the_steps_of_one_clip_at_a_time(smolvlm, monkeypatch):
    (examples, bank), sizes, losses = lora.coloured_clips(), [], CaptionWriter.losses
    expected = lora.fit(lora.method_for(smolvlm), examples, bank, epochs=1)

    def running_out(writer, text, *more):
        sizes.append(len(text["row_B"]))
        if sizes[-1] > 6:
            raise torch.OutOfMemoryError
        return losses(writer, text, *more)

    monkeypatch.setattr(captioner, "_TOKENS_WITH_ADAPTERS_ON_A_CPU", 4096)
    monkeypatch.setattr(CaptionWriter, "losses", running_out)
    found = lora.fit(lora.method_for(smolvlm), examples, bank, epochs=1)
    assert sizes[0] == 8 > max(sizes[-10:])
    assert [found[1][name] for name in ("loss", "val_loss")] == pytest.approx(
        [expected[1][name] for name in ("loss", "val_loss")], rel=1e-3
    )
