"""Beam search and the gradient-guided search, on tiny models whose best edits are known."""

import itertools
import random

import pytest
import torch

import advlens
from advlens.words import (
    BeamSearch,
    Constraints,
    GradientGuidedSearch,
    GreedySearch,
    Recipe,
    Transformation,
)
from tests.tiny_models import create_tiny_model, create_tiny_tokenizer

NO_CONSTRAINTS = Constraints(None, None, antonyms=True, grammar=False, encoder=None)
SYNONYMS = {"good": ["fine", "awful"], "film": ["tale", "odd"], "plot": ["long", "dull"]}
SEARCHES = [BeamSearch(2), GradientGuidedSearch(), GradientGuidedSearch(greedy_fallback=False)]
SEARCH_IDS = ["beam", "gradient_guided", "gradient_only"]


class Synonyms(Transformation):
    def propose_edits(self, spans):
        return [list(map(span.substitute, SYNONYMS.get(span.word, []))) for span in spans]


class WithoutAwful(Constraints):
    """A sentence-level constraint that needs no encoder."""

    has_sentence_constraints = True

    def check_windows(self, pairs):
        return [None if "awful" in edited else 1.0 for _, edited in pairs]


@pytest.fixture(scope="module")
def random_model():
    return advlens.Classifier(create_tiny_model("bert", initializer_range=0.5), create_tiny_tokenizer())


@pytest.fixture(scope="module")
def texts():
    generator = random.Random(0)
    return [" ".join(generator.choices([*SYNONYMS, "the"], k=5)) + " film" for _ in range(24)]


def create_counting_model(compute_margin):
    """Return a model whose logit of class 1 is `compute_margin(counts)`, from each word's differentiable count."""
    model = advlens.Classifier(create_tiny_model("bert", num_labels=2), create_tiny_tokenizer())
    vocabulary = model.tokenizer.pretrained.get_vocab()
    with torch.no_grad():
        model.table.copy_(torch.eye(*model.table.shape))

    def compute_logits(embeddings, tokens):
        counts = tokens.packing.sum(embeddings)
        margins = compute_margin({word: counts[:, index] for word, index in vocabulary.items()})
        return torch.stack([torch.zeros_like(margins), margins], dim=1)

    model.compute_logits = compute_logits
    return model


def run_search(search, model, texts, constraints=NO_CONSTRAINTS, max_word_fraction=1.0, **options):
    recipe = Recipe(Synonyms(), constraints=constraints, max_word_fraction=max_word_fraction, search=search, **options)
    return recipe(model, texts, model.logits(texts).argmax(1))


def list_successes(results):
    return [result.outcome == "success" for result in results]


def test_an_unbounded_beam_finds_the_fewest_edits_that_succeed(random_model, texts):
    results = run_search(BeamSearch(1000), random_model, texts, max_word_fraction=0.5)
    for text, result in zip(texts, results, strict=True):
        edit_counts = {}
        for words in itertools.product(*[[word, *SYNONYMS.get(word, [])] for word in text.split()]):
            edit_count = sum(word not in (*SYNONYMS, "the") for word in words)
            if edit_count <= 3:
                edit_counts[" ".join(words)] = edit_count
        is_success = random_model.logits(list(edit_counts)).argmax(1) != result.label
        expected = min(itertools.compress(edit_counts.values(), is_success), default=None)
        assert (len(result.substitutions) if result.outcome == "success" else None) == expected
    assert len({len(result.substitutions) for result in results if result.outcome == "success"}) > 1


def test_a_beam_leaves_a_local_maximum():
    model = create_counting_model(
        lambda counts: (
            3 - counts["fine"] - counts["tale"] / 2 + counts["awful"] / 4 - 9 * counts["awful"] * counts["odd"]
        )
    )
    for search, expected in [(GreedySearch(), "fine tale"), (BeamSearch(1), "fine tale"), (BeamSearch(3), "awful odd")]:
        (result,) = run_search(search, model, ["good film"])
        assert result.adversarial == expected


def test_a_failed_beam_search_returns_its_best_text_and_not_its_last():
    model = create_counting_model(lambda counts: 3 - counts["awful"] + counts["tale"] + counts["odd"])
    (result,) = run_search(BeamSearch(), model, ["good film"])
    assert (result.outcome, result.adversarial, result.queries) == ("failed", "awful film", 9)


