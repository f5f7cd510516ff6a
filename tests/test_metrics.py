import math

import pytest
import torch

from advlens import InputError
from advlens.metrics import compute_correct_mask, compute_metrics, find_label_permutation


def generate_logits(predictions, class_count, error_rate=0.0):
    generator = torch.Generator().manual_seed(0)
    is_random = torch.rand(len(predictions), generator=generator) < error_rate
    random_predictions = torch.randint(class_count, predictions.shape, generator=generator)
    return torch.eye(class_count)[torch.where(is_random, random_predictions, predictions)]


@pytest.mark.parametrize("invalid_value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("compute", [compute_metrics, compute_correct_mask])
def test_one_non_finite_logit_gives_an_error_and_no_metric(compute, invalid_value):
    logits = torch.eye(4)
    logits[2, 1] = invalid_value
    with pytest.raises(InputError, match="not finite for 1 of 4 texts"):
        compute(logits, torch.arange(4))


def test_f1_and_auc_ignore_classes_that_do_not_occur():
    logits = torch.eye(77)[[3, 3, 9, 9]]
    metrics = compute_metrics(logits, torch.tensor([3, 3, 3, 9]))
    assert metrics.f1 == pytest.approx((4 / 5 + 2 / 3) / 2)
    assert metrics.auc == pytest.approx(5 / 6)
    assert math.isnan(compute_metrics(logits, torch.tensor([3, 3, 3, 3])).auc)


@pytest.mark.parametrize(
    ("labels", "model_classes"),
    [
        (torch.arange(100) % 2, [1, 0]),
        ((torch.arange(200) % 10 == 0).long(), [1, 0]),
        (torch.arange(150) % 3, [2, 1, 0]),
        (torch.arange(200) % 4, [1, 2, 3, 0]),
        (torch.arange(77 * 20) % 77, [*range(75), 76, 75]),
        (torch.arange(77 * 8) % 77, [*range(1, 77), 0]),
    ],
)
def test_permuted_labels_are_identified_and_are_not_a_collapse(labels, model_classes):
    logits = generate_logits(torch.tensor(model_classes)[labels], len(model_classes), error_rate=0.2)
    expected = {label: prediction for label, prediction in enumerate(model_classes) if label != prediction}
    assert find_label_permutation(logits, labels) == expected
    assert not compute_metrics(logits, labels).collapsed


@pytest.mark.parametrize("class_count", [2, 5, 77])
@pytest.mark.parametrize("error_rate", [0, 0.7, 1])
def test_accurate_weak_and_random_models_have_no_permutation(class_count, error_rate):
    labels = torch.arange(400) % class_count
    assert find_label_permutation(generate_logits(labels, class_count, error_rate), labels) == {}


def test_a_constant_prediction_is_a_collapse_and_not_a_permutation():
    labels = torch.arange(90) % 2
    for prediction in range(3):
        logits = generate_logits(torch.full((90,), prediction), 3)
        assert compute_metrics(logits, labels).collapsed
        assert find_label_permutation(logits, labels) == {}
