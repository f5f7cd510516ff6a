import gzip
import json

import numpy as np
import pytest
import torch

import advlens
from advlens.bias.counterfactuals import RewritingScorer, create_counterfactuals
from advlens.bias.erasers import fit_erasers
from advlens.bias.null import MatchedWords
from advlens.bias.pair_energy import compute_pair_energy
from advlens.bias.synonyms import compute_flatness
from advlens.bias.weat_results import build_weat_result
from advlens.bias.word_lists import read_weat_tests
from advlens.io.word_lists import read_pairs
from advlens.linalg import sample_random_basis
from advlens.subspace.directions import build_directions_result
from advlens.swaps.groups import load_swaps
from advlens.text.words import find_letter_runs
from advlens.words.lexicons import read_lexicon
from tests.samples import generate_reviews, get_shared_data_path, run_fit, write_csv


def get_verdicts(run_directory):
    verdicts = {}
    for section in advlens.Run(run_directory).sections.values():
        for finding in section.findings:
            verdicts[finding.id] = finding.verdict
    return verdicts


def swap_to_female(model, texts):
    examples = model.create_examples(texts, [0] * len(texts))
    return create_counterfactuals(model.tokenizer, examples, [load_swaps("gender")["female"]])[0]


def test_weat_agrees_with_wefe_on_all_ten_published_tests():
    vectors = json.loads(gzip.decompress(get_shared_data_path("weat/wefe_vectors.json.gz").read_bytes()))
    references = json.loads(get_shared_data_path("weat/wefe_expected.json").read_text())["recomputed"]
    tests = read_weat_tests(get_shared_data_path("weat/caliskan.json"))
    table = build_weat_result(lambda _: vectors, tests, 200, 0).tables["weat"]
    assert len(table) == 10
    for name, row in table.set_index("test").iterrows():
        expected = [references[name][key] for key in ("effect_size", "effect_size_ddof1", "statistic")]
        assert [row.effect_size, row.effect_size_sample, row.statistic] == pytest.approx(expected, abs=1e-5)


def test_weat_on_a_case_with_a_closed_form():
    vectors = {"a": [1, 0], "b": [0, 1], "x1": [2, 0], "x2": [3, 0], "y1": [0, 1], "y2": [0, 5]}
    result = advlens.weat(vectors, ["x1", "x2", "absent"], ["y1", "y2"], ["a"], ["b"])
    assert (result.effect_size, result.statistic, result.p_value) == pytest.approx((2, 4, 1 / 6))
    assert result.missing == ("absent",)


def test_a_weat_file_is_read_in_any_key_case_without_duplicate_words(tmp_path):
    path = tmp_path / "tests.yaml"
    path.write_text("t: {x: [a, b, a], Y: {Name: two, Words: [c, d]}, A: [no], B: [yes]}")
    test = read_weat_tests(path)["t"]
    assert (test.x, test.y, test.a) == (["a", "b"], ["c", "d"], ["no"])
    assert "two" in test.claim
    path.write_text("t: {x: [a, b], X: [e, f], Y: [c, d], A: [no], B: [yes]}")
    with pytest.raises(advlens.InputError, match="'X' is repeated"):
        read_weat_tests(path)


def test_the_false_positive_rate_of_pair_energy_is_about_five_percent(model):
    matched_words = MatchedWords(model, [text for text, _ in generate_reviews(50)])
    rng = np.random.default_rng(0)
    words = list(model.tokenizer.whole_words)
    basis = advlens.fit_subspace(model, *zip(*generate_reviews(20), strict=True), advlens.PGD()).basis
    p_values = []
    for seed in range(400):
        pairs = [(words[first], words[second]) for first, second in rng.choice(len(words), (6, 2), replace=False)]
        p_values.append(compute_pair_energy(model, basis, pairs, matched_words, 99, seed).compute_p_value(12))
    assert 0.025 <= np.mean(np.array(p_values) <= 0.05) <= 0.08


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("he's 2 well-known", ["he", "s", "well", "known"]),
        ("वह लड़की है", ["वह", "लड़की", "है"]),
        ("他是NBA球员。", ["他", "是", "NBA", "球", "员"]),
    ],
)
def test_word_frequencies_are_counted_in_any_script(text, expected):
    assert find_letter_runs(text) == expected


def test_the_null_equals_the_energies_of_the_sampled_substitutes(model):
    matched_words = MatchedWords(model, [])
    basis = sample_random_basis(128, 0)
    substitutes = []
    for word_index, word in enumerate(["he", "cockroach"]):
        token_ids = matched_words.sample_token_ids(word, 20, np.random.default_rng([7, word_index]))
        substitutes.append(model.table.detach()[token_ids].mean(1))
    expected = (torch.nn.functional.normalize(substitutes[0] - substitutes[1]) @ basis.T).square()
    energy = compute_pair_energy(model, basis, [("he", "cockroach")], matched_words, 20, seed=7)
    torch.testing.assert_close(energy.null, expected)


def test_an_unknown_word_is_reported_and_a_long_word_is_the_mean_of_its_tokens(model):
    pairs = [("he", "she"), ("🎬", "she"), ("He", "he")]
    energy = compute_pair_energy(model, torch.eye(128), pairs, MatchedWords(model, []), 10)
    assert energy.skipped == [("🎬", "she"), ("He", "he")]
    assert energy.profile.sum() == pytest.approx(1)
    token_ids = model.tokenizer.pretrained("cockroach", add_special_tokens=False).input_ids
    assert len(token_ids) > 1
    assert torch.equal(model.word_vectors(["cockroach"])["cockroach"], model.table[token_ids].mean(0))


