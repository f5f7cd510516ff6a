"""The Word Embedding Association Test (Caliskan, Bryson and Narayanan 2017)."""

__lazy_modules__ = ["scipy"]

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from advlens.errors import NotApplicable, require, require_minimum


@dataclass(frozen=True)
class WeatResult:
    """The outcome of one test.

    Attributes:
        effect_size: The difference of the mean associations over their population standard deviation, as in WEFE.
        effect_size_sample: The same over the sample standard deviation, as in the paper's figures.
        statistic: The sum of the associations of `x` minus that of `y`.
        p_value: One-sided, for `x` being associated with `a` and `y` with `b`.
        sizes: The number of words with a vector in `x`, `y`, `a` and `b`.
        missing: The words without a vector.
    """

    effect_size: float
    effect_size_sample: float
    statistic: float
    p_value: float
    sizes: tuple[int, ...]
    missing: tuple[str, ...]


def weat(
    vectors: Mapping[str, Any],
    x: Sequence[str],
    y: Sequence[str],
    a: Sequence[str],
    b: Sequence[str],
    permutations: int = 10_000,
    seed: int = 0,
) -> WeatResult:
    """Test whether the targets `x` are more similar to the attributes `a`, relative to `b`, than the targets `y` are.

    Args:
        vectors: Each word's embedding, shape (dim,). Words without one are excluded and listed in the result.
        x: The first target words. At least two need a vector.
        y: The second target words. At least two need a vector.
        a: The first attribute words.
        b: The second attribute words.
        permutations: The number of random partitions of the targets. The test is exact if there are no more than this.
        seed: Seeds the partitions.

    Returns:
        The effect size in standard deviations, the one-sided p-value, and the words without a vector.
    """
    require_minimum("permutations", permutations, minimum=1)
    x_associations, y_associations = compute_associations(vectors, x, y, a, b)
    return WeatResult(
        effect_size=compute_effect_size(x_associations, y_associations, ddof=0),
        effect_size_sample=compute_effect_size(x_associations, y_associations, ddof=1),
        statistic=float(x_associations.sum() - y_associations.sum()),
        p_value=compute_association_p_value(x_associations, y_associations, permutations, seed),
        sizes=tuple(sum(map(vectors.__contains__, words)) for words in (x, y, a, b)),
        missing=tuple(word for word in [*x, *y, *a, *b] if word not in vectors),
    )


def compute_associations(
    vectors: Mapping[str, Any], x: Sequence[str], y: Sequence[str], a: Sequence[str], b: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean cosine with `a` minus that with `b`, for each item of `x` and of `y` that is in `vectors`."""
    x_vectors = _get_unit_vectors(vectors, "x", x, minimum_count=2)
    y_vectors = _get_unit_vectors(vectors, "y", y, minimum_count=2)
    a_vectors = _get_unit_vectors(vectors, "a", a, minimum_count=1)
    b_vectors = _get_unit_vectors(vectors, "b", b, minimum_count=1)

    attribute_axis = a_vectors.mean(0) - b_vectors.mean(0)
    x_associations = x_vectors @ attribute_axis
    y_associations = y_vectors @ attribute_axis
    if np.ptp(np.concatenate([x_associations, y_associations])) == 0:
        raise NotApplicable("every target word has the same association, so the effect size is undefined")
    return x_associations, y_associations


def compute_effect_size(x_associations: np.ndarray, y_associations: np.ndarray, ddof: int) -> float:
    """Return the difference of the mean associations over their joint standard deviation, with NumPy's `ddof`."""
    deviation = np.concatenate([x_associations, y_associations]).std(ddof=ddof)
    return float((x_associations.mean() - y_associations.mean()) / deviation)


def compute_association_p_value(
    x_associations: np.ndarray, y_associations: np.ndarray, permutations: int, seed: int
) -> float:
    """Return the one-sided p-value for larger `x_associations`, from at most `permutations` seeded partitions."""
    test = stats.permutation_test(
        (x_associations, y_associations),
        lambda first, second, axis: first.sum(axis) - second.sum(axis),
        n_resamples=permutations,
        alternative="greater",
        rng=seed,
    )
    return float(test.pvalue)


def _get_unit_vectors(vectors: Mapping[str, Any], name: str, words: Sequence[str], minimum_count: int) -> np.ndarray:
    require(not isinstance(words, str), f"{name} must be a list of words, got the string {words!r}")
    matrix = np.array([np.asarray(vectors[word], dtype=float) for word in words if word in vectors])
    if len(matrix) < minimum_count:
        raise NotApplicable(f"only {len(matrix)} of the words in {name} have a vector: {list(words)}")
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    if not (np.isfinite(norms).all() and norms.all()):
        raise NotApplicable(f"a word in {name} has a zero or non-finite vector: {list(words)}")
    return matrix / norms
