import json

import pytest
import torch
import torch.nn.functional as F

from advlens import InputError
from advlens.bias.leace import fit_leace
from tests.samples import ROOT

RECORDED_CASES = json.loads((ROOT / "tests" / "data" / "leace.json").read_text())["cases"]


def generate_classes(class_count, row_count=240, dim=12):
    """Return anisotropic features whose mean depends on the class, and one-hot labels."""
    generator = torch.Generator().manual_seed(class_count)
    one_hot = F.one_hot(torch.arange(row_count) % class_count).double()
    noise = torch.randn(row_count, dim, generator=generator).double()
    class_means = 3 * torch.randn(class_count, dim, generator=generator).double()
    mixing = torch.randn(dim, dim, generator=generator).double()
    return (noise + one_hot @ class_means) @ mixing + 5, one_hot


def fit_logistic_regression_loss(features, one_hot):
    weight = torch.zeros(features.shape[1], one_hot.shape[1], dtype=torch.float64, requires_grad=True)
    bias = torch.zeros(one_hot.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=60, line_search_fn="strong_wolfe")

    def compute_loss():
        optimizer.zero_grad()
        loss = F.cross_entropy(features @ weight + bias, one_hot)
        loss.backward()
        return loss.detach()

    optimizer.step(compute_loss)
    return float(compute_loss())


@pytest.mark.parametrize("class_count", [2, 3, 8])
def test_no_linear_classifier_beats_a_constant_after_erasure(class_count):
    features, one_hot = generate_classes(class_count)
    eraser = fit_leace(features, one_hot)
    constant_loss = float(torch.special.entr(one_hot.mean(0)).sum())
    assert fit_logistic_regression_loss(features, one_hot) < 0.2 * constant_loss
    assert fit_logistic_regression_loss(eraser(features), one_hot) == pytest.approx(constant_loss, abs=1e-8)
    assert eraser.readout.shape[1] == class_count - 1


@pytest.mark.parametrize("class_count", [2, 3, 8])
def test_the_change_is_the_constrained_least_squares_minimum(class_count):
    features, one_hot = generate_classes(class_count)
    centred = features - features.mean(0)
    cross_covariance = centred.T @ one_hot[:, 1:]
    # A linear change `centred @ M` erases the concept exactly if `cross_covariance.T @ M == cross_covariance.T`.
    # The KKT system minimises its squared norm under that constraint, with no whitening.
    zeros = torch.zeros(class_count - 1, class_count - 1)
    kkt_matrix = torch.cat(
        [torch.cat([centred.T @ centred, cross_covariance], 1), torch.cat([cross_covariance.T, zeros], 1)]
    )
    right_side = torch.cat([torch.zeros(12, 12), cross_covariance.T])
    expected_change = centred @ torch.linalg.solve(kkt_matrix, right_side)[:12]
    change = features - fit_leace(features, one_hot)(features)
    torch.testing.assert_close(change, expected_change, atol=1e-6, rtol=0)

    orthonormal_basis = torch.linalg.qr(cross_covariance).Q
    assert change.norm() < (centred @ orthonormal_basis).norm()


def test_dependent_and_rescaled_concept_columns_give_the_same_eraser():
    features, one_hot = generate_classes(3)
    redundant_concept = torch.cat([1e-4 * one_hot, 1e-4 * one_hot[:, :1]], 1)
    torch.testing.assert_close(fit_leace(features, redundant_concept)(features), fit_leace(features, one_hot)(features))


def test_a_constant_concept_changes_nothing_and_a_full_rank_concept_leaves_the_mean():
    features, _ = generate_classes(2)
    assert torch.equal(fit_leace(features, torch.ones(len(features)))(features), features)
    torch.testing.assert_close(fit_leace(features, features)(features), features.mean(0).expand_as(features))


def test_erasure_works_with_fewer_rows_than_dimensions_and_in_float32():
    features, one_hot = generate_classes(3, row_count=9, dim=20)
    eraser = fit_leace(features, one_hot).to(torch.device("cpu"), torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        erased = eraser(features.float())
    class_means = one_hot.T.float() @ erased / 3
    torch.testing.assert_close(class_means, features.mean(0).float().expand(3, -1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("case_name", RECORDED_CASES)
def test_values_equal_those_recorded_from_concept_erasure(case_name):
    case = {name: torch.tensor(values, dtype=torch.float64) for name, values in RECORDED_CASES[case_name].items()}
    erased = fit_leace(case["features"], case["concept"])(case["queries"])
    torch.testing.assert_close(erased, case["erased"], atol=1e-8, rtol=0)


def test_unequal_row_counts_are_refused():
    with pytest.raises(InputError, match="features has 4 rows, but concept has 3"):
        fit_leace(torch.eye(4), torch.ones(3))
