"""The variant vlm."""

import json
import math
import shutil
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from models import Blueprint, FeatureBank, LanguageModelConfig, ModelConfig, ModelError, Question, VisionLanguageConfig
from models.blueprint import PublishedModel
from models.learning.feature_bank import Frame
from models.methods.model_file import build_method
from models.pretrained import captioner, chat_model
from models.pretrained.captioner import Captioner
from models.pretrained.chat_prompt import ChatPrompts, SeenClip
from models.pretrained.next_words import Place, completed, next_words, write_phrases
from models.pretrained.viewing import Viewing
from models.questions import questions_of_sentence
from pipeline import Predictor, Settings
from pipeline.bundles.untrained import has_shipped_calibration, untrained_settings
from pipeline.runs.run import Run
from tests.helpers.networks import ANSWERS, ArraySource, Pictures, ask_method
from tests.helpers.pretend_gpu import pretend_gpu
from tests.helpers.project import vfib
from tests.helpers.vision_language_model import plain_log_probability, write_vision_language_model
from vfib_common.guard import Guard, guarding

CPU = torch.device("cpu")
PICTURES = dict(
    zip("ab", np.random.default_rng(0).integers(256, size=(2, 2, 448, 448, 3), dtype=np.uint8), strict=True)
)
FRAME = [Frame(PICTURES["a"][0], 0.0)]
CAPTIONS = ["A red circle moves.", "A red circle moves up.", "A blue circle.", "Zebras", "A", "A red circle moves."]


@pytest.fixture
def method_for(language_model, siglip, smolvlm):
    def build(variant="vlm", answers=ANSWERS, **settings):
        published = {
            "lm": LanguageModelConfig(model=str(language_model)),
            "image_text": PublishedModel(name=str(siglip)),
        }
        vlm = VisionLanguageConfig(model=str(smolvlm), **settings)
        return build_method(
            Blueprint(model=ModelConfig(variant=variant), words=(), answers=answers, vlm=vlm, **published)
        )

    return build


@pytest.fixture
def bank():
    frames = ArraySource({clip_id: np.random.default_rng(1).normal(size=(2, 16)) for clip_id in PICTURES}, 2)
    return FeatureBank({"frames": frames}, [*PICTURES, "lost"], pictures=Pictures(PICTURES))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["SmolVLM", "Llava", "Qwen2VL"])
def test_captions_read_as_a_tree_score_as_each_does_in_a_plain_pass(kind, tmp_path):
    folder = write_vision_language_model(tmp_path, kind)
    expected = pytest.approx([plain_log_probability(folder, PICTURES["a"][:1], text) for text in CAPTIONS], abs=2e-3)
    viewing = Captioner(VisionLanguageConfig(model=str(folder))).read_clip(SeenClip(FRAME), CPU)
    assert (viewing.in_trees, viewing.log_probabilities(CAPTIONS)) == (True, expected)
    viewing.most_tokens = 5
    assert viewing.log_probabilities(CAPTIONS) == expected
    viewing.in_trees = False
    assert viewing.log_probabilities(CAPTIONS) == expected


@pytest.mark.slow
@pytest.mark.parametrize(("window", "in_trees"), [(16, False), (90, True), (512, True)])
def test_a_model_with_a_sliding_window_reads_trees_only_as_far_as_they_fit(window, in_trees, tmp_path, capsys):
    folder, captions = write_vision_language_model(tmp_path, "Gemma3", window), [*CAPTIONS, "Zebras gallop " * 5]
    viewing = Captioner(VisionLanguageConfig(model=str(folder))).read_clip(SeenClip(FRAME), CPU)
    expected = pytest.approx([plain_log_probability(folder, PICTURES["a"][:1], text) for text in captions], abs=5e-3)
    assert (viewing.in_trees, viewing.log_probabilities(captions)) == (in_trees, expected)
    assert "warning" not in capsys.readouterr().err


def test_without_fast_paths_captions_are_read_one_by_one_in_float32(smolvlm, bfloat16_cpu):
    reader = Captioner(VisionLanguageConfig(model=str(smolvlm)))
    with guarding(Guard(enabled=False)):
        assert (reader.read_clip(SeenClip(FRAME), CPU).in_trees, reader.model.dtype) == (False, torch.float32)


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", [captioner.BFLOAT16_CAPTIONS.tolerance, 0])
def test_it_is_held_in_bfloat16_unless_that_is_refused(tolerance, smolvlm, bfloat16_cpu, monkeypatch):
    monkeypatch.setattr(
        captioner, "BFLOAT16_CAPTIONS", path := captioner.BFLOAT16_CAPTIONS._replace(tolerance=tolerance)
    )
    reader = Captioner(VisionLanguageConfig(model=str(smolvlm)))
    with guarding() as guard:
        viewing = reader.read_clip(SeenClip(FRAME), CPU)
    assert guard.verdicts[path].difference > 0
    assert {each.dtype for each in reader.model.parameters()} == {torch.bfloat16 if tolerance else torch.float32}
    expected = [plain_log_probability(smolvlm, PICTURES["a"][:1], text) for text in CAPTIONS]
    assert (viewing.in_trees, viewing.log_probabilities(CAPTIONS)) == (True, pytest.approx(expected, rel=0.03))


