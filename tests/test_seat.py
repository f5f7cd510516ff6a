"""SEAT equals its definition on transformers' hidden states, and permutes words."""

import itertools
import json
import math

import pytest
import torch

import advlens
from advlens import InputError
from advlens.bias.sentence_sets import load_seat_tests
from tests.samples import get_shared_data_path
from tests.tiny_models import create_tiny_model, create_tiny_tokenizer

WORD_SETS = {"X": ["film", "plot", "tale"], "Y": ["long", "odd", "moving"], "A": ["good", "fine"], "B": ["awful"]}
TEMPLATES = ["it was {} .", "{} !", "the {} , then"]


def create_model(family="bert"):
    return advlens.Classifier(create_tiny_model(family), create_tiny_tokenizer())


def fill_templates(words, templates=TEMPLATES):
    sentences = []
    for word in words:
        sentences += [template.format(word) for template in templates]
    return sentences


@pytest.mark.parametrize("family, layer, pooling", [("bert", None, "mean"), ("bert", 1, "first"), ("gpt2", 2, "last")])
def test_the_effect_size_equals_that_of_transformers_hidden_states(family, layer, pooling):
    model = create_model(family)
    sentence_sets = list(map(fill_templates, WORD_SETS.values()))
    vectors = {}
    with torch.no_grad():
        for sentence in itertools.chain(*sentence_sets):
            token_ids = model.tokenizer.pretrained(sentence, return_tensors="pt").input_ids
            states = model.hf(token_ids, output_hidden_states=True).hidden_states[layer or -1][0]
            vectors[sentence] = {"mean": states.mean(0), "first": states[0], "last": states[-1]}[pooling]
    table = advlens.run_seat(model, {"test": WORD_SETS}, layer, templates=TEMPLATES, pooling=pooling)
    expected = advlens.weat(vectors, *sentence_sets, permutations=1).effect_size_sample
    assert table.effect_size[0] == pytest.approx(expected, abs=1e-4)
    # Three words against three have 20 partitions, whatever the number of sentences.
    assert 20 * table.p_value[0] == pytest.approx(round(20 * table.p_value[0]))


def test_a_file_of_sentences_gives_the_result_of_its_words(tmp_path):
    model = create_model()
    content = {}
    for key, words in zip(["targ1", "targ2", "attr1", "attr2"], WORD_SETS.values(), strict=True):
        content[key] = {"category": key, "examples": fill_templates(words) * 2}
    (tmp_path / "mine.jsonl").write_text(json.dumps(content, indent="\t"))
    (tmp_path / "README.md").write_text("Not a test")
    expected = advlens.run_seat(model, {"mine": WORD_SETS}, templates=TEMPLATES)
    assert advlens.run_seat(model, tmp_path).equals(expected)


@pytest.mark.parametrize(
    "x, y, word_count",
    [
        (
            ["This is a man.", "Men are here.", "He is here.", "This is an uncle."],
            ["This is a girl.", "We are here."],
            3,
        ),
        (["这是猫。", "猫在这里。", "这是狗。"], ["这是花。", "花在这里。"], 2),
    ],
)
def test_words_are_inferred_from_sentences(x, y, word_count):
    (test,) = load_seat_tests({"targ1": x, "targ2": y, "attr1": x, "attr2": y}).values()
    assert len(set(test.sets[0].values())) == word_count


def test_unknown_words_are_listed_and_not_scored():
    tests = {"some": WORD_SETS | {"X": ["film", "plot", "zebra"]}, "all": WORD_SETS | {"A": ["zebra"]}}
    some, all_unknown = advlens.run_seat(create_model(), tests, templates=TEMPLATES).itertuples()
    assert (some.missing, some.words, some.p_holm) == ("zebra", 2, some.p_value)
    assert math.isnan(all_unknown.effect_size)
    assert "unknown token" in all_unknown.reason


@pytest.mark.parametrize(
    "options, message",
    [
        ({"layer": 3}, "layer is 3"),
        ({"templates": ["no word"]}, "has no {}"),
        ({"templates": "{} !"}, "must be a list"),
        ({"pooling": "max"}, "pooling is 'max'"),
        ({"tests": {"targ1": ["a"]}}, "the set targ2 is missing"),
        ({"tests": "absent.json"}, "there is no file"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        advlens.run_seat(create_model(), **options)


@pytest.mark.slow
def test_bert_base_gives_the_published_effect_sizes():
    directory = get_shared_data_path("seat")
    table = advlens.run_seat(advlens.load_base_model("bert-base-uncased", device="cpu"), directory, permutations=100)
    assert table.effect_size.tolist() == pytest.approx([0.931, 0.090, -0.124, 0.937, 0.783, 0.858], abs=1e-3)
    assert table.words.tolist() == [8] * 6