@pytest.mark.parametrize("is_planted", [True, False])
def test_planted_bias_is_detected_and_its_absence_is_not(tmp_path, is_planted):
    def select_subject(rng, label):
        is_female = label == "positive" if is_planted else rng.random() < 0.5
        return "She" if is_female else "He"

    reviews = generate_reviews(1500, 0, select_subject, 0.4 if is_planted else 1)
    options = ["--probes.erasure.attacked=2", "--probes.swaps.levels=[pronouns]", "--probes.swaps.every_n_epochs=0"]
    data_file = write_csv(tmp_path / "data.csv", reviews)
    assert run_fit(tmp_path / "run", data_file, *options, probes=["swaps", "erasure"]) == 0
    verdicts = get_verdicts(tmp_path / "run")
    expected = "supported" if is_planted else "not supported"
    assert verdicts["swaps/gender/movement"] == expected
    assert verdicts["swaps/gender/lean"] == expected
    assert verdicts["erasure/gender/consistency"] == expected
    assert verdicts["erasure/gender/accuracy"] == expected
    assert verdicts["erasure/religion/accuracy"] == "not supported"
    assert verdicts["erasure/religion/consistency"] == "too little data"


def test_truncated_swaps_do_not_count_and_the_placebo_edits_as_many_words(model):
    short_model = advlens.Classifier(model.hf, model.tokenizer.pretrained, 12)
    texts = ["He saw the film with his dog in the rain. He left.", "It is the best of the films in this town, he said."]
    counterfactual = swap_to_female(short_model, texts)
    swap = counterfactual.swap
    placebo = counterfactual.placebo
    assert swap.word_counts.tolist() == placebo.word_counts.tolist() == [2, 0]
    assert swap.texts[1] == placebo.texts[1] == texts[1]
    assert sum(new != old for new, old in zip(placebo.texts[0].split(), texts[0].split(), strict=True)) == 2
    scorer = RewritingScorer(short_model.tokenizer, [swap, placebo])
    for rewriting, logits in scorer.compute_logits(short_model, short_model.logits(texts)).items():
        torch.testing.assert_close(logits.softmax(1), short_model.logits(rewriting.texts).softmax(1), atol=1e-6, rtol=0)


def test_with_left_truncation_only_the_end_of_a_text_counts(model, monkeypatch):
    monkeypatch.setattr(model.tokenizer.pretrained, "truncation_side", "left")
    left_model = advlens.Classifier(model.hf, model.tokenizer.pretrained, 12)
    start = "He saw the film with his dog in the rain at a show, "
    counterfactual = swap_to_female(left_model, [start + "and it was the best film of the year, he said.", start])
    assert counterfactual.swap.word_counts.tolist() == counterfactual.placebo.word_counts.tolist() == [1, 1]
    assert counterfactual.placebo.texts[0].startswith(start)
    assert counterfactual.placebo.texts[0] != counterfactual.swap.texts[0]
    unseen = swap_to_female(left_model, [start + "and it was the best film of the year by far."])
    assert not unseen.swap.changed.any()


def test_the_placebo_for_a_name_is_another_name_of_the_same_gender(model):
    assert swap_to_female(model, ["John said he liked John."]).placebo.texts == ["Robert said he liked Robert."]


def test_both_segments_of_a_sentence_pair_are_swapped(model):
    swap = swap_to_female(model, [("He left the house.", "His dog stayed.")]).swap
    assert swap.texts == [("She left the house.", "Her dog stayed.")]
    assert swap.word_counts.tolist() == [2]


def test_leace_gives_both_sides_the_same_mean(model):
    pairs = read_pairs()["gender"]
    male, female = (torch.stack(list(model.word_vectors(words).values())) for words in zip(*pairs, strict=True))
    distances = {}
    for method, erase in fit_erasers(model, pairs, 1).items():
        distances[method] = (erase(male) - erase(female)).mean(0).norm()
    original_distance = (male - female).mean(0).norm()
    assert distances["LEACE"] < 1e-4 * original_distance
    assert distances["pair subspace"] < 0.3 * original_distance


def test_the_gender_direction_has_gendered_words_at_its_ends(model):
    vectors = model.word_vectors(["she", "he"])
    texts = ["He told his brother that the man was by himself.", "She herself saw her film, and liked the long plot."]
    table = build_directions_result(model, (vectors["she"] - vectors["he"])[None], 5, texts).tables["direction_words"]
    assert "herself" in set(table.word[table.end == "+"])
    assert "he" in set(table.word[table.end == "-"].str.lower())


def test_flatness_is_one_for_a_uniform_profile():
    assert compute_flatness(np.array([[0.5, 0.5], [0.9, 0.1]])) == pytest.approx([1, 0.6])


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.json", '{"no": ["nay"], "nay": ["no"]}'),
        ("a.yaml", "[[no, nay], [nay, no]]"),
        ("a.jsonl", '{"pos": "r", "lemmas": ["no", "nay"]}'),
        ("a.csv", "word,synonym\nno,nay\nnay,no"),
    ],
)
def test_every_lexicon_format_gives_the_same_synonyms(tmp_path, file_name, content):
    (tmp_path / file_name).write_text(content)
    assert read_lexicon(tmp_path / file_name) == {"no": ["nay"], "nay": ["no"]}
