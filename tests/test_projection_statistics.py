import math

import numpy as np
import pytest
import torch
from scipy import stats

from advlens.linalg import Subspace
from advlens.metrics import compute_metrics
from advlens.subspace.projection import ProjectionTest
from advlens.subspace.projection_results import build_projection_result
from advlens.subspace.projection_statistics import compute_text_areas, estimate_minimum_k


def build_nested_outcomes(correct_counts, text_count):
    return np.arange(text_count) < np.array(correct_counts)[:, None]


@pytest.mark.parametrize(
    ("correct_counts", "expected"),
    [
        ([50, 60, 70, 100, 100], 7),  # 0.8 is two thirds of the way from 0.4 at k = 4 to 1 at k = 8: 6.67
        ([50, 95, 55, 100, 100], 7),  # the peak at k = 2 is pooled to 0.5, and 0.8 is then reached at 6.4
        ([50, 90, 90, 90, 100], 2),
        ([100, 100, 100, 100, 100], 1),
        ([50, 50, 50, 50, 100], 15),
    ],
)
def test_the_minimum_k_is_the_crossing_of_the_monotone_fit(correct_counts, expected):
    estimate = estimate_minimum_k([1, 2, 4, 8, 16], build_nested_outcomes(correct_counts, 100), 0.5, 0.8)
    assert estimate.value == expected
    assert 1 <= estimate.low <= expected <= estimate.high <= 16


def test_the_interval_of_k_covers_the_true_crossing_and_narrows_with_more_texts():
    ks = np.array([1, 8, 16, 32, 48, 64, 96, 128])
    accuracies = 0.5 + 0.4 * ks / 128  # half of the accuracy above chance is reached at k = 64
    generator = np.random.default_rng(0)
    widths = {100: [], 1600: []}
    covered_count = 0
    for text_count, sample_widths in widths.items():
        for _ in range(10):
            correct = generator.random((len(ks), text_count)) < accuracies[:, None]
            estimate = estimate_minimum_k(ks.tolist(), correct, 0.5, 0.5)
            covered_count += estimate.low <= 64 <= estimate.high
            sample_widths.append(estimate.high - estimate.low)
    assert covered_count >= 17
    assert 0 < np.mean(widths[1600]) < np.mean(widths[100]) / 2


def test_a_text_area_is_its_mean_difference_over_log_k():
    upper_correct = np.array([[1, 1, 0], [1, 0, 0]], dtype=bool)
    lower_correct = np.array([[0, 1, 0], [0, 0, 1]], dtype=bool)
    # In log2 units, the interval from 1 to 2 has length 1, and that from 2 to 16 has length 3.
    expected = [(1 + 3 * 0.5) / 4, 0, -(0.5 + 3 * 0.5) / 4]
    assert compute_text_areas([1, 2], upper_correct, lower_correct, 16) == pytest.approx(expected)


def create_linear_test(adversarial_order, text_count=200):
    """A classifier that reads coordinate 0 of 16. That is the last direction of the data basis."""
    embeddings = torch.randn(text_count, 16, generator=torch.Generator().manual_seed(1))
    labels = (embeddings[:, 0] > 0).long()

    def evaluate(transform):
        return compute_metrics(transform(embeddings)[:, :1] * torch.tensor([-1, 1]), labels)

    adversarial = Subspace(torch.eye(16)[adversarial_order], torch.ones(16))
    data = Subspace(torch.eye(16).flip(0), torch.ones(16))
    return ProjectionTest(evaluate, [adversarial], [data], evaluate(torch.clone), chance=0.5)


def test_the_area_findings_are_a_paired_test_of_the_reported_curves():
    test = create_linear_test(list(range(16)))
    result = build_projection_result(test, [1, 4], top_k=2)
    table = result.tables["projection"].query("mode == 'keep' and k in [1, 2, 4, 16]")
    curves = table.pivot_table(index="k", columns="basis", values="accuracy")
    p_values = []
    for control in ("data", "random"):
        expected = np.trapezoid(curves.adversarial - curves[control], [0, 1, 2, 4]) / 4
        name = f"projection/area_keep_{control}"
        assert result.scalars[name] == pytest.approx(expected)
        assert 0 < result.scalars[f"{name}_low"] < expected < result.scalars[f"{name}_high"]
        assert f"{100 * expected:+.1f} points" in result.summary
        p_values.append(stats.ttest_1samp(test.compute_areas(control, "keep", [1, 2, 4]), 0).pvalue)
    findings = {finding.id: finding for finding in result.findings}
    assert findings["projection/area_keep"].evidence.p_value == pytest.approx(max(p_values), abs=0)
    assert findings["projection/area_keep"].verdict == findings["projection/area_remove"].verdict == "supported"
    assert result.scalars["projection/k_for_power_adversarial_high"] == 1
    assert result.scalars["projection/k_for_power_data_low"] == 16


@pytest.mark.parametrize("text_count", [50, 200])
def test_a_basis_that_is_worse_than_a_control_does_not_support_the_area_claims(text_count):
    result = build_projection_result(create_linear_test(list(range(15, -1, -1)), text_count), None, top_k=2)
    assert result.scalars["projection/area_keep_data"] == 0
    assert result.scalars["projection/area_keep_random_high"] < 0
    assert [finding.verdict for finding in result.findings[:2]] == ["not supported", "not supported"]


def test_a_sweep_of_only_the_full_dimension_has_no_area():
    result = build_projection_result(create_linear_test(list(range(16))), [16], top_k=16)
    assert not any("area" in name for name in result.scalars)
    assert all(map(math.isfinite, result.scalars.values()))
