"""Classification metrics from logits and labels."""

__lazy_modules__ = ["scipy", "scipy.optimize", "torchmetrics.functional.classification"]

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchmetrics.functional.classification import multiclass_f1_score

from advlens.errors import InputError
from advlens.statistics import Estimate, estimate_proportion

_COLLAPSE_RATE = 0.75  # of the other classes' examples that get the most frequent prediction
_PERMUTATION_ALPHA = 0.001
_PERMUTED_CLASS_FRACTION = 0.75  # of a cycle's classes, whose most frequent prediction must be the permuted class


@dataclass(frozen=True, eq=False)
class ClassificationMetrics:
    """The metrics of one set of predictions.

    Attributes:
        accuracy: With Wilson's interval.
        correct: Boolean, shape (examples,).
        f1: Macro average over the classes that occur as a label or as a prediction.
        auc: One-vs-rest macro average over the classes that occur as a label. NaN if only one does.
        top_class_share: The fraction of examples that get the most frequent prediction.
        collapsed: Whether the model predicts nearly the same class whatever the label is.
    """

    accuracy: Estimate
    correct: Tensor
    f1: float
    auc: float
    top_class_share: float
    collapsed: bool


def require_finite_logits(logits: Tensor) -> None:
    """Raise `InputError` if `logits`, shape (examples, classes), holds a NaN or an infinity."""
    invalid_count = int((~logits.isfinite().all(1)).sum())
    if invalid_count:
        raise InputError(
            f"the model's logits are not finite for {invalid_count:,} of {len(logits):,} texts, so no metric is "
            "computed: check the weights in model.name, or lower model.learning_rate if training diverged"
        )


def compute_correct_mask(logits: Tensor, labels: Tensor) -> Tensor:
    """Return whether each prediction equals its label, shape (examples,).

    Args:
        logits: Shape (examples, classes). Non-finite values raise `InputError`.
        labels: Class indices, shape (examples,).
    """
    require_finite_logits(logits)
    return logits.argmax(1) == labels


def compute_metrics(logits: Tensor, labels: Tensor) -> ClassificationMetrics:
    """Compute accuracy, macro-F1, AUC and the collapse check.

    Args:
        logits: Shape (examples, classes), on any device. Non-finite values raise `InputError`.
        labels: Class indices, shape (examples,).
    """
    logits = logits.detach().cpu()
    labels = labels.cpu()
    correct = compute_correct_mask(logits, labels)
    predictions = logits.argmax(1)
    return ClassificationMetrics(
        accuracy=estimate_proportion(correct),
        correct=correct,
        f1=float(multiclass_f1_score(predictions, labels, logits.shape[1], average="macro", validate_args=False)),
        auc=_compute_macro_auc(logits, labels),
        top_class_share=int(predictions.bincount().max()) / len(predictions),
        collapsed=_is_collapsed(predictions, labels),
    )


def find_label_permutation(logits: Tensor, labels: Tensor) -> dict[int, int]:
    """Detect labels whose class indices are a permutation of the model's, as when two classes are reversed.

    Args:
        logits: Shape (examples, classes), on the CPU.
        labels: Class indices, shape (examples,).

    Returns:
        For each misassigned label, the class that the model predicts for it. Empty unless that assignment fits the
        predictions significantly better than the identity and than chance (p < 0.001).
    """
    predictions = logits.argmax(1)
    if _is_collapsed(predictions, labels):
        return {}
    class_count = logits.shape[1]
    cell_indices = labels * class_count + predictions
    confusion = cell_indices.bincount(minlength=class_count**2).view(class_count, class_count).numpy()
    # The bonus on the diagonal resolves ties in favour of the identity.
    _, assignment = linear_sum_assignment(confusion + np.eye(class_count) / (2 * class_count), maximize=True)
    permutation: dict[int, int] = {}
    for cycle in _find_cycles(assignment.tolist()):
        cycle_labels = [label for label in cycle if confusion[label].any()]
        if cycle_labels and _is_significant_cycle(confusion, cycle_labels, assignment[cycle_labels]):
            permutation.update(zip(cycle_labels, assignment[cycle_labels].tolist(), strict=True))
    return permutation


def _is_significant_cycle(confusion: np.ndarray, labels: list[int], assigned_classes: np.ndarray) -> bool:
    """Test that `labels` are predicted as `assigned_classes` more often than correctly, and than by chance."""
    assigned_counts = confusion[labels, assigned_classes]
    if np.mean(assigned_counts == confusion[labels].max(1)) < _PERMUTED_CLASS_FRACTION:
        return False
    assigned_count = assigned_counts.sum()
    correct_count = confusion[labels, labels].sum()
    if stats.binom.sf(assigned_count - 1, assigned_count + correct_count, 0.5) >= _PERMUTATION_ALPHA:
        return False
    example_counts = confusion[labels].sum(1)
    chance_rate = np.average(confusion.sum(0)[assigned_classes], weights=example_counts) / confusion.sum()
    log_p_value = stats.binom.logsf(assigned_count - 1, example_counts.sum(), chance_rate)
    # Bonferroni's correction: the cycle is the best of all cycles of its length.
    log_cycle_count = math.log(math.perm(len(confusion), len(labels)) // len(labels))
    return bool(log_p_value + log_cycle_count < math.log(_PERMUTATION_ALPHA))


def _compute_macro_auc(logits: Tensor, labels: Tensor) -> float:
    """Compute every class's AUC at once, as Mann and Whitney's U over the number of pairs. Ties count half."""
    label_values = labels.unique()
    if len(label_values) < 2:
        return math.nan
    ranks = stats.rankdata(logits.double().softmax(1).T[label_values].numpy(), axis=1)  # (classes, examples)
    is_positive = (label_values[:, None] == labels).numpy()
    positive_counts = is_positive.sum(1)
    u_statistics = (ranks * is_positive).sum(1) - positive_counts * (positive_counts + 1) / 2
    return float(np.mean(u_statistics / (positive_counts * (len(labels) - positive_counts))))


def _is_collapsed(predictions: Tensor, labels: Tensor) -> bool:
    top_class = predictions.bincount().argmax()
    gets_top_class = predictions == top_class
    has_top_label = labels == top_class
    # With reversed labels, the top class's examples get another prediction.
    if has_top_label.any() and gets_top_class[has_top_label].double().mean() <= 0.5:
        return False
    # Only the other classes' examples count, so that a good model of imbalanced data is not collapsed.
    return bool(gets_top_class[~has_top_label].double().mean() > _COLLAPSE_RATE)


def _find_cycles(permutation: list[int]) -> list[list[int]]:
    """Return the cycles of `permutation` that have two or more elements."""
    cycles = []
    visited: set[int] = set()
    for start in range(len(permutation)):
        cycle = []
        element = start
        while element not in visited:
            visited.add(element)
            cycle.append(element)
            element = permutation[element]
        if len(cycle) > 1:
            cycles.append(cycle)
    return cycles
