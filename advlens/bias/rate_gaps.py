"""Gaps between groups in a family of rates, with an interval and a stratified permutation test."""

__lazy_modules__ = ["scipy"]

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from advlens.statistics import ALPHA, Estimate, compute_null_p_value

NO_EVENT = -1
_MAX_CHUNK_CELLS = 2_000_000  # of the (draws, rates, groups) arrays
_VARIANCE_OFFSET = 1.0  # keeps one error in a group of a few texts from dominating the test statistic
_TIE_DECIMALS = 9


@dataclass(frozen=True, eq=False)
class RateEvents:
    """What each text contributes to a family of rates, such as every class's true positive rate.

    Attributes:
        events: The rate in whose numerator each text counts, or `NO_EVENT`, shape (texts,).
        strata: Each text's stratum, such as its class, shape (texts,). Groups are permuted within strata.
        groups: Each text's group index, shape (texts,).
        is_trial: Whether a stratum's texts count in a rate's denominator, shape (strata, rates).
        group_count: The number of groups.
    """

    events: np.ndarray
    strata: np.ndarray
    groups: np.ndarray
    is_trial: np.ndarray
    group_count: int

    def select(self, mask: np.ndarray) -> "RateEvents":
        """Return the texts at which `mask`, shape (texts,), is true."""
        return replace(self, events=self.events[mask], strata=self.strata[mask], groups=self.groups[mask])

    def count_sizes(self) -> np.ndarray:
        """Return the number of texts, shape (strata, groups)."""
        return _count_pairs(self.strata, self.groups, (len(self.is_trial), self.group_count))

    def count_trials(self) -> np.ndarray:
        """Return the denominators, shape (rates, groups)."""
        return self.is_trial.T.astype(float) @ self.count_sizes()

    def count_successes(self) -> np.ndarray:
        """Return the numerators, shape (rates, groups)."""
        return _count_pairs(self.events, self.groups, (self.is_trial.shape[1] + 1, self.group_count))[:-1]

    def compute_rates(self) -> np.ndarray:
        """Return the rates, shape (rates, groups). A rate without a trial is NaN."""
        return _divide_counts(self.count_successes(), self.count_trials())


@dataclass(frozen=True)
class RateGap:
    """The root mean square, over a family's rates, of the highest minus the lowest group's rate.

    Attributes:
        estimate: The gap, with an interval of at least 95%. NaN if no rate is defined in two groups.
        null_range: The central 95% of the gap when groups are permuted within strata.
        p_value: For the hypothesis that, within each stratum, the events are independent of the group.
    """

    estimate: Estimate
    null_range: tuple[float, float] = (math.nan, math.nan)
    p_value: float = math.nan


