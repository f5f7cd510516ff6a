"""Attributions, `run_attack`, and scoring under given perturbations."""

import html
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
import transformers

import advlens
from advlens.attribution.faithfulness import build_faithfulness_finding, compute_partial_margins
from advlens.attribution.tables import build_word_table, select_top_words
from advlens.attribution.word_statistics import estimate_clustered_means
from advlens.measurements.attribution import AttributionMeasurement
from advlens.models import edits
from advlens.subspace.directions import build_directions_result
from advlens.text.words import count_words, group_tokens_by_word
from tests.tiny_models import WORDS, create_tiny_model, create_tiny_tokenizer

RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(WORDS, length)) for length in (3, 17, 1, 9, 30, 9, 5, 22, 12, 2, 7, 14)]
LABELS = torch.arange(len(TEXTS)) % 3
ATTACK = advlens.PGD(eps=0.2, steps=3)


def create_classifier(family="bert", **options):
    model = advlens.Classifier(create_tiny_model(family), create_tiny_tokenizer(), **options)
    model.batch_tokens = 128
    return model


@pytest.fixture(scope="module")
def classifier():
    return create_classifier()


@pytest.fixture(scope="module")
def outcome(classifier):
    return advlens.run_attack(classifier, TEXTS, LABELS, ATTACK)


def compute_reference_margins(model, text, label, deltas):
    """The margins of one text in transformers under `deltas`, shape (points, tokens, dim)."""
    ids = model.tokenizer.pretrained(text, return_tensors="pt")["input_ids"]
    logits = model.hf(inputs_embeds=model.hf.get_input_embeddings()(ids) + deltas).logits
    return logits[:, label] - logits[:, torch.arange(3) != label].amax(1)


def assert_sums_match(model, table, deltas, labels=LABELS):
    with model.use_compute_dtype("float32"):
        logits = torch.stack([model.logits(TEXTS), model.logits(TEXTS, deltas=deltas)])
    is_label = torch.arange(3) == labels[:, None]
    clean, attacked = logits[:, is_label] - logits.masked_fill(is_label, -torch.inf).amax(2)
    np.testing.assert_allclose(table.groupby("row").attribution.sum(), clean - attacked, rtol=0.02)


def test_run_attack_returns_each_texts_outcome_in_input_order(classifier, outcome):
    for index, text in enumerate(TEXTS):
        deltas = torch.stack([torch.zeros_like(outcome.deltas[index]), outcome.deltas[index]])
        expected = compute_reference_margins(classifier, text, LABELS[index], deltas).detach()
        actual = torch.stack([outcome.clean_margins[index], outcome.margins[index]])
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert torch.equal(outcome.success, outcome.predictions != LABELS)
    assert outcome.robust_accuracy == advlens.robust_accuracy(classifier, TEXTS, LABELS, ATTACK)
    assert outcome.to_frame().text.tolist() == TEXTS


def test_without_labels_the_attack_starts_from_the_predictions(classifier):
    outcome = advlens.run_attack(classifier, TEXTS, attack=ATTACK)
    assert torch.equal(outcome.labels, classifier.logits(TEXTS).argmax(1))
    assert "Prediction stability" in repr(outcome)


@pytest.mark.parametrize("max_single_call_values", [0, 2**25])
def test_an_edit_may_depend_on_position_or_not(classifier, outcome, monkeypatch, max_single_call_values):
    monkeypatch.setattr(edits, "_MAX_SINGLE_CALL_VALUES", max_single_call_values)
    delta = torch.cat(outcome.deltas)
    expected = classifier.logits(TEXTS, deltas=outcome.deltas)
    assert torch.equal(expected.argmax(1), outcome.predictions)
    torch.testing.assert_close(classifier.logits(TEXTS, lambda rows: rows + delta), expected)
    torch.testing.assert_close(classifier.logits(TEXTS, lambda rows: rows.add_(delta)), expected)
    torch.testing.assert_close(classifier.logits(TEXTS, deltas=delta), expected)

    first_word_erased = classifier.logits(TEXTS, lambda rows: rows.index_fill(0, torch.tensor([1]), 0))
    is_changed = (first_word_erased - classifier.logits(TEXTS)).abs().amax(1) > 1e-4
    assert is_changed.nonzero().flatten().tolist() == [0]

    row_counts = []

    def halve(rows):
        row_counts.append(len(rows))
        return rows / 2

    with classifier.transform_embeddings(lambda rows: rows / 2):
        expected = classifier.logits(TEXTS, deltas=delta)
    torch.testing.assert_close(classifier.logits(TEXTS, halve, deltas=delta), expected)
    assert (max(row_counts) < len(delta)) == (max_single_call_values == 0)


