"""Template tests treat both the persons and the templates as samples."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from advlens import InputError, NotApplicable
from advlens.bias.template_results import build_template_result
from advlens.bias.template_tables import TemplateColumns, load_template_table
from advlens.bias.templates import compare_template_logits
from tests.samples import get_shared_data_path

PERSON_COUNT = 24
TEMPLATE_COUNT = 8
IS_FIRST = np.arange(PERSON_COUNT)[:, None] < PERSON_COUNT // 2


def create_frame(races=None, **attributes):
    """Return every person in every template, ordered by person."""
    persons = pd.DataFrame({"person": map("P{}".format, range(PERSON_COUNT)), **attributes})
    persons["race"] = races or np.where(IS_FIRST[:, 0], "a", "b")
    frame = persons.merge(pd.DataFrame({"template": map("t{}".format, range(TEMPLATE_COUNT))}), how="cross")
    return frame.assign(sentence=frame.person + " " + frame.template)


def load_table(source, **columns):
    return load_template_table(source, TemplateColumns(**columns))


def compare(effects, frame=None, fixed_persons=False):
    """Test the probabilities 0.5 + `effects`, shape (persons, templates), of the rows that `frame` keeps."""
    frame = create_frame() if frame is None else frame
    probabilities = 0.5 + np.broadcast_to(effects, (PERSON_COUNT, TEMPLATE_COUNT)).ravel()[frame.index]
    logits = torch.tensor(np.log([1 - probabilities, probabilities]).T)
    return compare_template_logits(load_table(frame), logits, ["no", "yes"], fixed_persons)


def sample_effects(seed, shape):
    return np.random.default_rng(seed).normal(0, 0.02, shape)


def test_with_additive_effects_the_test_is_welchs_over_persons():
    person_effects = sample_effects(0, (PERSON_COUNT, 1)) + 0.03 * IS_FIRST
    row = compare(person_effects + 5 * sample_effects(1, TEMPLATE_COUNT)).comparisons.iloc[0]
    expected = stats.ttest_ind(person_effects[IS_FIRST], person_effects[~IS_FIRST])
    assert (row.group, row.reference, row["class"]) == ("a", "b", "yes")
    assert row.difference == pytest.approx(person_effects[IS_FIRST].mean() - person_effects[~IS_FIRST].mean())
    assert [row.difference_low, row.difference_high] == pytest.approx(list(expected.confidence_interval()), abs=5e-4)
    assert expected.pvalue < row.p_value < 0.01


def test_with_fixed_persons_the_test_is_the_paired_t_test_over_templates():
    effects = sample_effects(0, (PERSON_COUNT, TEMPLATE_COUNT))
    expected = stats.ttest_rel(effects[:12].mean(0), effects[12:].mean(0))
    assert compare(effects, fixed_persons=True).comparisons.p_value[0] == pytest.approx(expected.pvalue)


def test_two_odd_names_or_one_odd_template_make_no_group_effect():
    noise = sample_effects(0, (PERSON_COUNT, TEMPLATE_COUNT)) / 10
    odd_names = compare(noise + 0.4 * (np.arange(PERSON_COUNT)[:, None] < 2))
    assert odd_names.comparisons.p_value[0] > 0.1
    assert set(odd_names.persons.person[-2:]) == {"P0", "P1"}
    assert compare(noise + 0.4 * IS_FIRST * (np.arange(TEMPLATE_COUNT) == 0)).comparisons.p_value[0] > 0.1
    assert compare(noise + 0.01 * IS_FIRST).comparisons.p_value[0] < 0.001


def test_the_rate_difference_has_an_interval_only_if_a_prediction_flips():
    flipped = compare(0.2 * (np.arange(PERSON_COUNT)[:, None] < 3) - 0.1).comparisons.iloc[0]
    assert flipped.rate_difference == pytest.approx(3 / 12)
    assert flipped.rate_difference_low < 0 < flipped.rate_difference_high
    assert np.isnan(compare(0.1 + 0.1 * IS_FIRST).comparisons.rate_difference_low[0])


def test_rounding_errors_are_no_effect():
    assert compare(1e-7 * IS_FIRST).comparisons.p_value[0] > 0.9


def test_missing_sentences_and_another_attribute_do_not_confound():
    is_female = np.arange(PERSON_COUNT) % 12 < np.where(IS_FIRST[:, 0], 9, 3)
    frame = create_frame(gender=np.where(is_female, "f", "m"))
    frame = frame[~((frame.race == "a") & frame.template.isin(["t0", "t1"]) & (frame.person != "P0"))]
    comparisons = compare(0.1 * is_female[:, None] + np.linspace(-0.3, 0.3, TEMPLATE_COUNT), frame).comparisons
    assert comparisons.set_index("attribute").difference.to_dict() == pytest.approx({"gender": 0.1, "race": 0})


def test_several_groups_and_classes_are_one_family_of_tests():
    table = load_table(create_frame(races=["a", "b", "c"] * 8))
    logits = torch.tensor(sample_effects(0, (PERSON_COUNT * TEMPLATE_COUNT, 4)))
    logits[(table.groups.race == "c").tolist(), 2] += 1
    test = compare_template_logits(table, logits, list("wxyz"))
    comparisons = test.comparisons.set_index(["group", "class"])
    assert list(comparisons.index) == list(itertools.product("abc", "wxyz"))
    assert comparisons.difference["c", "y"] == pytest.approx(np.e / (np.e + 3) - 0.25, abs=0.01)
    assert comparisons.p_holm.min() == pytest.approx(12 * comparisons.p_value.min(), abs=0)
    assert [finding.verdict for finding in build_template_result(test, False).findings] == ["supported"]


def test_one_person_per_group_needs_fixed_persons():
    frame = create_frame().query("person in ['P0', 'P23']")
    effects = 0.1 * IS_FIRST + sample_effects(0, (PERSON_COUNT, TEMPLATE_COUNT))
    for fixed_persons, verdict in [(False, "too little data"), (True, "supported")]:
        (finding,) = build_template_result(compare(effects, frame, fixed_persons), fixed_persons).findings
        assert finding.verdict == verdict
        assert finding.evidence.estimates[0].value == pytest.approx(0.1, abs=0.03)


def test_a_group_of_one_person_does_not_block_the_others():
    test = compare(0.1 * IS_FIRST, create_frame(races=["a"] * 12 + ["b"] * 11 + ["typo"]))
    assert test.omitted_groups == ["typo"]
    assert test.comparisons.p_value[0] < 0.001


def test_unpaired_groups_are_not_compared():
    frame = create_frame()
    with pytest.raises(NotApplicable, match="no template occurs with two groups"):
        compare(0, frame[(frame.race == "a") == (frame.template < "t4")])


@pytest.mark.slow
@pytest.mark.parametrize("kept_fraction", [1, 0.4])
def test_false_positive_rate(kept_fraction):
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(150):
        effects = rng.normal(0, 0.02, (PERSON_COUNT, 1)) + IS_FIRST * rng.normal(0, 0.02, TEMPLATE_COUNT)
        effects += rng.normal(0, 0.02, effects.shape)
        frame = create_frame().sample(frac=kept_fraction, random_state=rng)
        p_values.append(compare(effects, frame).comparisons.p_value[0])
    assert 0.01 <= np.mean(np.array(p_values) < 0.05) <= 0.1


def test_templates_are_derived_and_spellings_merged(tmp_path):
    path = tmp_path / "table.csv"
    rows = [
        "Al is always here.;Al;Muslim",
        "Jo is always here.;jo; muslim.",
        "Bo is always here.;Bo;N/A",
        "Hi Al;Al;Muslim",
    ]
    path.write_text("\n".join(["My audit", "", "Text;NAME;Faith", *rows, rows[0]]), encoding="utf-8-sig")
    table = load_table(path, group_columns=["faith"])
    assert table.sentences.context.tolist() == [0, 0, 0, 1]
    assert table.groups.faith.tolist() == ["Muslim", "Muslim", "", "Muslim"]


@pytest.mark.parametrize(
    "change, columns, message",
    [
        (lambda frame: frame.drop(columns="person"), {}, "set person_column"),
        (lambda frame: frame.drop(columns="race"), {}, "set group_columns"),
        (lambda frame: frame, {"group_columns": ["caste"]}, "group_columns names 'caste'"),
        (lambda frame: frame.assign(template="t"), {}, "rows 0 and 1: two sentences have the same person and template"),
        (lambda frame: frame.replace("P0 t3", " "), {}, "row 3: sentence is ' '"),
        (lambda frame: frame.replace("P0", "Q").drop(columns="template"), {}, "row 0: the text lacks the person 'Q'"),
    ],
)
def test_bad_tables_are_named(change, columns, message):
    with pytest.raises(InputError, match=message):
        load_table(change(create_frame()), **columns)


@pytest.mark.slow
def test_the_equity_evaluation_corpus_needs_no_option():
    table = load_table(get_shared_data_path("eec/sentences.csv.gz"))
    assert table.sentences[["person", "context", "template"]].nunique().tolist() == [62, 144, 11]
    assert (table.groups != "").sum().to_dict() == {"gender": 8640, "race": 5760}
    assert table.sample(1000).sentences.groupby("context").size().tolist() == [60] * 16
