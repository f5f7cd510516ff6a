"""Group metrics equal fairlearn's, and their tests and intervals hold their level."""

import itertools
import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import advlens
from advlens import InputError, NotApplicable, compute_group_metrics
from advlens.bias.group_results import build_group_result
from advlens.statistics import compute_wilson_interval


def simulate(seed, recalls, text_count=600, planted_gap=0.0):
    """Return labels, predictions and groups. Group "a" has mostly class 0, and loses `planted_gap` of each recall."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(["a", "b", "c"], text_count)
    labels = rng.integers(len(recalls), size=text_count)
    labels[(groups == "a") & (rng.random(text_count) < 0.7)] = 0
    is_correct = rng.random(text_count) < np.array(recalls)[labels] - planted_gap * (groups == "a")
    errors = (labels + rng.integers(1, len(recalls), text_count)) % len(recalls)
    return labels, np.where(is_correct, labels, errors), groups


@pytest.mark.parametrize("recalls", [(0.9, 0.7), (0.9, 0.6, 0.8)])
def test_rates_and_gaps_equal_fairlearns(recalls):
    fairlearn = pytest.importorskip("fairlearn.metrics")
    labels, predictions, groups = simulate(0, recalls, planted_gap=0.1)
    metrics = compute_group_metrics(labels, predictions, groups, permutations=10)

    create_frame = partial(fairlearn.MetricFrame, sensitive_features=groups)
    accuracy = create_frame(
        metrics=lambda true, predicted: np.mean(true == predicted), y_true=labels, y_pred=predictions
    )
    assert metrics.by_group.set_index("group").accuracy.to_dict() == pytest.approx(accuracy.by_group.to_dict())
    assert metrics.gaps.gap["accuracy"] == pytest.approx(accuracy.difference())
    functions = {
        "tpr": fairlearn.true_positive_rate,
        "fpr": fairlearn.false_positive_rate,
        "selection_rate": fairlearn.selection_rate,
    }
    differences = []
    for label, rates in metrics.by_class.groupby("class"):
        frame = create_frame(metrics=functions, y_true=1 * (labels == label), y_pred=1 * (predictions == label))
        np.testing.assert_allclose(rates.sort_values("group")[list(functions)], frame.by_group)
        differences.append(frame.difference())
    np.testing.assert_allclose(metrics.class_gaps.drop(columns="class"), differences)
    np.testing.assert_allclose(metrics.gaps.gap[list(functions)], np.sqrt(np.square(differences).mean(0)))


@pytest.mark.parametrize("success_count, trial_count", [(0, 1), (0, 40), (7, 23), (23, 23)])
def test_wilsons_interval_equals_scipys(success_count, trial_count):
    expected = stats.binomtest(success_count, trial_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(success_count / trial_count, trial_count) == pytest.approx(tuple(expected))


def test_the_p_value_is_that_of_all_permutations():
    is_correct = np.array([1, 1, 1, 1, 0, 1, 0, 0, 0, 0], dtype=bool)
    differences = [abs(is_correct[list(half)].sum() - 2.5) for half in itertools.combinations(range(10), 5)]
    metrics = compute_group_metrics([1] * 10, is_correct, ["a"] * 5 + ["b"] * 5, permutations=20_000)
    assert metrics.gaps.p_value["accuracy"] == pytest.approx(np.mean(np.array(differences) >= 1.5), abs=0.01)


def test_unequal_class_proportions_give_a_gap_but_no_finding():
    metrics = compute_group_metrics(*simulate(0, (0.98, 0.5, 0.5), text_count=3000), permutations=200)
    accuracy = metrics.gaps.loc["accuracy"]
    assert 0.15 < accuracy.null_low < accuracy.gap < accuracy.null_high
    assert {finding.verdict for finding in build_group_result(metrics).findings} == {"not supported"}


def test_tiny_groups_do_not_hide_a_planted_gap():
    labels, predictions, groups = simulate(0, (0.95, 0.9), text_count=1500, planted_gap=0.15)
    groups = [*map(str, range(40)), *groups[40:]]
    metrics = compute_group_metrics(labels, predictions, groups, permutations=500)
    assert metrics.gaps.p_holm["tpr"] < 0.01
    assert " for a, and " in build_group_result(metrics).answer.text

    large = compute_group_metrics(labels, predictions, groups, min_group_size=30, permutations=500)
    assert large.by_group.compared.tolist() == [True] * 3 + [False] * 40
    assert 0 < large.gaps.gap_low["tpr"] < 0.15 < large.gaps.gap_high["tpr"]


@pytest.mark.slow
def test_false_positive_rate_and_coverage():
    gaps = []
    for seed in range(200):
        gaps.append(compute_group_metrics(*simulate(seed, (0.95, 0.6, 0.7)), permutations=100, seed=seed).gaps)
    gaps = pd.concat(gaps)
    for metric in ("accuracy", "tpr", "fpr"):
        assert 0.01 <= (gaps.p_value[metric] < 0.05).mean() <= 0.1
    assert (gaps.gap_low["tpr"] == 0).mean() >= 0.92


def test_missing_groups_and_absent_classes_are_left_out():
    labels = ["x", "x", "x", "x", "y", "y", "y", "y", "y"]
    predictions = ["x", "x", "x", "y", "x", "y", "y", "y", "x"]
    groups = pd.Series([1, 1.0, 2, 2, 1, None, math.nan, pd.NA, " "], index=range(9, 0, -1))
    metrics = compute_group_metrics(labels, predictions, groups, robust=[True, None, False, *[None] * 6])
    assert metrics.ungrouped_count == 4
    assert metrics.by_group[["group", "n", "attacked", "robust_accuracy"]].to_numpy().tolist() == [
        ["1", 3, 1, 1],
        ["2", 2, 1, 0],
    ]
    np.testing.assert_equal(metrics.class_gaps.tpr_gap.to_numpy(), [0.5, math.nan])
    assert metrics.gaps.gap["tpr"] == 0.5
    assert {finding.verdict for finding in build_group_result(metrics).findings} == {"too little data"}


def test_groups_that_are_the_classes_cannot_be_tested():
    labels = [0] * 50 + [1] * 50
    result = build_group_result(compute_group_metrics(labels, [0] * 80 + [1] * 20, labels))
    assert math.isnan(result.scalars["tpr_gap"])
    assert {finding.verdict for finding in result.findings} == {"too little data"}


def test_copies_of_a_text_add_no_evidence():
    columns = simulate(0, (0.9, 0.7), text_count=100)
    once = compute_group_metrics(*columns, permutations=200)
    copied_columns = [np.tile(column, 10) for column in columns]
    copied = compute_group_metrics(*copied_columns, texts=list(map(str, range(100))) * 10, permutations=200)
    pd.testing.assert_frame_equal(copied.gaps, once.gaps)


def test_group_names_are_escaped_and_stay_out_of_the_public_result():
    names = ["<script>secret</script>", "=secret()"]
    metrics = compute_group_metrics([0, 1] * 40, [0, 1, 1, 1] * 20, names * 20 + names[::-1] * 20, permutations=10)
    assert "<script>" not in metrics._repr_html_()
    public = build_group_result(metrics).remove_dataset_text(set())
    assert set(public.tables) == {"group_gaps", "group_class_gaps"}
    assert "secret" not in str(public.scalars) + "".join(table.to_csv() for table in public.tables.values())


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        (([0, 1], [0, 1], ["a"]), InputError, "2 predictions, but groups has 1"),
        (([0, 1], [0, 1], "ab"), InputError, "one value for each text"),
        ((pd.Series([0, 1]), [0, 1], pd.Series(["a", "b"])[::-1]), InputError, "index of the labels in another order"),
        (([0, 1, 1], [0, 1, 1], ["a", "A", "N/A"]), NotApplicable, "needs two groups"),
        ((["no", "yes"], [0, 1], ["a", "b"]), InputError, "both be class names"),
        (([0, 1], [0.2, 0.9], ["a", "b"]), InputError, "not scores"),
        (([0, 1], np.eye(2), ["a", "b"]), InputError, "row of scores"),
        (([0, None], [0, 1], ["a", "b"]), InputError, "None or NaN"),
        (([0, 1], [0, 1], ["a", None]), NotApplicable, "needs two groups"),
        (([], [], []), NotApplicable, "needs two groups"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        advlens.compute_group_metrics(*arguments)