def test_bad_arguments_are_named(classifier, outcome):
    calls = {
        r"deltas\[0\] has shape": lambda: classifier.logits(TEXTS[::-1], deltas=outcome.deltas),
        "2 texts but 12 deltas": lambda: classifier.logits(TEXTS[:2], deltas=outcome.deltas),
        "edit returned shape": lambda: classifier.logits(TEXTS, lambda rows: rows[:1]),
        "attack must be": lambda: advlens.run_attack(classifier, TEXTS, LABELS, "pgd"),
        "steps must be >= 1": lambda: advlens.compute_token_attributions(classifier, TEXTS, steps=0),
        "one string": lambda: advlens.compute_token_attributions(classifier, "a film"),
        "both given": lambda: advlens.compute_token_attributions(
            classifier, TEXTS, None, ATTACK, deltas=outcome.deltas
        ),
    }
    for message, call in calls.items():
        with pytest.raises(advlens.InputError, match=message):
            call()


@pytest.mark.parametrize(("eps", "steps"), [(0.2, 4), (1, 4)])
def test_attributions_equal_a_dense_integral_through_transformers(classifier, eps, steps):
    outcome = advlens.run_attack(classifier, TEXTS, LABELS, ATTACK.replace_eps(eps))
    with torch.inference_mode():
        table = advlens.compute_token_attributions(classifier, TEXTS, LABELS, outcome.attack, steps=steps)
    assert table.columns.tolist() == ["row", "position", "token", "start", "end", "attribution"]
    fractions = (torch.arange(200.0)[:, None, None] + 0.5) / 200
    for row, tokens in table.groupby("row"):
        points = (fractions * outcome.deltas[row]).requires_grad_()
        (gradients,) = torch.autograd.grad(
            compute_reference_margins(classifier, TEXTS[row], LABELS[row], points).sum(), points
        )
        expected = -(gradients.mean(0) * outcome.deltas[row]).sum(1)[1:-1].numpy()
        assert np.abs(tokens.attribution - expected).sum() < 0.03 * np.abs(expected).sum()
        assert tokens.token.tolist() == TEXTS[row].split()


@pytest.mark.parametrize(
    ("family", "eps", "dtype"),
    [
        ("bert", 1e-4, "float32"),
        ("bert", 1, "float32"),
        ("bert", 500, "float32"),
        ("bert", 0.05, "bfloat16"),
        pytest.param("gpt2", 2, "float32", marks=pytest.mark.slow),
        pytest.param("bart", 2, "float32", marks=pytest.mark.slow),
        pytest.param("modernbert", 2, "float32", marks=pytest.mark.slow),
    ],
)
def test_the_gradients_alone_sum_to_every_texts_fall_in_margin(family, eps, dtype):
    model = create_classifier(family)
    model.compute_dtype = dtype
    deltas = advlens.run_attack(model, TEXTS, LABELS, ATTACK.replace_eps(eps)).deltas
    table = advlens.compute_token_attributions(model, TEXTS, LABELS, deltas=deltas)
    assert_sums_match(model, table, deltas)
    assert table.texts.residual.abs().max() < 1e-4


def test_a_jump_in_the_output_is_reported_as_a_residual(outcome):
    model = create_classifier()
    model.hf.classifier.register_forward_hook(lambda _, __, logits: logits + logits.detach().round())
    table = advlens.compute_token_attributions(model, TEXTS, LABELS, deltas=outcome.deltas)
    assert_sums_match(model, table, outcome.deltas)
    residuals = table.texts.residual
    assert residuals.abs().max() > 0.9
    np.testing.assert_allclose(residuals, residuals.round(), atol=0.06)


def test_only_a_perturbed_token_has_an_attribution(classifier, outcome):
    deltas = [delta * (torch.arange(len(delta)) == 1)[:, None] for delta in outcome.deltas]
    table = advlens.compute_token_attributions(classifier, TEXTS, LABELS, deltas=deltas)
    assert ((table.attribution != 0) == (table.position == 1)).all()


