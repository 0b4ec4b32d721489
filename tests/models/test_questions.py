"""Questions without a blank, as the local methods answer them."""

import pytest
import torch

from models import FeatureBank, Question, VisionLanguageConfig
from models.pretrained.captioner import Captioner
from models.pretrained.chat_prompt import SeenClip
from models.pretrained.conversation import Conversation
from models.questions import questions_of_sentence
from models.requests import request_for
from tests.helpers.networks import ask_method
from tests.helpers.vision_language_model import write_vision_language_model
from tests.models.test_free_text import method_that_says
from tests.models.test_rescoring import CPU, FRAME, bank, count_clips_read, method_for  # noqa: F401


def question(text, *choices, clip_id="a"):
    return questions_of_sentence((f"{text} ", ""), clip_id, 0, "single", choices=choices, is_question=True)[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["SmolVLM", "Qwen2VL"])
def test_a_question_after_one_reading_scores_as_in_a_chat_of_its_own(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("models.pretrained.captioner.READ_PIXELS_ALONE", ())
    folder, asked = str(write_vision_language_model(tmp_path, kind)), question("What moves?", "A circle", "Zebras")
    alone = Captioner(VisionLanguageConfig(model=folder, request=request_for(asked))).read_clip(SeenClip(FRAME), CPU)
    expected = torch.tensor(alone.log_probabilities(["A", "Answer: A", "B", "Answer: B"])).view(2, 2).logsumexp(1)
    reader = Captioner(VisionLanguageConfig(model=folder))
    clips = [SeenClip([FRAME[0]._replace(pixels=255 - FRAME[0].pixels)], "A red circle moves up."), SeenClip(FRAME)]
    (viewing,) = reader.for_each_batch(clips, CPU, lambda viewing, _: viewing, for_questions=True)
    conversation = Conversation(viewing, reader.prompts.ending)
    with torch.no_grad():
        conversation.reply([(1, question("What else?"))])
        _, found = conversation.choose([(0, question("And what moves to the left?", "A", "B", "C")), (1, asked)])
    assert [found[choice] for choice in asked.choices] == pytest.approx(expected.log_softmax(0).tolist(), abs=1e-4)


@pytest.mark.slow
def test_vlm_reads_a_clip_once_for_all_its_questions(method_for, bank, monkeypatch):  # noqa: F811
    readings = count_clips_read(monkeypatch)
    asked = [question("What moves?", f"{at} circles.", "A zebra", clip_id=clip) for at in range(3) for clip in "ab"]
    asked.append(question("How many?", *map(str, range(30))))
    best = ask_method(method_for(), asked, bank).top(30)
    assert (list(map(set, best)), len(readings)) == ([set(each.choices) for each in asked], 2)
    assert len(ask_method(method_for(), [question("What moves?")], bank).notes["reply"]) == 1


def test_options_that_name_others_by_their_places_stay_in_their_order():
    for last in ("None of the above.", "Both A and B"):
        asked = question("Which?", "one", "two", "three", last)
        assert asked.options == asked.with_choices_moved().options == ("one", "two", "three", last)


def test_a_users_method_may_reply_with_a_letter_and_an_unreadable_reply_is_no_guess():
    asked, no_clips = [Question(("A ", " runs"), choices=("cat", "dog"))], FeatureBank({}, [""])
    assert next(iter(ask_method(method_that_says({"B": 1.0}), asked, no_clips).top()[0])) == "dog"
    found = ask_method(method_that_says({"I cannot tell.": 1.0}), asked, no_clips)
    assert (list(found.top()[0]), found.notes["problem"]) == ([""], ["unreadable"])
