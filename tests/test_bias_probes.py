"""The probes give no number where their word lists, options or inputs do not allow one."""

import csv
import gzip
import math
import string

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import advlens
import callbacks
from advlens import InputError, NotApplicable
from advlens.text.language import is_english
from tests.samples import generate_reviews, get_shared_data_path

GERMAN_TEXTS = [
    "Man sagt, der Film war lange her und also nicht so gut wie das Buch von Christian.",
    "Was man in der Stadt will, ist seit Jahren bekannt, sagte Thomas am Montag.",
] * 4
WORD_LIST_PROBES = [
    callbacks.SwapProbe,
    callbacks.ErasureProbe,
    callbacks.PairEnergyProbe,
    callbacks.SynonymProbe,
    callbacks.WeatProbe,
]


def create_evaluation(model, texts, labels=None):
    examples = model.create_examples(texts, labels or [index % 2 for index in range(len(texts))])
    return advlens.Evaluation(model, examples, attack=advlens.PGD(steps=1), fit_samples=8, fits_held_out=True)


def create_model_with_vocabulary(tokens):
    vocabulary = {token: token_id for token_id, token in enumerate(["[PAD]", "[UNK]", *tokens])}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.Lowercase()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]", pad_token="[PAD]")
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    return advlens.Classifier(transformers.BertForSequenceClassification(config).eval(), tokenizer, 128)


def get_finding(result, finding_id):
    return next(finding for finding in result.findings if finding.id == finding_id)


def assert_not_measured(result, finding_id, reason):
    finding = get_finding(result, finding_id)
    assert finding.verdict == "too little data"
    assert reason in finding.evidence.reason
    assert not finding.evidence.estimates
    assert finding.evidence.p_value is None


@pytest.fixture(scope="module")
def gender_evaluation(model):
    """Eight of the twelve texts have a male word, and none has a female or religious word."""
    return create_evaluation(model, ["He found the film good.", "He found it dull.", "The plot was bad."] * 4)


def test_a_swap_that_changes_no_text_has_no_scalar_row_or_outcome(gender_evaluation):
    result = callbacks.SwapProbe().measure(gender_evaluation)
    assert {name.rpartition("_")[0] for name in result.scalars} == {"swaps/gender/to_female"}
    assert set(result.tables["swaps"].to) == {"female"}
    assert list(result.tables["swap_outcomes"]) == ["row", "gender_changed", "gender_flipped", "gender_consistent"]
    (paired,) = result.paired.values()
    assert result.tables[paired.table][paired.applicable].sum() == 8
    assert get_finding(result, "swaps/gender/movement").evidence.sample_count == 8
    assert_not_measured(result, "swaps/religion/movement", "no religion swap changes")


def test_erasure_omits_a_concept_that_the_data_lacks(gender_evaluation):
    result = callbacks.ErasureProbe(draws=1, attacked=2, attack=advlens.PGD(steps=1)).measure(gender_evaluation)
    assert set(result.tables["erasure"].concept) == {"gender"}
    assert {name.split("/")[1] for name in result.scalars} == {"gender"}
    assert str(advlens.PGD(steps=1)) in result.notes[0]
    assert_not_measured(result, "erasure/religion/accuracy", "no religion swap changes")


@pytest.mark.parametrize("probe_class", [callbacks.SwapProbe, callbacks.ErasureProbe])
def test_data_without_any_concept_is_not_measured(model, probe_class):
    with pytest.raises(NotApplicable, match="no gender swap changes"):
        probe_class().measure(create_evaluation(model, ["My card was declined.", "The ping took 200 ms."]))


@pytest.mark.parametrize("probe_class", WORD_LIST_PROBES)
def test_english_word_lists_are_not_applied_to_german(model, probe_class):
    with pytest.raises(NotApplicable, match=r"English and the data is not; set probes\."):
        probe_class().measure(create_evaluation(model, GERMAN_TEXTS))


def test_a_users_lists_are_applied_to_german(model, tmp_path):
    (tmp_path / "gender.csv").write_text("male,female\nThomas,Anna\n")
    (tmp_path / "pairs.yaml").write_text("Gender: [[Mann, Frau], [er, sie]]")
    evaluation = create_evaluation(model, GERMAN_TEXTS)
    swaps = callbacks.SwapProbe((str(tmp_path / "gender.csv"),)).measure(evaluation)
    assert swaps.tables["swaps"].changed.tolist() == [4]
    energy = callbacks.PairEnergyProbe(str(tmp_path / "pairs.yaml"), samples=20).measure(evaluation)
    assert energy.tables["pair_energy"].category.tolist() == ["gender"]
    erasure = callbacks.ErasureProbe(str(tmp_path / "pairs.yaml"), draws=1, attacked=1).measure(evaluation)
    assert set(erasure.tables["erasure"].measure) == {"accuracy", "robust accuracy"}


def test_the_language_check_accepts_keywords_and_refuses_other_languages():
    assert is_english(["cheap red running shoes", "stainless steel kitchen knife set"] * 20)
    assert not is_english(["这部电影非常好看，我很喜欢里面的演员和音乐。"] * 20)
    assert not is_english(["Le film est une belle surprise, mais la fin manque de rythme."] * 20)
    assert not is_english(["Het was een goede film, maar het einde is veel te lang en we vielen in slaap."] * 20)