@pytest.mark.parametrize("side", ["left", "right"])
def test_offsets_refer_to_their_segment_after_truncation(side):
    model = advlens.Classifier(create_tiny_model("bert"), create_tiny_tokenizer(truncation_side=side), max_length=9)
    texts = [("a  good film", "dull plot"), "", "the long " * 400 + "tale", ("", "odd"), "fine </s> \ud800"]
    table = advlens.compute_token_attributions(model, texts, attack=ATTACK)
    assert table.groupby("row").size().to_dict() == {0: 5, 2: 7, 3: 1, 4: 2}
    for token in table[table.token != "<unk>"].itertuples():
        assert table.texts[["text", "text_pair"]].iloc[token.row, token.segment][token.start : token.end] == token.token
    assert ("tale" in set(table.token)) == (side == "left")
    assert table._repr_html_().count("not seen by the model") == 1


def test_a_word_is_the_sum_of_its_byte_level_tokens():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate([*alphabet, "Ġo", "<pad>"])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("Ġ", "o")]))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")
    model = advlens.Classifier(create_tiny_model("bert", vocab_size=258), tokenizer)
    text = "Né odd 👍🏽 <i>&$x$"
    table = advlens.compute_token_attributions(model, [text], attack=ATTACK)
    assert table.set_index("token").loc["Ġo", ["start", "end"]].tolist() == [3, 4]
    words = table.aggregate_words().set_index("word").mean_attribution
    expected = {"né": table.attribution[:3].sum(), "odd": table.attribution[3:6].sum()}
    expected |= {"👍🏽": table.attribution[7:15].sum(), "x": table.attribution.iloc[-2]}
    assert words.to_dict() == pytest.approx(expected, rel=1e-4)
    assert text in html.unescape(re.sub("<[^>]*>", "", table.highlight(0)))


@pytest.mark.parametrize(
    ("text", "ranges", "expected"),
    [
        ("it's well-made!", [(0, 2), (2, 3), (3, 4), (5, 9), (9, 10), (10, 14), (14, 15)], ["it's", "well-made"]),
        ("电影很好ok", [(0, 2), (2, 3), (3, 4), (4, 6)], ["电影", "很", "好", "ok"]),
        ("a truncated", [(0, 1), (2, 7)], ["a"]),
        ("truncated a", [(5, 9), (10, 11)], ["a"]),
        ("cafe\u0301", [(0, 4)], ["cafe\u0301"]),
        ("...", [(0, 3)], []),
    ],
)
def test_tokens_are_grouped_into_whole_words(text, ranges, expected):
    assert [text[word.start : word.end] for word in group_tokens_by_word(text, ranges)] == expected


def test_word_intervals_cover_the_mean_when_occurrences_share_a_text():
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 12, 1000 * 15)
    clusters = pd.Series(np.repeat(np.arange(len(counts)), counts))
    values = pd.Series(rng.normal(size=len(counts))[clusters] + 0.3 * rng.normal(size=len(clusters)))
    estimates = estimate_clustered_means(values, clusters // 15, clusters)
    assert 0.925 < ((estimates.low < 0) & (estimates.high > 0)).mean() < 0.975
    # With one occurrence per text it is Student's interval.
    single = estimate_clustered_means(pd.Series([1.0, 2, 6]), pd.Series(["a"] * 3), pd.Series([0, 1, 2]))
    assert single.loc["a", ["low", "high"]].tolist() == pytest.approx([-3.5724, 9.5724], abs=1e-4)


def test_copies_of_a_text_give_no_interval(classifier):
    words = advlens.compute_token_attributions(classifier, ["good good film"] * 3, attack=ATTACK).aggregate_words()
    assert words.set_index("word")["count"].to_dict() == {"good": 6, "film": 3}
    assert words.mean_attribution_low.isna().all()


def test_the_control_perturbs_a_tenth_of_the_tokens_rounded_up(classifier, outcome):
    batch = outcome.examples
    margins = compute_partial_margins(
        classifier, batch, torch.cat(outcome.deltas), -batch.tokens.packing.positions.float()
    )
    for index, token_count in {2: 1, 1: 2, 4: 3}.items():  # of 1, 17 and 30
        delta = outcome.deltas[index].clone()
        delta[1 + token_count :] = 0
        expected = compute_reference_margins(classifier, TEXTS[index], LABELS[index], delta[None])
        assert float(margins[index]) == pytest.approx(expected.item(), abs=1e-4)


def test_the_control_is_not_supported_by_uninformative_attributions():
    falls = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["top_fall", "random_fall"])
    assert build_faithfulness_finding(falls).verdict == "not supported"
    assert build_faithfulness_finding(falls[:1]).verdict == "too little data"


