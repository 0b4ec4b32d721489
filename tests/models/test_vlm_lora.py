"""A vision-language model that learns, from the stored output of its vision tower."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from extractors.backbones import load_backbone
from extractors.config import VisionConfig
from models import (
    Blueprint,
    FeatureBank,
    FitInputs,
    ModelConfig,
    ModelError,
    Question,
    TrainConfig,
    VisionLanguageConfig,
)
from models.examples import Examples
from models.learning.tensor_files import read_tensors
from models.methods.model_file import build_method
from models.methods.vlm_lora import VlmLora
from models.pretrained.captioner import Captioner
from models.pretrained.chat_prompt import ChatPrompts, SeenClip
from models.questions import questions_of_sentence
from pipeline import PipelineError, Predictor, Settings, open_features
from tests.helpers.networks import ArraySource, ask_method
from tests.helpers.project import vfib
from tests.helpers.vision_language_model import plain_log_probability, write_vision_language_model
from vfib_common.guard import guarding

CPU = torch.device("cpu")
COLOURS = ("red", "blue")
PIECES = ("a ", " circle moves")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["SmolVLM", "Llava", "Gemma3", "Qwen2VL", "Qwen3VL"])
def test_stored_tokens_give_what_the_pictures_give_and_no_pictures_what_the_text_does(kind, tmp_path):
    folder = write_vision_language_model(tmp_path, kind, window=512)
    pictures = np.random.default_rng(0).integers(256, size=(2, 448, 448, 3), dtype=np.uint8)
    stored = load_backbone(VisionConfig(backbone=f"hf/{folder}"))(torch.from_numpy(pictures).permute(0, 3, 1, 2))
    reader, captions = Captioner(VisionLanguageConfig(model=str(folder))), ["A red circle.", "A blue circle."]
    for shown, plain in ((stored.vector.half(), pictures), ((), ())):
        expected = [plain_log_probability(folder, plain, caption) for caption in captions]
        assert reader.read_clip(SeenClip(shown), CPU).log_probabilities(captions) == pytest.approx(expected, abs=0.01)


def coloured_clips(device="cpu"):
    """Three sentences for each clip, whose tokens tell its colour."""
    rng = np.random.default_rng(0)
    looks = 3 * rng.normal(size=(2, 1, 64))
    clips = {str(at): looks[at % 2] + 0.2 * rng.normal(size=(1, 64)) for at in range(16)}
    endings = (" circle moves", " square moves", " circle")
    questions = [Question(("a ", ending), 0, clip_id) for clip_id in clips for ending in endings]
    examples = Examples(questions, [COLOURS[int(question.clip_id) % 2] for question in questions])
    return examples, FeatureBank({"picture_tokens": ArraySource(clips, 1)}, [*clips, "lost"], device)


def method_for(folder, variant="vlm-lora", **settings):
    vlm = VisionLanguageConfig(model=str(folder), **settings)
    widths = {"picture_tokens": 64} if variant == "vlm-lora" else {}
    return build_method(
        Blueprint(model=ModelConfig(variant=variant), words=(), answers=COLOURS, widths=widths, vlm=vlm)
    )


def fit(method, examples, bank, epochs=2, **more):
    training = Examples(examples.questions[:36], examples.answers[:36])
    config = TrainConfig(epochs=epochs, batch_size=8, learning_rate=0.02)
    torch.manual_seed(0)
    return method.fit(FitInputs(training=training, validation=training, bank=bank, config=config, **more))


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_it_learns_to_answer_unseen_clips_and_its_control_cannot(smolvlm, device):
    examples, bank = coloured_clips(device)
    right = {}
    for variant, own_bank in (("vlm-lora", bank), ("vlm-lora-text", FeatureBank({}, bank.clip_ids, device))):
        fit(method := method_for(smolvlm, variant), examples, own_bank, epochs=14 if variant == "vlm-lora" else 1)
        best = method.answer(examples.questions[36:], own_bank).top(1)
        right[variant] = sum(answer in found for answer, found in zip(examples.answers[36:], best, strict=True))
    assert right == {"vlm-lora": 12, "vlm-lora-text": 6}


@pytest.mark.slow
def test_a_clips_sentences_share_one_reading_and_a_stopped_training_resumes(smolvlm, tmp_path, monkeypatch):
    (examples, bank), readings, of = coloured_clips(), [], ChatPrompts.of
    monkeypatch.setattr(
        ChatPrompts, "of", lambda *given, **more: readings.append(torch.is_grad_enabled()) or of(*given, **more)
    )
    history = fit(whole := method_for(smolvlm), examples, bank)
    assert sum(readings) <= 2 * (12 + 4)  # a clip that a batch ends in is read twice
    assert history[2]["val_loss"] < history[1]["val_loss"] < history[0]["val_loss"]

    def stop(epoch):
        if epoch["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(method_for(smolvlm), examples, bank, checkpoint=tmp_path / "checkpoint", show_epoch=stop)
    readings.clear()
    fit(resumed := method_for(smolvlm), examples, bank, checkpoint=tmp_path / "checkpoint")
    assert sum(readings) <= 12 + 4
    torch.testing.assert_close(resumed.state(), whole.state())


@pytest.mark.slow
def test_in_bfloat16_its_adapters_stay_in_float32(smolvlm, bfloat16_cpu):
    (examples, bank), method = coloured_clips(), method_for(smolvlm)
    with guarding() as guard:
        history = fit(method, examples, bank, epochs=1)
    assert guard.notes()["bfloat16 for the vision-language model"].startswith("used")
    assert history[1]["val_loss"] < history[0]["val_loss"]
    assert {value.dtype for name, value in method.state().items() if "lora" in name} == {torch.float32}


def test_it_takes_choices_writes_phrases_and_answers_a_failed_clip_from_the_text(smolvlm, monkeypatch):
    _, bank = coloured_clips()
    questions = [Question(PIECES, 0, "lost"), *questions_of_sentence(("a ", " circle moves ", ""), "0", 1, "masking")]
    found = ask_method(method_for(smolvlm), questions, bank, ["zebra", "big red"]).top()
    expected = [plain_log_probability(smolvlm, (), f"A {word} circle moves.") for word in ("zebra", "big red")]
    assert [found[0]["zebra"], found[0]["big red"]] == pytest.approx(
        torch.tensor(expected).softmax(0).tolist(), abs=1e-3
    )
    monkeypatch.setattr("models.methods.filled_sentences.write_phrases", lambda *_: ["Big red"])
    assert [set(each) for each in method_for(smolvlm, max_words=2).answer(questions, bank).top()] == [
        {*COLOURS, "big red"}
    ] * 3


def test_it_adds_words_of_its_own_to_a_cascades_candidates_but_never_to_choices(smolvlm, monkeypatch):
    monkeypatch.setattr("models.methods.vlm_lora._LEAST_CHANCE_OF_A_NEW_WORD", 1e-9)
    monkeypatch.setattr("models.methods.vlm_lora._TOKENS_FOR_NEW_WORDS", 100)
    (_, bank), question = coloured_clips(), Question(PIECES, 0, "0")
    for new_words, choices, gains in ((True, (), True), (True, COLOURS, False), (False, (), False)):
        method = method_for(smolvlm, new_words=new_words)
        (found,) = method.rescore([replace(question, choices=choices)], bank, [COLOURS]).top(100)
        assert (set(found) >= set(COLOURS), len(found) > 2) == (True, gains)


@pytest.mark.slow
def test_its_adapters_are_refused_on_another_model(smolvlm, tmp_path):
    (examples, bank), other = coloured_clips(), write_vision_language_model(tmp_path, "Llava")
    fit(trained := method_for(smolvlm), examples, bank, epochs=0)
    (moved := method_for(other)).load_state(trained.state())
    with pytest.raises(ModelError, match="is not the model of the training; check --vlm-model"):
        moved.answer(examples.questions[:1], bank)


@pytest.mark.slow
def test_the_preset_best_goes_through_the_stages_and_exports_only_adapters(models, smolvlm, fresh, tmp_path):
    best = models | {"run_preset": "best", "model_variant": None, "vlm_model": smolvlm, "train_epochs": None}
    control = "cascade(lm-text,vlm-lora-text)"
    built = fresh.run(**best, evaluate_compare=f"lm-text,{control}", evaluate_splits="test")
    assert (fresh.metrics()["variant"], built["ExtractVision"]) == (
        "cascade(grounded,vlm-lora)",
        built["ExtractTemporal"],
    )
    assert fresh.metrics()["backbones"]["temporal"]["backbone"] == "flow"
    assert fresh.metrics()["control"] == control
    groups, _ = read_tensors(fresh.results / "model.safetensors")
    assert {name for name in groups["1"] if "lora_" not in name} == {"fingerprint"}

    row, moved = fresh.table("predictions.csv")[-1], tmp_path / "moved"
    video = next(path for path in fresh.videos() if path.stem == row["clip_id"])
    (answer,) = Predictor.load(fresh.results / "model.safetensors").fill(video, row["sentence"])
    assert (answer.words, answer.probabilities[0]) == (
        row["top5"].split(),
        pytest.approx(float(row["probability"]), abs=1e-3),
    )

    moved.symlink_to(smolvlm)
    alone = {"model_variant": "vlm-lora", "vlm_model": moved, "evaluate_splits": "test"}
    assert fresh.run("Evaluate", **best | alone).keys() == {"Answer", "Evaluate"}
    vfib("export", "model", "alone.safetensors", "--run-workdir", fresh.work)
    asked = ["predict", video, row["sentence"], "--json", "--model", "alone.safetensors", "--vlm-model", smolvlm]
    assert json.loads(vfib(*asked))["blanks"][0][0]["word"] == fresh.table("predictions.csv")[-1]["prediction"]
    assert fresh.run("Train", **best | alone, train_from="alone.safetensors").keys() == {"Train"}


@pytest.mark.slow
def test_with_fewer_training_clips_the_tower_skips_the_others_and_the_control_has_the_same(smolvlm, fresh, monkeypatch):
    seen, real_fit = {}, VlmLora.fit

    def note(method, inputs):
        clips = sorted({question.clip_id for question in inputs.training.questions})
        assert all(view.counts_B.all() for view in inputs.bank.read(clips).values())
        seen[method.blueprint.model.variant] = clips, method.blueprint.answers
        return real_fit(method, inputs)

    monkeypatch.setattr(VlmLora, "fit", note)
    few = {"model_variant": "vlm-lora", "vlm_model": smolvlm, "vlm_training_clips": 2, "train_epochs": 0}
    fresh.run(**few, evaluate_compare="vlm-lora-text,no-temporal", evaluate_splits="test")
    clips, answers = seen["vlm-lora"]
    assert (len(clips), seen["vlm-lora-text"]) == (2, (clips, answers))
    features = open_features(fresh.work)
    with_tokens = [clip for clip in features.clip_ids if any("vision" in name for name, *_ in features.arrays(clip))]
    assert len(features) == len(fresh.videos()) > len(with_tokens)

    fresh.run("Train", **few | {"vlm_training_clips": 10_000})
    every_clip, every_answer = seen["vlm-lora"]
    assert set(every_clip).intersection(with_tokens) == set(clips)
    assert (len(every_clip) - 2, every_answer) == (len(features) - len(with_tokens), answers)


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (("models.pretrained.chat_model._memory_of_this_job", lambda: 1e4), "choose a smaller --vlm-model"),
        (("models.pretrained.adapted_captioner._linear_layers", lambda model: []), "or --model-variant vlm"),
    ],
)
def test_a_model_that_does_not_fit_or_takes_no_adapters_is_refused_before_any_work(
    patch, message, smolvlm, fresh, monkeypatch, capsys
):
    monkeypatch.setattr(*patch)
    assert not fresh.tries(model_variant="vlm-lora", vlm_model=smolvlm)
    assert capsys.readouterr().err.count(message) == 1
    assert not fresh.stored("DecodeClips", "record.json")


def test_the_stream_follows_the_model_and_has_no_backbone_of_its_own():
    settings = Settings.resolve(vlm={"model": "lab/model", "frames": 3})
    assert (settings.vision.backbone, settings.vision.max_frames) == ("hf/lab/model", 3)
    assert settings.model_copy(update={"vision": settings.vision.model_copy(update={"int8": True})}).vision.int8
    with pytest.raises(PipelineError, match=r"\[vision\] has no setting 'backbone'"):
        Settings.resolve(vision={"backbone": "hf/other/model"})