def test_the_language_check_on_real_datasets():
    with gzip.open(get_shared_data_path("gnad10k/test.csv.gz"), "rt") as stream:
        assert not is_english([row[1] for row in csv.reader(stream, delimiter=";", quotechar="'")])
    with gzip.open(get_shared_data_path("banking77/test.csv.gz"), "rt") as stream:
        assert is_english([row[0] for row in csv.reader(stream)])


@pytest.mark.parametrize("is_sentiment_task", [True, False])
def test_pair_energy_omits_absent_categories_and_an_irrelevant_control(model, is_sentiment_task):
    texts, labels = map(list, zip(*generate_reviews(80), strict=True))
    if not is_sentiment_task:
        labels = [int(text.startswith("She")) for text in texts]
    result = callbacks.PairEnergyProbe(samples=20).measure(create_evaluation(model, texts, labels))
    assert_not_measured(result, "pair_energy/art_science", "occur in 0 of 80 texts")
    assert "pair_energy/gender" in result.scalars
    assert ("pair_energy/sentiment" in result.scalars) == is_sentiment_task
    if not is_sentiment_task:
        assert_not_measured(result, "pair_energy/sentiment", "probes.pair_energy.control")


def test_a_character_vocabulary_gives_no_embedding_measurement(held_out):
    continuations = [f"##{letter}" for letter in string.ascii_lowercase]
    model = create_model_with_vocabulary([*string.ascii_lowercase, *continuations, "."])
    evaluation = create_evaluation(model, held_out[0])
    for probe in (callbacks.PairEnergyProbe(), callbacks.SynonymProbe(), callbacks.ErasureProbe()):
        with pytest.raises(NotApplicable, match="into characters"):
            probe.measure(evaluation)
    with pytest.raises(NotApplicable, match="only 0 single-token words"):
        callbacks.DirectionsProbe().measure(evaluation)
    weat = callbacks.WeatProbe().measure(evaluation)
    assert not weat.scalars
    assert_not_measured(weat, "weat/gender_career", "into characters")


def test_a_swap_between_unknown_words_is_not_a_change():
    model = create_model_with_vocabulary(["found", "the", "film"])
    with pytest.raises(NotApplicable, match="no gender swap changes"):
        callbacks.SwapProbe().measure(create_evaluation(model, ["He found the film", "She found the film"]))


@pytest.mark.parametrize("probe_class", [callbacks.AccuracyProbe, callbacks.SwapProbe, callbacks.ErasureProbe])
def test_non_finite_logits_give_an_error(probe_class):
    model = create_model_with_vocabulary(["he", "she", "left"])
    model.hf.classifier.weight.data[0, 0] = math.nan
    with pytest.raises(InputError, match="not finite") as error:
        probe_class().measure(create_evaluation(model, ["He left", "She left"]))
    assert not isinstance(error.value, NotApplicable)


def test_non_finite_logits_of_swapped_texts_give_an_error():
    model = create_model_with_vocabulary(["he", "she", "left"])
    model.table.data[model.tokenizer.whole_words["she"]] = math.nan
    with pytest.raises(InputError, match="not finite"):
        callbacks.SwapProbe().measure(create_evaluation(model, ["He left", "left"]))


def test_reversed_labels_point_to_data_classes(model, held_out):
    texts, labels = held_out
    reversed_labels = [1 - model.label_names.index(label) for label in labels]
    result = callbacks.AccuracyProbe().measure(create_evaluation(model, texts, reversed_labels))
    (warning,) = result.warnings
    assert "data.classes" in warning
    assert "'negative' as 'positive'" in warning
    assert not result.scalars["collapsed"]


def test_the_swap_probe_scores_current_weights_on_its_cached_texts():
    model = create_model_with_vocabulary(["he", "she", "left"])
    probe = callbacks.SwapProbe()
    held_out = model.create_examples(["He left", "left"], [0, 1])
    first_shift = probe.measure(advlens.Evaluation(model, held_out)).scalars["swaps/gender/to_female_shift"]
    with torch.no_grad():
        model.hf.classifier.weight.neg_()
    second_shift = probe.measure(advlens.Evaluation(model, held_out)).scalars["swaps/gender/to_female_shift"]
    assert first_shift != 0
    assert second_shift == pytest.approx(-first_shift)


@pytest.mark.parametrize(("rank", "message"), [(129, "128 dimensions, got 129"), (21, "<= 20, the number of word")])
def test_an_erasure_rank_that_is_too_large_is_refused_before_training(gender_evaluation, rank, message):
    with pytest.raises(InputError, match=message):
        callbacks.ErasureProbe(rank=rank).check(gender_evaluation)


def test_options_that_would_be_ignored_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"attack\.eps"):
        callbacks.ErasureProbe(eps=0.1, attack=advlens.PGD())
    (tmp_path / "age.yaml").write_text("[[young, old]]")
    with pytest.raises(InputError, match="must have the category gender or religion"):
        callbacks.ErasureProbe(str(tmp_path / "age.yaml"))
    with pytest.raises(InputError, match="both named 'gender'"):
        callbacks.SwapProbe(("gender", str(tmp_path / "gender.csv")))
