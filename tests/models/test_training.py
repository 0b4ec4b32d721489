import numpy as np
import pytest
import torch

from models import ModelConfig, ModelError, Question, TrainConfig
from models.blueprint import Blueprint
from models.conditions import shuffle_videos
from models.examples import Examples
from models.learning.feature_bank import FeatureBank
from models.learning.scoring import predict
from models.learning.training import best_epoch, weight_of_places
from models.metrics.calibration import fit_temperature
from models.metrics.evaluation import score
from models.networks.vocabulary import build_vocabulary
from models.questions import questions_of_sentence
from tests.helpers.networks import (
    ANSWERS,
    ArraySource,
    accuracy_of,
    as_method,
    ask_method,
    bank_for,
    blueprint_for,
    random_network,
    random_sources,
    train,
)

EXAMPLES = Examples(
    [Question((left, " moves"), clip_id=clip_id) for left in ("the ", "a red ", "") * 3 for clip_id in "abcd"],
    list(ANSWERS[:4]) * 9,
)
CONFIG = TrainConfig(epochs=4, batch_size=8, learning_rate=0.03)


def trained(config=CONFIG, bank=None, variant="full", **options):
    return train(blueprint_for(variant), config, EXAMPLES, EXAMPLES, bank or bank_for(variant), **options)


def same_weights(first, second):
    return all(torch.equal(value, second.state_dict()[name]) for name, value in first.state_dict().items())


@pytest.mark.parametrize("optimizer", ["adamw", "adagrad"])
def test_training_learns_and_the_seed_alone_decides_the_result(optimizer):
    config = CONFIG.model_copy(update={"optimizer": optimizer, "learning_rate": 0.1})
    network, history = trained(config)
    assert history[-1]["loss"] < 0.5 * history[1]["loss"]
    assert history[-1]["val_accuracy"] == 1
    assert same_weights(network, trained(config, cores=2)[0])
    assert not same_weights(network, trained(config.model_copy(update={"seed": 1}))[0])


def test_streamed_features_train_to_the_same_weights_as_resident_ones():
    assert same_weights(*(trained(bank=bank_for("full", resident=resident))[0] for resident in (True, False)))


@pytest.mark.parametrize("optimizer", ["adamw", "adagrad"])
def test_the_visual_budget_holds_back_the_projections_alone(optimizer):
    config = CONFIG.model_copy(update={"optimizer": optimizer, "visual_budget": 0.01})
    held, free = trained(config)[0], trained(config.model_copy(update={"visual_budget": None}))[0]
    assert len(held.slow_parameters()) == 2
    assert max(float(each.detach().abs().max()) for each in held.slow_parameters()) < 0.02
    assert min(float(each.detach().abs().max()) for each in free.slow_parameters()) > 0.3
    assert held.visual[0].align.weight.abs().max() > 0.1
    assert same_weights(free, trained(config.model_copy(update={"visual_budget": 1.0}))[0])  # more than 20 steps need


def test_a_sentence_counts_once_toward_the_vocabulary_however_many_blanks_it_has():
    one = [Question(("", " zebra eats")), Question(("a ", " eats")), Question(("a zebra ", ""))]
    assert build_vocabulary([*one, Question(("a dog ", ""))], [0, 0, 0, 1]) == ("a",)
    assert build_vocabulary(questions_of_sentence(("a zebra ", " and a ", ""), "clip", 0, "masking")) == ("a",)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, 0.05])
@pytest.mark.parametrize("optimizer", ["adamw", "adagrad"])
def test_a_resumed_training_redoes_only_the_epoch_in_hand(optimizer, budget, tmp_path):
    config, seen = CONFIG.model_copy(update={"optimizer": optimizer, "visual_budget": budget}), []

    def stop_in_the_third_epoch(count):
        seen.append(count)
        if sum(seen) > 2.5 * len(EXAMPLES.answers):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(config, checkpoint=tmp_path / "checkpoint", advance=stop_in_the_third_epoch)
    seen.clear()
    resumed, history = trained(config, checkpoint=tmp_path / "checkpoint", advance=seen.append)
    unbroken, unbroken_history = trained(config)
    assert sum(seen) == 2 * len(EXAMPLES.answers)
    assert [epoch["loss"] for epoch in history] == [epoch["loss"] for epoch in unbroken_history]
    assert same_weights(resumed, unbroken)


def test_a_long_epoch_resumes_from_its_last_batch(tmp_path, monkeypatch):
    monkeypatch.setattr("models.learning.training.SECONDS_BETWEEN_CHECKPOINTS", 0)
    config, before, after = CONFIG.model_copy(update={"batch_size": 2}), [], []

    def stop_in_the_second_epoch(count):
        if sum(before) > 1.4 * len(EXAMPLES.answers):
            raise KeyboardInterrupt
        before.append(count)

    with pytest.raises(KeyboardInterrupt):
        trained(config, checkpoint=tmp_path / "checkpoint", advance=stop_in_the_second_epoch)
    resumed, history = trained(config, checkpoint=tmp_path / "checkpoint", advance=after.append)
    unbroken, unbroken_history = trained(config)
    assert sum(before) % len(EXAMPLES.answers)
    assert sum(before) + sum(after) == config.epochs * len(EXAMPLES.answers)
    assert [epoch["loss"] for epoch in history] == [epoch["loss"] for epoch in unbroken_history]
    assert same_weights(resumed, unbroken)


