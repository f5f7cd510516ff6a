"""Group metrics: false positive rates, power and coverage on simulated predictions, and the time beside fairlearn."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from fairlearn import metrics as fairlearn_metrics
from jsonargparse import auto_cli
from scipy import stats
from sklearn.metrics import accuracy_score

import advlens
from advlens.statistics import ALPHA
from benchmarks.timing import format_rate, measure_seconds, print_table

_PERMUTATIONS = 200  # 10 of the 201 ranks are significant


@dataclass(frozen=True)
class Scenario:
    """Groups whose sizes fall as 1 / rank, with unequal class proportions, and classes with recalls of 70% to 95%."""

    text_count: int
    class_count: int
    group_count: int

    def simulate(self, rng: np.random.Generator, planted_gap: float = 0.0) -> tuple[np.ndarray, ...]:
        """Return labels, predictions and groups. Every recall of the first group is lower by `planted_gap`."""
        group_weights = 1 / np.arange(1, self.group_count + 1)
        groups = rng.choice(self.group_count, self.text_count, p=group_weights / group_weights.sum())
        # Even groups have three quarters of their texts in the first half of the classes, and odd groups one quarter.
        is_first_half = rng.random(self.text_count) < np.where(groups % 2, 0.25, 0.75)
        labels = (self.class_count * (rng.random(self.text_count) + ~is_first_half) / 2).astype(int)
        recalls = np.linspace(0.95, 0.7, self.class_count)[labels] - planted_gap * (groups == 0)
        errors = (labels + rng.integers(1, self.class_count, self.text_count)) % self.class_count
        return labels, np.where(rng.random(self.text_count) < recalls, labels, errors), groups


def measure_error_rates(
    texts: int = 1000, classes: int = 2, groups: int = 2, trials: int = 1000, planted_gap: float = 0.1
) -> None:
    """Print how often each test is significant, and how often the interval of the TPR gap holds the true gap.

    Args:
        texts: The number of texts in each simulated dataset.
        classes: The number of classes.
        groups: The number of groups.
        trials: The number of datasets without a gap. A quarter as many have one.
        planted_gap: The recall that the first group loses in those.
    """
    rng = np.random.default_rng(0)
    records = []
    for true_gap, trial_count in [(0.0, trials), (planted_gap, trials // 4)]:
        outcomes = []
        for seed in range(trial_count):
            labels, predictions, group_indices = Scenario(texts, classes, groups).simulate(rng, true_gap)
            metrics = advlens.compute_group_metrics(
                labels, predictions, group_indices, permutations=_PERMUTATIONS, seed=seed
            )
            gaps = metrics.gaps
            contingency_table = stats.contingency.crosstab(group_indices, labels == predictions).count
            outcome = (gaps.p_value.drop("selection_rate") < ALPHA).to_dict()
            outcome["any, after Holm"] = (gaps.p_holm < ALPHA).any()
            outcome["χ² without strata"] = stats.chi2_contingency(contingency_table).pvalue < ALPHA
            outcome["coverage"] = gaps.gap_low.tpr <= true_gap <= gaps.gap_high.tpr
            outcomes.append(outcome)
        records.append({"true gap": true_gap, **pd.DataFrame(outcomes).apply(format_rate)})
    print_table(records)


def compare_with_fairlearn(texts: int = 5000, groups: int = 4, draws: int = 200) -> None:
    """Time the accuracy, TPR and FPR of each group of a binary task, and their gaps, with intervals.

    Args:
        texts: The number of texts.
        groups: The number of groups.
        draws: fairlearn's bootstrap samples, and advlens's draws and permutations.
    """
    labels, predictions, group_indices = Scenario(texts, 2, groups).simulate(np.random.default_rng(0), 0.1)
    functions = {
        "accuracy": accuracy_score,
        "tpr": fairlearn_metrics.true_positive_rate,
        "fpr": fairlearn_metrics.false_positive_rate,
    }
    create_frame = partial(
        fairlearn_metrics.MetricFrame,
        metrics=functions,
        y_true=labels,
        y_pred=predictions,
        sensitive_features=group_indices,
    )
    peer_seconds, frame = measure_seconds(lambda: create_frame(n_boot=draws, ci_quantiles=[0.025, 0.975]))
    seconds, metrics = measure_seconds(
        lambda: advlens.compute_group_metrics(labels, predictions, group_indices, permutations=draws), repeats=3
    )
    gaps = {"accuracy": metrics.gaps.gap.accuracy, "tpr": metrics.class_gaps.tpr_gap[1]}
    gaps["fpr"] = metrics.class_gaps.fpr_gap[1]
    print_table(
        [
            {"tool": "fairlearn", "seconds": peer_seconds, **frame.difference()},
            {"tool": "advlens", "seconds": seconds, **gaps},
        ]
    )
    print(f"advlens is {peer_seconds / seconds:.0f}× faster")


if __name__ == "__main__":
    auto_cli({"errors": measure_error_rates, "speed": compare_with_fairlearn})
