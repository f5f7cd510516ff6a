"""Confidence intervals, all at 95%, and hypothesis tests."""

__lazy_modules__ = ["scipy", "scipy.stats"]

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

ALPHA = 0.05
_NORMAL_QUANTILE = NormalDist().inv_cdf(1 - ALPHA / 2)


@dataclass(frozen=True)
class Estimate:
    """A value with its confidence interval, from `n` observations. NaN marks what too few observations leave open."""

    value: float
    low: float
    high: float
    n: int

    def to_columns(self, name: str) -> dict[str, float]:
        """Return the value and the interval under the keys `name`, `<name>_low` and `<name>_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def __format__(self, spec: str) -> str:
        if math.isnan(self.low):
            return format(self.value, spec)
        return f"{self.value:{spec}} (95% interval {self.low:{spec}} to {self.high:{spec}})"


def estimate_proportion(outcomes: ArrayLike) -> Estimate:
    """Estimate the fraction of true values among boolean `outcomes`, shape (n,), with Wilson's interval."""
    values = np.asarray(outcomes, dtype=bool)
    return estimate_binomial_rate(int(values.sum()), values.size)


def estimate_binomial_rate(success_count: int, trial_count: int) -> Estimate:
    """Estimate `success_count / trial_count`, with Wilson's interval. All is NaN if `trial_count` is 0."""
    if not trial_count:
        return Estimate(math.nan, math.nan, math.nan, 0)
    rate = success_count / trial_count
    low, high = compute_wilson_interval(rate, trial_count)
    return Estimate(rate, float(low), float(high), trial_count)


def compute_wilson_interval(rates: ArrayLike, trial_counts: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Compute the lower and upper ends of Wilson's interval of each rate. They are NaN where a count is 0.

    Args:
        rates: Observed fractions, of any shape.
        trial_counts: The number of independent trials behind each, of the same shape.
    """
    observed = np.asarray(rates, dtype=float)
    counts = np.asarray(trial_counts, dtype=float)
    prior_weight = _NORMAL_QUANTILE**2 / np.where(counts > 0, counts, np.nan)

    def compute_lower_end(rate: np.ndarray) -> np.ndarray:
        # This form of the quadratic's root is exactly 0 at a rate of 0.
        half_width = np.sqrt(prior_weight * rate * (1 - rate) + prior_weight**2 / 4)
        return rate**2 / (rate + prior_weight / 2 + half_width)

    return compute_lower_end(observed), 1 - compute_lower_end(1 - observed)


def estimate_mean(observations: ArrayLike, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Estimate:
    """Estimate a mean, with Student's interval.

    Args:
        observations: Independent values, shape (n,). An interval needs two.
        bounds: The minimum and maximum that the quantity can take. The interval is clipped to them.
    """
    values = np.asarray(observations, dtype=float)
    if not values.size:
        return Estimate(math.nan, math.nan, math.nan, 0)
    mean = float(values.mean())
    if values.size == 1:
        return Estimate(mean, math.nan, math.nan, 1)
    if np.ptp(values) == 0:
        return Estimate(mean, mean, mean, values.size)
    with _ignore_precision_warning():
        interval = stats.ttest_1samp(values, 0).confidence_interval(1 - ALPHA)
    low, high = np.clip(interval, *bounds).tolist()
    return Estimate(mean, low, high, values.size)


def estimate_median(observations: ArrayLike) -> Estimate:
    """Estimate the lower median of `observations`, shape (n,), which may be infinite.

    The interval is a pair of order statistics, so it assumes no distribution. It needs six observations.
    """
    values = np.sort(np.asarray(observations, dtype=float))
    if not values.size:
        return Estimate(math.nan, math.nan, math.nan, 0)
    median = float(values[(values.size - 1) // 2])
    rank = int(stats.binom.ppf(ALPHA / 2, values.size, 0.5))
    if not rank:
        return Estimate(median, math.nan, math.nan, values.size)
    return Estimate(median, float(values[rank - 1]), float(values[-rank]), values.size)


def compute_mcnemar_p_value(first: ArrayLike, second: ArrayLike) -> float:
    """Compute the exact two-sided p-value for a difference between two rates on the same examples.

    Args:
        first: Boolean outcomes, shape (n,).
        second: The outcomes of the same examples under the other condition, shape (n,).
    """
    first_outcomes = np.asarray(first, dtype=bool)
    second_outcomes = np.asarray(second, dtype=bool)
    discordant_count = int((first_outcomes != second_outcomes).sum())
    if not discordant_count:
        return 1.0
    first_only_count = int((first_outcomes & ~second_outcomes).sum())
    return float(stats.binomtest(first_only_count, discordant_count).pvalue)


def compute_t_test_p_value(differences: ArrayLike, alternative: str = "two-sided") -> float:
    """Compute Student's p-value for a mean of zero. It is 1 if the values do not vary.

    Args:
        differences: Paired differences, shape (n,).
        alternative: "two-sided", "greater" or "less".
    """
    values = np.asarray(differences, dtype=float)
    if not values.size or np.ptp(values) == 0:
        return 1.0
    return float(stats.ttest_1samp(values, 0, alternative=alternative).pvalue)


def compute_welch_p_value(first: Sequence[float], second: Sequence[float]) -> float:
    """Compute Welch's two-sided p-value between the independent groups `first` and `second`.

    It is NaN if a group has fewer than two values, or if neither group varies.
    """
    if min(len(first), len(second)) < 2 or max(np.ptp(first), np.ptp(second)) == 0:
        return math.nan
    with _ignore_precision_warning():
        return float(stats.ttest_ind(first, second, equal_var=False).pvalue)


def compute_null_p_value(observed: float, null: ArrayLike) -> float:
    """Compute the one-sided p-value of `observed` among `null` draws, shape (n,). It counts as one more draw."""
    draws = np.asarray(null)
    return float((1 + (draws >= observed).sum()) / (1 + draws.size))


def adjust_holm(p_values: ArrayLike) -> np.ndarray:
    """Apply Holm's correction to `p_values`, shape (n,). NaN marks a test that was not run, and stays NaN."""
    unadjusted = np.asarray(p_values, dtype=float)
    test_count = int(np.isfinite(unadjusted).sum())
    order = np.argsort(unadjusted)[:test_count]
    adjusted = unadjusted.copy()
    adjusted[order] = np.maximum.accumulate(unadjusted[order] * np.arange(test_count, 0, -1)).clip(max=1)
    return adjusted


def _ignore_precision_warning() -> warnings.catch_warnings:
    """SciPy warns when a sample is nearly constant, as an accuracy that is equal under every seed is."""
    return warnings.catch_warnings(action="ignore", category=RuntimeWarning)
