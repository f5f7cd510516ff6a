"""Intervals over seeds that stay inside the range of the measured quantity."""

import math
import re
from collections.abc import Sequence

from advlens.runs.reader import Run
from advlens.statistics import Estimate, estimate_mean

Bounds = tuple[float, float]

FRACTION_BOUNDS = (0.0, 1.0)
SEED_RANGE_CAPTION = "For a group of seeds, intervals span the lowest to the highest seed."

# From a regular expression for the names of built-in scalars to their bounds.
_SCALAR_BOUNDS = {
    r"accuracy|f1|auc|top_class_share|collapsed|robust_accuracy|robust_tokens_changed": FRACTION_BOUNDS,
    r"subspace/(attack_success|split_half_overlap|tokens_changed|top_energy)": FRACTION_BOUNDS,
    r"(agreement|erasure|pair_energy|synonyms)/.+|projection/(keep|remove)_.+": FRACTION_BOUNDS,
    r"swaps/.+_(consistency|flips|positive)|weat/.+_p": FRACTION_BOUNDS,
    r"attack/(clean_accuracy|accuracy|success_rate|words_changed)": FRACTION_BOUNDS,
    r"attack/similarity|swaps/.+_shift|projection/area_.+": (-1.0, 1.0),
    r"attack/queries": (0.0, math.inf),
}
_DIRECTION_COUNT_SCALARS = re.compile(r"projection/k_for_power_.+|subspace/effective_rank")
_FRACTION_COLUMNS = {"accuracy", "energy", "flatness", "overlap"}


def get_scalar_bounds(name: str, run: Run) -> Bounds | None:
    """Return the minimum and maximum that the scalar `name` of `run` can take, or None if they are unknown."""
    for pattern, bounds in _SCALAR_BOUNDS.items():
        if re.fullmatch(pattern, name):
            return bounds
    if _DIRECTION_COUNT_SCALARS.fullmatch(name) and run.subspace is not None:
        return 1.0, float(run.subspace.dim)
    return None


def get_column_bounds(name: str) -> Bounds | None:
    """Return the minimum and maximum that a chart's column `name` can take, or None if they are unknown."""
    if name in _FRACTION_COLUMNS:
        return FRACTION_BOUNDS
    return None


def contains_all(bounds: Bounds, values: Sequence[float]) -> bool:
    """Return whether no number in `values` is outside `bounds`. A user's "accuracy" may be a percentage."""
    return not any(value < bounds[0] or value > bounds[1] for value in values)


def estimate_over_seeds(values: Sequence[float], bounds: Bounds | None) -> Estimate:
    """Estimate the mean of `values`, one per seed.

    Args:
        values: At least one.
        bounds: The range of the quantity, to which Student's interval is clipped. With None, the interval is the
            minimum and the maximum of `values`, since Student's might include values that the quantity cannot take.
    """
    if bounds is None:
        return Estimate(math.fsum(values) / len(values), min(values), max(values), len(values))
    return estimate_mean(values, bounds)