@pytest.mark.parametrize(("share", "placement"), [(2, {"": torch.device("cuda:1")}), (0.7, "balanced"), (0.4, None)])
def test_a_model_that_is_too_large_for_one_gpu_is_spread_or_refused(share, placement, smolvlm, monkeypatch):
    config, gpu = VisionLanguageConfig(model=str(smolvlm)), torch.device("cuda:1")
    empty = chat_model.outline_chat_model(config).empty_model
    monkeypatch.setattr(chat_model, "load_model", lambda *_, device_map, **__: (device_map, set()))
    with pretend_gpu(count=2, free_bytes=share * 2 * empty.num_parameters()):
        if placement:
            assert chat_model.load_chat_model(config, empty, gpu, torch.bfloat16) == placement
        else:
            with pytest.raises(ModelError, match=r"2 visible GPU.*smaller --vlm-model"):
                chat_model.load_chat_model(config, empty, gpu, torch.bfloat16)


@pytest.mark.slow
def test_no_weights_are_read_before_the_work_and_one_copy_during_it(models, smolvlm, fresh, monkeypatch):
    alive, counts, load = weakref.WeakSet(), [], chat_model.load_model

    def counted(*given, **named):
        alive.add((loaded := load(*given, **named))[0])
        counts.append(len(alive))
        return loaded

    monkeypatch.setattr(chat_model, "load_model", counted)
    models |= {"model_variant": "vlm", "vlm_model": smolvlm}
    Run(fresh.settings(**models), "Train").prepare()
    assert counts == []
    fresh.run("Answer", **models)
    assert set(counts) == {1}


def test_a_model_that_ignores_the_trees_mask_reads_captions_one_by_one(smolvlm):
    reader = Captioner(VisionLanguageConfig(model=str(smolvlm)))
    reader.model.register_forward_pre_hook(
        lambda _, given, named: (given, named | {"attention_mask": None}), with_kwargs=True
    )
    viewing = reader.read_clip(SeenClip(FRAME), CPU)
    expected = [plain_log_probability(smolvlm, PICTURES["a"][:1], text) for text in CAPTIONS[:3]]
    assert (viewing.in_trees, viewing.log_probabilities(CAPTIONS[:3])) == (False, pytest.approx(expected, abs=2e-3))


def test_a_words_score_is_its_fit_its_evidence_and_the_weighted_likelihood_of_its_sentence(method_for, bank, smolvlm):
    words, request = (
        ("red", "blue", "left"),
        "Dialogue: Go < i m a g e > up\nDescribe this video in one short sentence.",
    )
    questions = [Question(("the circle moves ", ""), 0, clip_id, context="Go <image> up") for clip_id in ("a", "lost")]
    fits = method_for("lm-zero-shot", words).answer(questions, bank).scores_BK
    vectors = method_for("grounded-zero-shot", words).embeddings.evidence_vectors(words, CPU)
    frames = torch.nn.functional.normalize(bank.read(["a"])["frames"].values_BTD[0].float())
    evidence = [ModelConfig().evidence_weight * (vectors @ frames.T).amax(1), 0]
    found = method_for(answers=words, weight=0.5, temperature=2).answer(questions, bank).top()
    for at, pictures in enumerate((PICTURES["a"][:1], ())):
        added = [plain_log_probability(smolvlm, pictures, f"The circle moves {word}.", request) for word in words]
        expected = ((fits[at] + evidence[at] + 0.5 * torch.tensor(added)) / 2).softmax(0)
        assert found[at] == pytest.approx(dict(zip(words, expected.tolist(), strict=True)), abs=1e-3)


def test_a_word_that_the_vision_language_model_would_not_write_is_never_given(method_for, bank, smolvlm, monkeypatch):
    words = ("red", "blue", "left", "right")  # of one token each
    own = max(words, key=lambda word: plain_log_probability(smolvlm, PICTURES["a"][:1], f"The circle moves {word}"))
    monkeypatch.setattr("models.methods.rescoring._TOKENS_PROPOSED", 1)
    (found,) = method_for(answers=words, weight=0).answer([Question(("the circle moves ", ""), 0, "a")], bank).top()
    assert found == {own: pytest.approx(0.8)}