def test_with_few_clips_the_channels_that_tell_places_apart_count_for_little():
    plain = blueprint_for("timeline")
    stds = [
        train(each, TrainConfig(epochs=0), EXAMPLES, EXAMPLES, bank_for("timeline"))[0].standardise["timed_shots"].std
        for each in (plain, plain.model_copy(update={"channels_of_place": {"timed_shots": (2, 7)}}))
    ]
    weight = weight_of_places(len({question.clip_id for question in EXAMPLES.questions}))
    assert (stds[0] / stds[1]).tolist() == pytest.approx([1, 1, *[weight] * 5, 1])
    assert [weight_of_places(count) for count in (50, 500, 5000)] == pytest.approx([0.01, 1, 1])


def test_the_epoch_that_is_best_on_validation_is_kept():
    contrary = EXAMPLES._replace(answers=EXAMPLES.answers[1:] + EXAMPLES.answers[:1])
    bank = bank_for("full")
    network, history = train(blueprint_for("full"), CONFIG, EXAMPLES, contrary, bank)
    assert best_epoch(history)["val_accuracy"] > history[-1]["val_accuracy"]
    assert accuracy_of(as_method(network), contrary, bank) == best_epoch(history)["val_accuracy"]


def test_feature_statistics_come_from_the_real_steps_of_training_clips():
    sources = random_sources()
    training = Examples([Question(("", ""), clip_id=clip_id) for clip_id in ("a", "b", "b", "lost")], ["red"] * 4)
    network, _ = train(blueprint_for("full"), TrainConfig(epochs=0), training, EXAMPLES, bank_for("full", sources))
    steps = np.concatenate([sources["shots"].clips[clip_id] for clip_id in "ab"]).astype(float)
    np.testing.assert_allclose(network.standardise["shots"].mean, steps.mean(0), atol=1e-6)
    np.testing.assert_allclose(network.standardise["shots"].std, steps.std(0), atol=1e-6)


def test_a_loss_that_is_not_finite_stops_the_training():
    with pytest.raises(ModelError, match="lower --train-learning-rate"):
        trained(CONFIG.model_copy(update={"learning_rate": 1e30}))


def test_an_answer_that_training_never_saw_counts_as_wrong():
    unseen = EXAMPLES._replace(answers=["zebra"] * len(EXAMPLES.answers))
    top = ask_method(as_method(random_network("full")), unseen.questions, bank_for("full")).top()
    metrics, _ = score(top, (), unseen.answers)
    assert (metrics["accuracy"], metrics["top5"], metrics["blanks"]) == (0, 0, 36)


def test_the_control_gives_every_clip_the_video_of_another():
    pairs = list(zip(EXAMPLES.questions, shuffle_videos(EXAMPLES.questions), strict=True))
    assert all(own.clip_id != other.clip_id and own.pieces == other.pieces for own, other in pairs)
    method = as_method(trained(CONFIG.model_copy(update={"epochs": 8}))[0])
    plain, shuffled = (ask_method(method, questions, bank_for("full")).top() for questions in zip(*pairs, strict=True))
    metrics, _ = score(plain, shuffled, EXAMPLES.answers)
    assert (metrics["accuracy"], metrics["shuffled_accuracy"]) == (1, 0)


@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_calibration_finds_the_temperature_that_the_answers_were_drawn_with(temperature):
    torch.manual_seed(0)
    scores = 2 * torch.randn(20_000, 6)
    labels = torch.multinomial((scores / temperature).softmax(1), 1)[:, 0]
    assert fit_temperature(scores, labels) == pytest.approx(temperature, rel=0.05)


def test_a_few_flawless_answers_do_not_calibrate_to_certainty():
    scores = torch.tensor([[4.0, 0.0]] * 8)
    confidence = (scores / fit_temperature(scores, torch.zeros(8).long())).softmax(1)[0, 0]
    assert float(confidence) == pytest.approx(0.95, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("stream", ["grid", "shots"])
def test_attention_goes_where_the_sentence_points(stream):
    """Each of four places has one of the names and any colour. The sentence asks for the colour at one name."""
    rng, names, colours = np.random.default_rng(0), ("north", "east", "south", "west"), ("red", "blue", "green", "pink")
    orders = {str(clip): (rng.permutation(4), rng.integers(4, size=4)) for clip in range(400)}
    telling = {clip: np.hstack([np.eye(4)[name], np.eye(4)[colour]]) for clip, (name, colour) in orders.items()}
    silent = {clip: np.zeros((4, 8)) for clip in orders}
    sources = {name: ArraySource(telling if name == stream else silent, 4) for name in ("grid", "shots")}
    bank = FeatureBank(sources, orders)

    def examples(clips):
        places = [(clip, at) for clip in clips for at in range(4)]
        questions = [Question((f"the {names[orders[clip][0][at]]} is ", ""), clip_id=clip) for clip, at in places]
        return Examples(questions, [colours[orders[clip][1][at]] for clip, at in places])

    training, validation, test = (examples(list(orders)[part]) for part in np.s_[:300, 300:350, 350:])
    networks = {}
    for variant in ("full", "no-attention"):
        model = ModelConfig(
            variant=variant, embedding_size=8, hidden_size=8, joint_size=32, attention_size=32, dropout=0
        )
        blueprint = Blueprint(model=model, words=("the", "is", *names), answers=colours, widths=bank.widths)
        config = TrainConfig(epochs=15, batch_size=64, learning_rate=0.02)
        networks[variant], _ = train(blueprint, config, training, validation, bank)

    weights = predict(networks["full"], test.questions, bank).attention[stream]
    assert weights.view(-1, 4, 4).diagonal(dim1=1, dim2=2).mean() > 0.5
    accuracy = {variant: accuracy_of(as_method(network), test, bank) for variant, network in networks.items()}
    assert accuracy["full"] > max(0.9, accuracy["no-attention"] + 0.1)
