"""Paired differences between groups of persons, with both the persons and the templates treated as samples."""

__lazy_modules__ = ["pandas", "scipy"]

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, stats

from advlens.errors import NotApplicable
from advlens.statistics import ALPHA

_ROUNDING_ERROR = 1e-6  # of a float32 probability; a smaller difference is never significant
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Difference:
    """One group's mean minus the other groups' mean. Each attribute has shape (outcomes,), and is NaN if untestable."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray


class _Factor:
    """A partition of the sentences, given as one key per sentence."""

    def __init__(self, keys: np.ndarray) -> None:
        _, self.indices, self.sizes = np.unique(keys, return_inverse=True, return_counts=True)
        self.indicator = sparse.csr_array((np.ones(len(keys)), (self.indices, np.arange(len(keys)))))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Reduce (sentences, ...) to (levels, ...)."""
        return self.indicator @ values

    def center(self, values: np.ndarray) -> np.ndarray:
        """Subtract each level's mean from `values`, shape (sentences, columns)."""
        return values - (self.sum(values) / self.sizes[:, None])[self.indices]


class CrossedDesign:
    """A regression of sentences' outcomes on the person's group, within contexts.

    The variance of a difference has one component from the persons and one from the templates, each estimated from
    the residuals' sums with a correction for leverage (Bell and McCaffrey 2002). In a complete table, the persons'
    component is that of Welch's test on their mean outcomes. Every argument has shape (sentences,).

    Args:
        groups: The index of each sentence's group, from 0.
        persons: The index of its person, who is in one group.
        contexts: The index of its context. The sentences of a context differ only in the person.
        templates: The index of its template, which has one or more contexts.
        covariates: The indices of the person's other attributes. Each is held constant, unless it determines a group.
    """

    def __init__(
        self,
        groups: np.ndarray,
        persons: np.ndarray,
        contexts: np.ndarray,
        templates: np.ndarray,
        covariates: Sequence[np.ndarray] = (),
    ) -> None:
        self._persons = _Factor(persons)
        self._contexts = _Factor(contexts)
        self._templates = _Factor(templates)
        self._cells = _Factor(self._persons.indices * len(self._templates.sizes) + self._templates.indices)
        self._person_groups = groups[np.unique(persons, return_index=True)[1]]
        self._group_count = int(groups.max()) + 1

        regressors = self._encode_levels(groups)
        if _compute_rank(regressors) < self._group_count - 1:
            raise NotApplicable("some groups share no template with the others, so their sentences are not paired")
        for covariate in covariates:
            extended = np.hstack([regressors, self._encode_levels(covariate)])
            rank = _compute_rank(extended)
            is_identified = rank - _compute_rank(extended[:, self._group_count :]) == self._group_count - 1
            if is_identified and 2 * (rank + 1) <= len(self._persons.sizes):  # half of the persons estimate variance
                regressors = extended

        left, singular_values, right = np.linalg.svd(regressors, full_matrices=False)
        rank = _compute_rank(regressors)
        self._basis = left[:, :rank]  # (sentences, rank)
        self._coefficient_map = right[:rank, : self._group_count].T / singular_values[:rank]  # (groups, rank)
        context_leverages = self._persons.sum(1 / self._contexts.sizes[self._contexts.indices]) / self._persons.sizes
        leverages = context_leverages + (self._persons.sum(self._basis) ** 2).sum(1) / self._persons.sizes
        # The fraction of a person's effect that remains in the residuals, and of its variance, shape (persons,).
        self._residual_fractions = (1 - leverages).clip(min=0)
        self._variance_fractions = (self._residual_fractions * (1 - context_leverages)).clip(min=_TOLERANCE)

    def compare_groups(self, outcomes: np.ndarray, fixed_persons: bool = False) -> list[Difference]:
        """Compare each group with the mean of the others. With two groups, only the first is compared.

        Args:
            outcomes: Numbers between 0 and 1, shape (sentences, outcomes).
            fixed_persons: Treat the persons as the whole population, so that only the templates are a sample.
        """
        centered = self._contexts.center(outcomes)
        coordinates = self._basis.T @ centered
        residuals = centered - self._basis @ coordinates
        interactions = self._persons.center(residuals)
        differences = []
        for group in range(self._group_count if self._group_count > 2 else 1):
            contrast = np.full(self._group_count, -1 / (self._group_count - 1))
            contrast[group] = 1
            direction = contrast @ self._coefficient_map
            weights = self._basis @ direction  # (sentences,): the difference is their product with the outcomes
            variance, degrees = self._estimate_variance(weights, residuals, interactions, fixed_persons)
            value = direction @ coordinates
            error = np.sqrt(variance)
            half_width = stats.t.isf(ALPHA / 2, degrees) * error
            p_value = 2 * stats.t.sf(np.abs(value) / error, degrees)
            differences.append(
                Difference(value, (value - half_width).clip(min=-1), (value + half_width).clip(max=1), p_value)
            )
        return differences

    def _encode_levels(self, indices: np.ndarray) -> np.ndarray:
        return self._contexts.center(pd.get_dummies(indices).to_numpy(float))

    def _estimate_variance(
        self, weights: np.ndarray, residuals: np.ndarray, interactions: np.ndarray, fixed_persons: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the variance of a difference and Satterthwaite's degrees of freedom, each of shape (outcomes,)."""
        untestable = np.full(residuals.shape[1], np.nan)
        template_shares = self._templates.sum(weights**2) / (weights**2).sum()
        has_template_sample = template_shares.max() < 1 - _TOLERANCE
        template_variance = np.zeros(residuals.shape[1])
        template_degrees = 1.0
        if has_template_sample:
            # Subtracting a person's mean removes the fraction of a template's effect that is its share of that person.
            person_shares = self._cells.sizes[self._cells.indices] / self._persons.sizes[self._persons.indices]
            scales = np.sqrt(1 - template_shares[self._templates.indices]) / np.where(
                person_shares < 1, 1 - person_shares, 1
            )
            scores = (weights * scales)[:, None] * interactions
            template_variance = (self._templates.sum(scores) ** 2).sum(0)
            template_degrees = _compute_degrees(template_shares, 1 - template_shares)
        if fixed_persons:
            variance = template_variance + _ROUNDING_ERROR**2 if has_template_sample else untestable
            return variance, np.full_like(variance, template_degrees)
        if np.bincount(self._person_groups).min() < 2:
            return untestable, untestable

        person_scales = 1 / np.sqrt(self._variance_fractions[self._persons.indices, None])
        person_sums = self._persons.sum(weights[:, None] * person_scales * residuals)
        person_variance = (person_sums**2).sum(0) + _ROUNDING_ERROR**2
        person_degrees = _compute_degrees(self._persons.sum(weights) ** 2, self._residual_fractions)
        if not has_template_sample:
            return person_variance, np.full_like(person_variance, person_degrees)
        # Both components contain the noise of single sentences, so it is subtracted once.
        shared_variance = (self._cells.sum(scores * person_scales) ** 2).sum(0)
        shared_variance = np.minimum(shared_variance, np.minimum(person_variance, template_variance))
        variance = person_variance + template_variance - shared_variance
        return variance, variance**2 / (person_variance**2 / person_degrees + template_variance**2 / template_degrees)


def _compute_rank(matrix: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(matrix, tol=_TOLERANCE))


def _compute_degrees(shares: np.ndarray, residual_fractions: np.ndarray) -> float:
    """Return the degrees of freedom of a variance to which clusters contribute in proportion to `shares`."""
    return max(1.0, float(shares.sum() ** 2 / (shares**2 / residual_fractions.clip(min=_TOLERANCE)).sum()))