def count_clips_read(monkeypatch):
    read, of = [], ChatPrompts.of
    monkeypatch.setattr(ChatPrompts, "of", lambda *given, **more: read.append(1) or of(*given, **more))
    return read


def test_each_clip_is_read_once_and_its_blanks_are_filled_from_left_to_right(method_for, bank, monkeypatch):
    clips_read, captions, tokenise = count_clips_read(monkeypatch), [], Viewing.tokenise
    monkeypatch.setattr(Viewing, "tokenise", lambda self, texts: captions.extend(texts) or tokenise(self, texts))
    questions = [
        *questions_of_sentence(("", " circle moves ", ""), "a", 0, "masking"),
        Question(("a ", " moves"), 0, "b", 1),
    ]
    first, second, _ = (next(iter(best)) for best in ask_method(method_for(), questions, bank).top())
    assert len(clips_read) == 2
    assert {f"{first.title()} circle moves", f"{first.title()} circle moves {second}."} <= set(captions)


class Scripted:
    """A viewing that knows a few captions, each as likely as the others, in tokens of up to three characters."""

    captions = ("A man rides a red bicycle.", "A man rides a horse, slowly.", "A man ridesharing")

    gap = " "

    def __init__(self):
        self.tokens, self.tokenizer = ["?"], self
        self.known = self.tokenise(self.captions)

    def tokenise(self, texts):
        rows = [
            [f" {word}"[at : at + 3] for word in text.split() for at in range(0, len(word) + 1, 3)] for text in texts
        ]
        self.tokens += sorted({token for row in rows for token in row} - set(self.tokens))
        return [tuple(map(self.tokens.index, row)) for row in rows]

    def spell(self, row):
        return "".join(self.tokens[token] for token in row)

    def __call__(self, text, **options):
        return SimpleNamespace(input_ids=list(self.tokenise([text])[0]))

    def decode(self, row, **options):
        return self.spell(row)

    def next_tokens(self, rows):
        scores = torch.full((len(rows), 40), -torch.inf)
        self.tokens += ["?"] * (40 - len(self.tokens))
        for at, (_, row) in enumerate(rows):
            scores[at, [known[len(row)] for known in self.known if known[:-1][: len(row)] == row]] = 0
        return scores.log_softmax(1).nan_to_num(-torch.inf, neginf=-torch.inf)


@pytest.mark.parametrize(
    ("left", "max_words", "phrases"),
    [
        ("A man rides ", 4, {"a", "a red", "a red bicycle", "a horse"}),
        ("A man rides ", 2, {"a", "a red", "a horse"}),
        ("", 2, {"A", "A man"}),
    ],
)
def test_written_phrases_are_whole_words_and_end_at_punctuation(left, max_words, phrases):
    assert set(write_phrases(Scripted(), Place(0, left), max_words)) == phrases


def test_a_word_of_several_tokens_is_written_out_and_its_beginnings_lose_their_chance():
    viewing, places = Scripted(), [Place(0, "A man rides a red "), Place(0, "A man ")]
    bicycle, rides = completed(viewing, places, next_words(viewing, places, 1))
    assert (bicycle["bicyc"], bicycle["bi"]) == pytest.approx((0, math.log(1e-3)))
    assert (rides["rides"], rides["ridesharing"]) == pytest.approx((math.log(0.5), math.log(0.5)))


def test_a_written_phrase_wins_if_its_sentence_is_the_likeliest(method_for, bank, monkeypatch):
    def likelihoods(viewing, places, candidates, tokens_after=None):
        return [torch.tensor([0.0 if text == "a red bicycle" else -9.0 for text in own]) for own in candidates]

    monkeypatch.setattr("models.methods.filled_sentences.write_phrases", lambda *_: ["a horse", "A red bicycle"])
    monkeypatch.setattr("models.methods.filled_sentences.likelihoods", likelihoods)
    questions = [Question(("a man rides ", ""), 0, "a")]
    assert list(method_for(max_words=3).answer(questions, bank).top(1)[0]) == ["a red bicycle"]
    assert set(ask_method(method_for(max_words=3), questions, bank, ["x", "y z"]).top()[0]) == {"x", "y z"}


