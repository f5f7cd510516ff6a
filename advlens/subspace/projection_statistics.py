"""Statistics of the curves of accuracy against the number of projected directions, k."""

__lazy_modules__ = ["scipy.optimize"]

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import isotonic_regression

from advlens.statistics import ALPHA, Estimate

_RESAMPLE_COUNT = 1000
_ROUNDING_TOLERANCE = 1e-9


def estimate_minimum_k(
    ks: Sequence[int], correct: np.ndarray, chance: float, target_fraction: float, seed: int = 0
) -> Estimate:
    """Estimate the fewest kept directions that recover `target_fraction` of the accuracy above chance.

    The estimate is the crossing of the curve's least-squares monotone fit, which is linear between the evaluated k.
    Its interval is the percentile bootstrap over texts. Each resample applies to all k at once.

    Args:
        ks: The evaluated numbers of directions, ascending. The last is the embedding dimension.
        correct: Whether each text is classified correctly at each k, shape (len(ks), texts).
        chance: The accuracy of the best constant prediction.
        target_fraction: In (0, 1].
        seed: Seeds the resamples.
    """
    outcomes = correct.astype(float)
    text_count = outcomes.shape[1]
    generator = np.random.default_rng(seed)
    resampled_ks = []
    for _ in range(_RESAMPLE_COUNT):
        multiplicities = np.bincount(generator.integers(text_count, size=text_count), minlength=text_count)
        resampled_ks.append(_find_crossing(ks, outcomes @ multiplicities / text_count, chance, target_fraction))
    k = _find_crossing(ks, outcomes.mean(1), chance, target_fraction)
    low, high = np.quantile(resampled_ks, [ALPHA / 2, 1 - ALPHA / 2], method="inverted_cdf").tolist()
    return Estimate(k, min(low, k), max(high, k), text_count)


def _find_crossing(ks: Sequence[int], accuracies: np.ndarray, chance: float, target_fraction: float) -> int:
    if accuracies[-1] <= chance:
        return ks[-1]
    # Zero directions recover nothing. The fit's last value is at least 1, so it reaches any target.
    knots = [0, *ks]
    fitted = np.append(0, isotonic_regression((accuracies - chance) / (accuracies[-1] - chance)).x)
    index = 1 + int(np.argmax(fitted[1:] >= target_fraction - _ROUNDING_TOLERANCE))
    crossing = np.interp(target_fraction, fitted[index - 1 : index + 1], knots[index - 1 : index + 1])
    return max(1, math.ceil(crossing - _ROUNDING_TOLERANCE))


def compute_text_areas(ks: Sequence[int], upper_correct: np.ndarray, lower_correct: np.ndarray, dim: int) -> np.ndarray:
    """Compute each text's area between two curves over log k, divided by the length of the range.

    The mean over texts is the mean difference in accuracy from `ks[0]` to `dim`, by the trapezoidal rule. At `dim` all
    bases span the same space, so the difference is 0.

    Args:
        ks: The evaluated numbers of directions, ascending and below `dim`. At least one.
        upper_correct: Whether each text is classified correctly at each k, shape (len(ks), texts).
        lower_correct: The same for the curve that is subtracted.
        dim: The embedding dimension.

    Returns:
        Values from -1 to 1, shape (texts,).
    """
    differences = np.pad(upper_correct.astype(float) - lower_correct, [(0, 1), (0, 0)])
    log_ks = np.log([*ks, dim])
    return np.asarray(np.trapezoid(differences, log_ks, axis=0) / (log_ks[-1] - log_ks[0]))