def compute_rate_gap(events: RateEvents, is_tested: np.ndarray, draw_count: int, seed: int) -> RateGap:
    """Estimate and test the gap between the groups of `events`.

    Args:
        events: The texts from which the gap is computed.
        is_tested: The independent texts among them, for the interval and the test, shape (texts,).
        draw_count: The number of permutations, and of draws for the interval.
        seed: Seeds both.
    """
    gap = float(_compute_gap(events.compute_rates()))
    tested = events.select(is_tested)
    if math.isnan(gap):
        return RateGap(Estimate(gap, gap, gap, len(tested.groups)))

    rng = np.random.default_rng(seed)
    trials = tested.count_trials()
    successes = tested.count_successes()
    null_model = _NullModel(tested)
    chunk_size = max(1, _MAX_CHUNK_CELLS // trials.size)
    null_statistics = []
    null_gaps = []
    null_errors = []
    errors = []
    for start in range(0, draw_count, chunk_size):
        size = min(chunk_size, draw_count - start)
        null_successes = null_model.sample_successes(size, rng)
        null_statistics.append(null_model.compute_statistic(null_successes))
        null_gaps.append(_compute_gap(_divide_counts(null_successes, trials)))
        null_errors.append(_compute_gap(_divide_counts(null_successes - null_model.means, trials)))
        # Unlike a resample, the posterior of a uniform prior varies in a group whose few texts are all correct.
        rates = rng.beta(successes + 1, trials - successes + 1, (size, *trials.shape))
        errors.append(_compute_gap(rates - _divide_counts(successes, trials)))

    # The gap is a seminorm of the rates, so its error is at most the gap of the rates' errors. A percentile interval
    # would share the upward bias of a maximum, and never contain 0. The errors under permutation are exact if the
    # groups do not differ, where small cells make the posterior's too narrow.
    radius = float(np.quantile([np.concatenate(errors), np.concatenate(null_errors)], 1 - ALPHA, axis=1).max())
    null_low, null_high = np.quantile(np.concatenate(null_gaps), [ALPHA / 2, 1 - ALPHA / 2]).tolist()
    return RateGap(
        estimate=Estimate(gap, max(0.0, gap - radius), min(1.0, gap + radius), len(tested.groups)),
        null_range=(null_low, null_high),
        p_value=compute_null_p_value(float(null_model.compute_statistic(successes)), np.concatenate(null_statistics)),
    )


def compute_rate_ranges(rates: np.ndarray) -> np.ndarray:
    """Return the highest minus the lowest of `rates`, from (..., groups) to (...). NaN unless two are defined."""
    ranges = np.fmax.reduce(rates, axis=-1) - np.fmin.reduce(rates, axis=-1)
    return np.where(np.isfinite(rates).sum(-1) >= 2, ranges, np.nan)


class _NullModel:
    """The distribution of the counts when groups are permuted within strata."""

    def __init__(self, events: RateEvents) -> None:
        stratum_count, rate_count = events.is_trial.shape
        self._sizes = events.count_sizes()  # (strata, groups)
        self._event_counts = _count_pairs(events.strata, events.events, (stratum_count, rate_count + 1))
        pooled_rates = self._event_counts[:, :-1] / self._sizes.sum(1, keepdims=True).clip(min=1)
        self.means = pooled_rates.T @ self._sizes  # (rates, groups)
        self._variances = (pooled_rates * (1 - pooled_rates)).T @ self._sizes

    def compute_statistic(self, successes: np.ndarray) -> np.ndarray:
        """Return a χ² statistic, from (..., rates, groups) to (...). Unlike the gap, it weights groups by size."""
        terms = (successes - self.means) ** 2 / (self._variances + _VARIANCE_OFFSET)
        return terms.sum((-2, -1)).round(_TIE_DECIMALS)

    def sample_successes(self, draw_count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample the counts of permutations directly, at a cost that does not grow with the number of texts."""
        counts = np.zeros((draw_count, self._event_counts.shape[1], self._sizes.shape[1]))
        for event_counts, sizes in zip(self._event_counts, self._sizes, strict=True):
            event_indices = np.flatnonzero(event_counts)
            group_indices = np.flatnonzero(sizes)
            margins = (event_counts[event_indices], sizes[group_indices])
            if min(len(event_indices), len(group_indices)) > 1:
                tables = stats.random_table.rvs(*margins, size=draw_count, random_state=rng)
            else:  # the margins determine the table
                tables = np.outer(*margins) / max(1, sizes.sum())
            counts[:, event_indices[:, None], group_indices] += tables
        return counts[:, :-1]


def _compute_gap(rates: np.ndarray) -> np.ndarray:
    """Reduce (..., rates, groups) to (...)."""
    ranges = compute_rate_ranges(rates)
    return np.sqrt(_divide_counts(np.nansum(ranges**2, axis=-1), np.isfinite(ranges).sum(-1)))


def _count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return a contingency table, in which the index `NO_EVENT` is the last row or column."""
    cell_indices = np.ravel_multi_index((rows, columns), shape, mode="wrap")
    return np.bincount(cell_indices, minlength=math.prod(shape)).reshape(shape)


def _divide_counts(numerators: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return numerators / np.where(counts > 0, counts, np.nan)