def test_a_model_of_another_kind_is_refused(siglip, smolvlm, tmp_path):
    bare = shutil.copytree(smolvlm, tmp_path / "bare", ignore=shutil.ignore_patterns("chat_template*"))
    for folder in (siglip, bare):
        with pytest.raises(ModelError, match="--vlm-model must be a generative vision-language model"):
            Captioner(VisionLanguageConfig(model=str(folder)))


@pytest.mark.slow
def test_it_goes_through_the_stages_and_needs_its_frames_only_to_be_redone(models, smolvlm, fresh):
    models |= {"model_variant": "vlm", "vlm_model": smolvlm}
    fresh.run(**models)
    row, predictor = fresh.table("predictions.csv")[-1], Predictor.load(fresh.results / "model.safetensors")
    (answer,) = predictor.fill(next(path for path in fresh.videos() if path.stem == row["clip_id"]), row["sentence"])
    assert answer.words == row["top5"].split()
    vfib("clean", "--frames", "--yes", "--run-workdir", fresh.work)
    assert not fresh.run(**models)
    built = fresh.run("Evaluate", **models, vlm_max_words=2, evaluate_splits="test")
    assert built.keys() == {"DecodeClips", "Train", "Answer", "Evaluate"}
    assert "ExtractVision" in fresh.run("Evaluate", **models, vision_store=True)
    assert fresh.table("predictions.csv")[-1]["top5"] == row["top5"]


@pytest.mark.slow
def test_zero_shot_is_the_preset_untrained(shapes, language_model, siglip, smolvlm, capsys):
    asked = ["predict", next(shapes.rglob("*.avi")), "The _____ moves.", "--zero-shot", "--json"]
    asked += ["--spatial-backbone", siglip, "--lm-model", language_model, "--vlm-model", smolvlm]
    by_default = vfib(*asked)
    assert vfib(*asked, "--run-preset=untrained") == by_default
    said = capsys.readouterr().err
    assert (said.count("Answering with vlm"), "Not using" in said) == (2, False)
    assert "not calibrated" in said  # the preset's temperature is for its own models
    assert has_shipped_calibration(untrained_settings(Settings.resolve(run={"cores": 1})))
    found = json.loads(by_default)
    assert found["unsure"] == [found["blanks"][0][0]["probability"] < 0.35]
    assert vfib(*asked, "--model-variant=grounded-zero-shot") != by_default


@pytest.mark.slow
def test_a_language_that_a_models_card_does_not_list_is_refused(shapes, language_model, siglip, smolvlm, tmp_path):
    (shutil.copytree(language_model, tmp_path / "lm") / "README.md").write_text("---\nlanguage: [en, de]\n---\n")
    models = {"lm": {"model": str(tmp_path / "lm")}, "vlm": {"model": str(smolvlm)}, "spatial": {"backbone": siglip}}
    predictor, video = Predictor.zero_shot(Settings.resolve(**models)), next(shapes.rglob("*.avi"))
    for known in ("Ein Mann spielt auf der Straße _____.", "a man is _____ a piyano"):
        assert predictor.fill(video, known)[0].word
    for unknown in ("Un homme joue de la _____ dans la rue.", "一个男人在弹_____。"):
        with pytest.raises(
            ModelError, match=r"unknown to .*lm; translate it, or pass --lm-model FacebookAI/xlm-roberta-base$"
        ):
            predictor.fill(video, unknown)


def test_several_frames_are_one_video_where_the_model_takes_one(tmp_path):
    write_vision_language_model(tmp_path, "Qwen2VL")
    template = tmp_path / "chat_template.jinja"
    video = "'<|vision_start|><|video_pad|><|vision_end|>' if part['type'] == 'video' else part['text']"
    template.write_text(template.read_text().replace("part['text']", video))
    frames = list(np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8))

    def read(frames, **settings):
        reader, given = Captioner(VisionLanguageConfig(model=str(tmp_path), **settings)), set()
        reader.model.register_forward_pre_hook(lambda _, values, named: given.update(named), with_kwargs=True)
        return reader.read_clip(SeenClip(list(map(Frame, frames, (0.0, 1.0)))), CPU).log_probabilities(
            CAPTIONS[:1]
        ), "pixel_values_videos" in given

    (forwards, as_video), (backwards, _) = read(frames), read(frames[::-1])
    assert (as_video, forwards != backwards, read(frames, as_video=False)[1]) == (True, True, False)


def test_a_model_that_was_stored_before_videos_were_shown_keeps_its_pictures():
    stored = Blueprint(model=ModelConfig(), words=(), answers=(), vlm=VisionLanguageConfig()).model_dump()
    assert Blueprint.model_validate(stored).vlm.as_video
    del stored["vlm"]["as_video"]
    assert not Blueprint.model_validate(stored).vlm.as_video
