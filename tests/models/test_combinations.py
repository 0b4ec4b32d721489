"""Means, products and cascades: their names, their arithmetic and their calibration."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from models import Question, Rankings
from models.conditions import rows_by_shard
from models.methods.combination import check_variant_name, control_of, describe_variant, members_of, parse
from models.methods.combining import rankings_of
from models.methods.rankings import concatenate
from models.metrics.calibration import calibrate


def answers_of(name, *members, candidates=10, **fitted):
    """Each member is the probabilities of one blank. It rescores as `Method.rescore` does."""

    def ask(member, own):
        rankings = Rankings.from_probabilities([members[member.number]])
        return rankings.restricted_to(own) if own else rankings

    return rankings_of(parse(name, candidates=candidates).model_copy(update=fitted), ask).top(9)[0]


def test_a_product_is_the_normalised_product_of_the_powers():
    first, second = {"a": 0.5, "b": 0.3, "c": 0.2}, {"c": 0.6, "b": 0.3, "a": 0.1}
    powers = {word: first[word] ** 2 * second[word] for word in first}
    expected = {word: value / sum(powers.values()) for word, value in powers.items()}
    assert answers_of("product(full,text)", first, second, weights=(2, 1)) == pytest.approx(expected, abs=1e-6)


def test_a_word_that_one_member_of_a_product_lacks_gets_what_that_member_has_left():
    found = answers_of("product(full,text)", {"a": 0.6, "b": 0.4}, {"a": 0.9}, weights=(1, 1))
    assert found["b"] / found["a"] == pytest.approx(0.4 * 0.1 / (0.6 * 0.9), rel=1e-4)


def test_a_cascade_reorders_only_its_candidates_and_they_keep_their_share():
    proposer, rescorer = {"a": 0.5, "b": 0.3, "c": 0.2}, {"c": 0.9, "b": 0.09, "a": 0.01}
    found = answers_of("cascade(full,text)", proposer, rescorer, candidates=2)
    assert found == pytest.approx({"b": 0.8 * 27 / 32, "a": 0.8 * 5 / 32}, abs=1e-6)
    assert list(found) == ["b", "a"]


def test_a_combination_rescores_as_any_method_does():
    proposer, sure, torn = {"a": 0.5, "b": 0.5}, {"a": 0.09, "b": 0.01, "c": 0.9}, {"a": 0.5, "b": 0.5}
    assert answers_of("cascade(full,mean(text,bilstm))", proposer, sure, torn) == pytest.approx({"a": 0.7, "b": 0.3})


@pytest.mark.parametrize("rule", ["mean", "product", "cascade"])
def test_validation_gives_the_weight_to_the_member_that_knows(rule):
    generator, words = torch.Generator().manual_seed(0), list("abcde")
    truth_BV = 3 * torch.randn(600, 5, generator=generator)
    answers = [words[at] for at in torch.multinomial(truth_BV.softmax(1), 1, generator=generator)[:, 0]]
    noise, informed = (
        Rankings.from_scores(words, each) for each in (torch.randn(600, 5, generator=generator), truth_BV)
    )
    members = {0: noise, 1: informed.at_temperature(4)}
    tree, rankings = calibrate(parse(f"{rule}(text,full)"), members, answers)
    say_of_noise = tree.weights[0] / (1 if rule == "mean" else tree.parts[0].temperature)  # in a product, its power
    assert tree.weights[1] > 4 * say_of_noise
    assert tree.parts[0].temperature > 5
    assert tree.parts[1].temperature == pytest.approx(0.25, abs=0.04)
    assert rankings.probability_of(answers).log().mean() > informed.probability_of(answers).log().mean() - 0.03


def test_rankings_with_other_strings_are_joined_row_by_row():
    parts = [Rankings.from_probabilities([{"a": 0.7}]), Rankings.from_scores(["b", "a", "c"], torch.eye(3)[:2])]
    assert concatenate(parts).top() == [pytest.approx(best) for part in parts for best in part.top()]


def test_names():
    assert check_variant_name("cascade( mean(full+lm) , vlm )") == "cascade(mean(full,lm),vlm)"
    assert members_of("ensemble", ["full", "product(text,snuvl-ensemble)"]) == ("full", "text", *["snuvl"] * 3)
    assert describe_variant("ensemble", ["full", "text"]) == "Mean of full and text"
    assert control_of(parse("mean(full,vlm,grounded)")) == "mean(text,vlm-text,lm-text)"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mean(full)", "two methods or more"),
        ("cascade(full,text,lm)", "takes two methods,"),
        ("mean(full,ensemble)", "choose one of"),
        ("mean(full,text", "choose one of"),
        ("mean(full),(text)", "two methods or more"),
        ("sum(full,text)", "choose one of"),
        ("mean(" * 500 + "full" + ",text)" * 500, "up to 100 members"),
    ],
    ids=lambda value: value[:22],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(ValueError, match=message):
        check_variant_name(name)


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.integers(1, 3)), min_size=1, max_size=30), st.integers(1, 40))
def test_shards_have_every_blank_once_and_a_sentences_blanks_together(sentences, num_shards):
    questions = [
        Question(("",) * (blanks + 1), target, clip_id, number)
        for number, (clip_id, blanks) in enumerate(sentences)
        for target in range(blanks)
    ]
    shards = rows_by_shard(questions, num_shards)
    assert sorted(row for rows in shards for row in rows) == list(range(len(questions)))
    sizes = [len({questions[row].sentence for row in rows}) for rows in shards]
    assert (sum(sizes), max(sizes) - min(sizes) <= 1) == (len(sentences), True)


def test_a_word_that_only_the_second_part_of_a_cascade_proposes_needs_four_times_the_odds():
    first, tree = Rankings.from_probabilities([{"cat": 0.6, "dog": 0.4}] * 2), parse("cascade(full,text)")
    second = Rankings.from_probabilities(
        [{"cat": 0.5 - new / 2, "dog": 0.5 - new / 2, "hedgehog": new} for new in (0.5, 0.9)]
    )
    found = rankings_of(tree, lambda member, candidates: (first, second)[member.number]).top()
    assert found[0] == pytest.approx({"cat": 0.48, "dog": 0.32, "hedgehog": 0.2})
    assert next(iter(found[1])) == "hedgehog"