def test_a_beam_ranks_words_if_the_budget_does_not_cover_all_edits(monkeypatch):
    monkeypatch.setitem(SYNONYMS, "film", ["tale", "odd", "plot", "long", "dull", "moving"])
    model = create_counting_model(lambda counts: 2 * counts["good"] + counts["fine"] - 1 + counts["film"] / 100)
    (result,) = run_search(BeamSearch(), model, ["film " * 20 + "good"], max_queries=50)
    assert result.adversarial == "film " * 20 + "awful"


@pytest.mark.parametrize(("edits_per_query", "expected_queries"), [(1, 5), (4, 5), (8, 6)])
def test_the_gradient_finds_the_fewest_edits_of_a_linear_model(edits_per_query, expected_queries):
    model = create_counting_model(lambda counts: 5 - 2 * counts["awful"] - counts["odd"] / 10 + counts["fine"])
    text = "film plot " * 15 + "good good good"
    (result,) = run_search(GradientGuidedSearch(edits_per_query), model, [text])
    assert result.outcome == "success"
    assert result.adversarial == text.replace("good", "awful")
    assert result.queries == expected_queries


def test_one_query_verifies_several_edits():
    model = create_counting_model(lambda counts: 15.5 - counts["odd"])
    (result,) = run_search(GradientGuidedSearch(8), model, ["film " * 40])
    assert (result.outcome, len(result.substitutions)) == ("success", 16)
    assert result.queries == 1 + 1 + 2 + 3  # the original, the gradient, two groups and the bisection


def test_the_greedy_fallback_succeeds_where_the_gradient_is_masked():
    model = create_counting_model(lambda counts: 1 - 2 * counts["awful"].round())
    text = "film " * 20 + "good"
    assert list_successes(run_search(GradientGuidedSearch(greedy_fallback=False), model, [text])) == [False]
    assert list_successes(run_search(GradientGuidedSearch(), model, [text])) == [True]


def test_the_gradient_guided_search_succeeds_wherever_the_greedy_one_does(random_model, texts):
    greedy = list_successes(run_search(GreedySearch(), random_model, texts))
    guided = list_successes(run_search(GradientGuidedSearch(), random_model, texts))
    assert any(greedy)
    assert all(itertools.compress(guided, greedy))


@pytest.mark.parametrize("search", SEARCHES, ids=SEARCH_IDS)
def test_the_budgets_hold(random_model, texts, search):
    for max_queries in (2, 3, 4, 9):
        results = run_search(search, random_model, texts, max_word_fraction=0.34, max_queries=max_queries)
        assert 2 <= max(result.queries for result in results) <= max_queries
        assert 1 <= max(len(result.substitutions) for result in results) <= 2


@pytest.mark.parametrize("search", SEARCHES, ids=SEARCH_IDS)
def test_an_edit_that_a_sentence_constraint_rejects_is_replaced_by_the_next_best(search):
    model = create_counting_model(lambda counts: 1.5 - 9 * counts["awful"] - counts["odd"])
    constraints = WithoutAwful(None, None, antonyms=True, grammar=False, encoder=None)
    (result,) = run_search(search, model, ["good film the film"], constraints)
    assert (result.outcome, result.adversarial) == ("success", "good odd the odd")


@pytest.mark.parametrize("search", SEARCHES, ids=SEARCH_IDS)
def test_a_targeted_search_edits_the_second_text_of_a_pair(search):
    model = create_counting_model(lambda counts: counts["dull"] - 1.5)
    pairs = [("good plot", "film plot good plot"), ("good plot", "the tale")]
    edited, uneditable = run_search(search, model, pairs, target="LABEL_1")
    assert (edited.outcome, edited.adversarial) == ("success", ("good plot", "film dull good dull"))
    assert (uneditable.outcome, uneditable.queries) == ("failed", 1)


@pytest.mark.parametrize(
    ("search_class", "option"),
    [(BeamSearch, "width"), (GradientGuidedSearch, "edits_per_query"), (GradientGuidedSearch, "queries_per_gradient")],
)
def test_a_count_below_one_is_rejected(search_class, option):
    with pytest.raises(advlens.InputError, match=option):
        search_class(**{option: 0})
