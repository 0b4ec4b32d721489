"""A language model with an image-text model's evidence: untrained, and trained."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from extractors.backbones.hugging_face import HuggingFaceBackbone
from models import Blueprint, FeatureBank, LanguageModelConfig, ModelConfig, ModelError, Question, TrainConfig
from models.blueprint import PublishedModel
from models.examples import Examples
from models.methods import grounded_zero_shot
from models.methods.base import FitInputs
from models.methods.model_file import build_method
from models.networks.language import ZeroShotEncoder
from models.pretrained.text_tower import TextTower
from models.questions import questions_of_sentence
from pipeline import Predictor, Settings
from tests.helpers.image_text_model import write_image_text_model
from tests.helpers.networks import ANSWERS, ArraySource, ask_method
from tests.helpers.project import vfib
from tests.helpers.videos import write_numbered

PIECES = ("the circle moves ", "")
SENTENCE = "The _____ circle moves _____."


def method_for(language_model, image_text, variant="grounded-zero-shot", answers=ANSWERS):
    models = {"lm": LanguageModelConfig(model=str(language_model)), "image_text": PublishedModel(name=str(image_text))}
    return build_method(
        Blueprint(model=ModelConfig(variant=variant), words=(), answers=answers, widths={"frames": 16}, **models)
    )


def bank_of(frames):
    return FeatureBank({"frames": ArraySource({"a": frames}, 4)}, ["a", "lost"])


@pytest.mark.slow
@torch.no_grad()
@pytest.mark.parametrize("kind", ["Siglip", "CLIP"])
def test_the_score_is_the_prior_plus_the_mean_evidence_of_the_key_frames(kind, language_model, tmp_path):
    folder = write_image_text_model(tmp_path, language_model, kind)
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    images = torch.randn(3, 3, 32, 32)
    texts = tokenizer(
        [f"a video of {word}" for word in ANSWERS], padding="max_length", max_length=24, return_tensors="pt"
    )
    logits = model(input_ids=texts["input_ids"], pixel_values=images).logits_per_image
    bank = bank_of(model.get_image_features(images).pooler_output.numpy())
    questions = [Question(PIECES, clip_id=clip_id) for clip_id in ("a", "lost")]
    prior = method_for(language_model, folder, "lm-zero-shot").answer(questions, bank).scores_BK[0]
    rankings = method_for(language_model, folder).answer(questions, bank)
    expected = (prior + 0.27 * logits.mean(0)).softmax(0)
    assert (expected - prior.exp()).abs().max() > 0.02
    for found, probabilities in zip(rankings.top(), (expected, prior.exp()), strict=True):
        assert found == pytest.approx(dict(zip(ANSWERS, probabilities.tolist(), strict=True)), abs=3e-3)
    weights = [*(0.27 * logits[:, expected.argmax()]).softmax(0), 0]
    np.testing.assert_allclose(rankings.attention["frames"], [weights, [0] * 4], atol=3e-3)


def test_the_word_that_the_frames_show_wins_and_the_rest_keeps_its_probability(language_model, siglip, monkeypatch):
    monkeypatch.setattr(grounded_zero_shot, "CANDIDATES", 3)
    monkeypatch.setattr(grounded_zero_shot, "_VISIBLE_FOR_EACH", 0)
    method, question = method_for(language_model, siglip, answers=()), Question(PIECES, clip_id="a")
    (blind,) = method.answer([replace(question, clip_id="lost")], bank_of(np.ones((1, 16)))).top()
    assert len(blind) == 3
    assert sum(blind.values()) < 0.9
    assert blind.keys() <= transformers.AutoTokenizer.from_pretrained(language_model).get_vocab().keys()
    embeddings = TextTower(method.blueprint.image_text).embed([f"a video of {word}" for word in blind], "cpu")
    for word, frame in zip(blind, torch.linalg.pinv(embeddings).T, strict=True):  # unlike the other two words
        assert list(method.answer([question], bank_of(frame[None].numpy())).top(1)[0]) == [word]


def test_a_second_call_finds_the_words_and_their_embeddings_on_disk(language_model, siglip, monkeypatch):
    questions, bank = [Question(PIECES, clip_id="a")], bank_of(np.random.default_rng(0).normal(size=(2, 16)))
    first = method_for(language_model, siglip, answers=()).answer(questions, bank).top()
    monkeypatch.delattr(TextTower, "__init__")
    monkeypatch.delattr(ZeroShotEncoder, "_find_open_words")
    assert method_for(language_model, siglip, answers=()).answer(questions, bank).top() == first


def test_what_is_kept_on_disk_may_be_damaged_or_unwritable(language_model, siglip, tmp_path, monkeypatch):
    questions, bank = [Question(PIECES, clip_id="a")], bank_of(np.ones((1, 16)))
    first = method_for(language_model, siglip).answer(questions, bank).top()
    (kept,) = Path(os.environ["HF_ASSETS_CACHE"]).glob("vfib/*")
    kept.write_bytes(kept.read_bytes()[:99])
    assert method_for(language_model, siglip).answer(questions, bank).top() == first
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(kept))  # a file, where a folder should be
    assert method_for(language_model, siglip).answer(questions, bank).top() == first


def test_choices_may_be_any_phrases_and_blanks_are_filled_in_order(language_model, siglip):
    method, bank = method_for(language_model, siglip), bank_of(np.random.default_rng(0).normal(size=(2, 16)))
    choices, questions = (
        ["zebra", "red square"],
        questions_of_sentence(("the ", " circle moves ", ""), "a", 0, "masking"),
    )
    apart = [ask_method(method, [question], bank, choices=choices).top()[0] for question in questions]
    assert [(set(each), sum(each.values())) for each in apart] == [({"zebra", "red square"}, pytest.approx(1))] * 2
    first = int(np.argmax([max(each.values()) for each in apart]))
    second = questions[1 - first].with_blank_filled(first, next(iter(apart[first])))
    together = ask_method(method, questions, bank, choices=choices).top()
    assert together[1 - first] == pytest.approx(ask_method(method, [second], bank, choices=choices).top()[0])
    assert together[1 - first] != pytest.approx(apart[1 - first])


def test_a_model_without_a_text_tower_or_a_tokenizer_is_refused(language_model, siglip, tmp_path):
    with pytest.raises(ModelError, match="has no trained text tower"):
        TextTower(PublishedModel(name=str(language_model)))
    bare = shutil.copytree(siglip, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    with pytest.raises(ModelError, match=r"tokenizer|cannot be loaded"):
        TextTower(PublishedModel(name=str(bare)))


@pytest.mark.slow
def test_zero_shot_looks_at_four_key_frames_unless_told_otherwise(language_model, siglip, tmp_path, monkeypatch):
    video, seen, forward = tmp_path / "long.mp4", [], HuggingFaceBackbone.forward
    write_numbered(video, 24, rate=4)
    monkeypatch.setattr(HuggingFaceBackbone, "forward", lambda own, pixels: seen.extend(pixels) or forward(own, pixels))
    for asked, count in [({}, 4), ({"max_frames": 2}, 2), ({"max_frames": 100}, 12)]:
        settings = Settings.resolve(spatial={"backbone": siglip} | asked, lm={"model": language_model})
        predictor = Predictor.zero_shot(settings.vary(model={"variant": "grounded-zero-shot"}))
        predictor.guard.enabled = False  # it would run some frames twice
        seen.clear()
        predictor.fill(video, SENTENCE)
        assert len(seen) == count


@pytest.mark.slow
def test_zero_shot_needs_no_work_folder(shapes, language_model, siglip, smolvlm, tmp_path, capsys):
    video = next(shapes.rglob("*.avi"))
    asked = ["predict", video, SENTENCE, "--zero-shot", "--spatial-backbone", siglip, "--lm-model", language_model]
    asked += ["--vlm-model", smolvlm]
    blanks = json.loads(vfib(*asked, "--json", "--choices", "red, blue,left", "--figure", "out.png"))["blanks"]
    assert [{guess["word"] for guess in top} for top in blanks] == [{"red", "blue", "left"}] * 2
    assert "not calibrated" in capsys.readouterr().err
    with Image.open("out.png") as figure:
        assert figure.height > 2 * 400  # two blanks, each with a frame and a row of key frames
    assert [path.name for path in tmp_path.iterdir()] == ["out.png"]
    for arguments, message in [
        (asked[:3], "pass --zero-shot to answer with no training"),
        ([*asked, "--choices", "red,,blue"], "not a list of words or phrases"),
        ([*asked, "--model", "out.png"], "leave out either it or --model"),
        ([*asked, "--spatial-backbone", "vgg19"], "vlm needs the features of a pretrained SigLIP or CLIP model"),
    ]:
        with pytest.raises(SystemExit, match=message):
            vfib(*arguments)


def test_a_trained_model_takes_choices_among_its_own_answers(reference):
    predictor, video = Predictor.load(reference.work), reference.videos()[0]
    (free,) = predictor.fill(video, "The _____ moves.")
    (limited,) = predictor.fill(video, "The _____ moves.", choices=[free.words[3].upper(), free.words[1]])
    assert limited.words == [free.words[1], free.words[3]]
    assert limited.probabilities[0] == pytest.approx(free.probabilities[1] / sum(free.probabilities[1:4:2]))
    with pytest.raises(ModelError, match="'zebra' is not among this model's answers"):
        predictor.fill(video, "The _____ moves.", choices=["zebra"])


@pytest.mark.slow
def test_it_goes_through_the_stages_and_ensembles_and_reads_no_shots(models, fresh):
    assert "ExtractTemporal" not in fresh.run(**models, evaluate_compare="lm-zero-shot")
    page = (fresh.results / "report.html").read_text()
    assert (fresh.metrics()["control"], "<code>lm-zero-shot</code>" in page) == ("lm-zero-shot", True)
    assert "Attention over the clip" in page
    row = fresh.table("predictions.csv")[-1]
    predictor = Predictor.load(fresh.results / "model.safetensors")
    (answer,) = predictor.fill(next(path for path in fresh.videos() if path.stem == row["clip_id"]), row["sentence"])
    assert (answer.words, predictor.calibrated) == (row["top5"].split(), True)
    built = fresh.run("Evaluate", **models | {"model_variant": "ensemble"}, model_members="grounded-zero-shot,text")
    assert built == {"Train": 1, "Answer": 2, "Evaluate": 1}


@pytest.mark.slow
def test_it_needs_no_training_split(models, fresh):
    for split in ("training", "val"):
        (fresh.data / f"annotations/demo_{split}_FIB.csv").unlink()
    fresh.run(**models, evaluate_splits="test")
    assert (fresh.metrics()["test"]["blanks"], fresh.metrics()["calibrated"]) == (12, False)
    with pytest.raises(
        SystemExit, match="needs the features of a pretrained SigLIP or CLIP model, not timm/test_resnet"
    ):
        fresh.plan(model_variant="grounded-zero-shot", lm_model=models["lm_model"])


def fitted(method, examples, bank, **recipe):
    method.fit(FitInputs(training=examples, validation=examples, bank=bank, config=TrainConfig(**recipe)))
    return method


def test_grounded_starts_where_the_zero_shot_method_is(language_model, siglip):
    answers, bank = ANSWERS[:4], bank_of(np.random.default_rng(0).normal(size=(3, 16)))  # of one token each
    questions = [Question(PIECES, clip_id=clip_id) for clip_id in ("a", "lost")]
    untrained = method_for(language_model, siglip, "grounded", answers)
    fitted(untrained, Examples(questions, ["red", "red"]), bank, epochs=0)
    found, expected = (
        each.answer(questions, bank) for each in (untrained, method_for(language_model, siglip, answers=answers))
    )
    assert found.top()[0] != pytest.approx(found.top()[1], abs=0.01)
    assert found.top() == [pytest.approx(blank, abs=1e-4) for blank in expected.top()]
    np.testing.assert_allclose(found.attention["frames"], expected.attention["frames"], atol=1e-4)


@pytest.mark.slow
def test_grounded_learns_to_answer_from_clips_that_it_never_saw(language_model, siglip):
    rng, colours = np.random.default_rng(0), ("red", "blue")
    looks = rng.normal(size=(2, 16))
    clips = {str(at): looks[at % 2] + 0.3 * rng.normal(size=(2, 16)) for at in range(60)}
    bank, questions = FeatureBank({"frames": ArraySource(clips, 2)}, clips), [Question(PIECES, 0, at) for at in clips]
    training = Examples(questions[:40], list(colours) * 20)
    method = fitted(method_for(language_model, siglip, "grounded"), training, bank, batch_size=8, learning_rate=0.05)
    assert [next(iter(best)) for best in method.answer(questions[40:], bank).top(1)] == list(colours) * 10


@pytest.mark.slow
def test_the_preset_trains_grounded_and_its_export_needs_no_text_tower(models, fresh, monkeypatch):
    built = fresh.run(**models | {"model_variant": None}, train_epochs=1, evaluate_compare="lm-text")
    assert (fresh.metrics()["variant"], "ExtractTemporal" in built) == ("grounded", False)
    assert fresh.metrics()["control"] == "lm-text"
    monkeypatch.delattr(TextTower, "embed")
    row, predictor = fresh.table("predictions.csv")[-1], Predictor.load(fresh.results / "model.safetensors")
    (answer,) = predictor.fill(next(path for path in fresh.videos() if path.stem == row["clip_id"]), row["sentence"])
    assert answer.words == row["top5"].split()