def test_the_probe_shares_the_held_out_attack_and_keeps_text_private(classifier, outcome, monkeypatch):
    evaluation = advlens.Evaluation(classifier, outcome.examples, attack=ATTACK)
    shared = evaluation.attack_held_out()
    with monkeypatch.context() as patch:
        patch.delattr(advlens.EmbeddingAttack, "perturb")
        result = AttributionMeasurement().measure(evaluation)
    texts = result.tables["attributed_texts"]
    assert texts.text.tolist() == TEXTS
    np.testing.assert_allclose(texts.attacked_margin[shared.examples.rows.numpy()], shared.margins, atol=1e-4)
    assert_sums_match(classifier, result.tables["token_attributions"], outcome.deltas)
    assert [finding.verdict for finding in result.findings] == ["supported"]
    assert set(result.remove_dataset_text(TEXTS).tables) == {"attribution_faithfulness"}

    monkeypatch.setattr("advlens.evaluation._MAX_SHARED_VALUES", 0)
    streamed = AttributionMeasurement().measure(evaluation)
    pd.testing.assert_frame_equal(streamed.tables["token_attributions"], result.tables["token_attributions"])


@pytest.mark.parametrize("texts", [["!"], ["good"], ["", "a film"]])
def test_the_probe_takes_texts_with_few_words(classifier, texts):
    evaluation = advlens.Evaluation(classifier, classifier.create_examples(texts, [0] * len(texts)), attack=ATTACK)
    result = AttributionMeasurement().measure(evaluation)
    assert result.findings[0].verdict == "too little data"
    assert len(result.tables["attributed_texts"]) == len(texts)


def test_notebook_output_keeps_texts_and_labels_as_text():
    model = create_classifier()
    model.rename_labels(["<u>a", "<u>b", "<u>c"])
    texts = ['<script>alert("film")</script> good', *TEXTS, *TEXTS]
    table = pickle.loads(pickle.dumps(advlens.compute_token_attributions(model, texts, attack=ATTACK)))
    for page in (table._repr_html_(), advlens.run_attack(model, texts, attack=ATTACK)._repr_html_()):
        assert "<script" not in page
        assert "<u>" not in page
        assert texts[0] in html.unescape(re.sub("<[^>]*>", "", page))
        assert "first 20" in page
    assert TEXTS[4][:100] + "…" in page
    assert type(table.head()) is pd.DataFrame
    with pytest.raises(advlens.InputError, match="rows has"):
        table.highlight([25])


def test_directions_are_described_by_words_of_the_data(classifier):
    vectors = classifier.word_vectors(["good", "awful"])
    texts = ["good film, good plot", ("an awful tale", "zebra 12")]
    result = build_directions_result(classifier, (vectors["good"] - vectors["awful"])[None], 8, texts)
    table = result.tables["direction_words"]
    assert set(table.word) <= {"good", "film", "plot", "awful", "tale"}
    assert table[table["rank"] == 1][["word", "count"]].to_numpy().tolist() == [["good", 2], ["awful", 1]]
    assert not result.remove_dataset_text(()).tables
    assert count_words(["Haus haus Haus 7 👍<br />"]) == {"Haus": 3, "👍": 1}


@pytest.mark.parametrize(("repeat_count", "expected_words"), [(1, {"w1", "w2", "w3"}), (6, {"w0", "w1", "w2"})])
def test_the_top_words_are_not_function_words_that_merely_recur(repeat_count, expected_words):
    records = []
    texts = []
    for row in range(24):
        word_index = row // repeat_count
        is_strong = f"w{word_index}" in expected_words
        texts.append(f"the w{word_index} {'.' * row}")
        records.append((row, "the", 0, 3, 0.1 + row / 1e4))
        records.append((row, f"w{word_index}", 4, 5 + len(str(word_index)), 3.0 + row / 1e3 if is_strong else 0.2))
    tokens = pd.DataFrame(records, columns=["row", "token", "start", "end", "attribution"])
    tokens["position"] = tokens.index % 2
    words = build_word_table(tokens, pd.DataFrame({"row": range(24), "text": texts}))
    top_words = select_top_words(words, 3)
    assert set(top_words["word"]) == expected_words
    assert top_words["above_average"].all() == (repeat_count > 1)
