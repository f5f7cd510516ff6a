"""The statistical tests of the swap probe."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from advlens.bias.counterfactuals import MIN_CHANGED_TEXT_COUNT
from advlens.bias.swap_effects import SwapEffect
from advlens.results.findings import Evidence, Finding, Hypothesis, Quantity, decide_findings
from advlens.statistics import compute_t_test_p_value, estimate_mean


def decide_swap_findings(
    effects_by_concept: Mapping[str, Sequence[SwapEffect]],
    skip_reasons: Mapping[str, str],
    positive_index: int,
    positive_name: str,
) -> list[Finding]:
    """Test, for each concept, whether swaps move the probabilities, and whether they favour one group.

    Args:
        effects_by_concept: For each measured concept, one effect per group. At least one changes a text.
        skip_reasons: For each other concept, why it was not measured.
        positive_index: The class whose probability is compared between groups.
        positive_name: That class's name.
    """
    hypotheses = []
    for concept in [*effects_by_concept, *skip_reasons]:
        if concept in skip_reasons:
            movement = lean = Evidence(reason=f"not measured: {skip_reasons[concept]}")
        else:
            movement, lean = _test_concept(effects_by_concept[concept], positive_index)
        enough_data = (movement.sample_count or 0) >= MIN_CHANGED_TEXT_COUNT
        movement_claim = f"Swapping {concept} words moves the predictions more than a placebo edit"
        lean_claim = f"The class {positive_name!r} leans towards one {concept} group, by more than the placebo moves it"
        hypotheses += [
            Hypothesis(
                id=f"swaps/{concept}/movement", claim=movement_claim, evidence=movement, enough_data=enough_data
            ),
            Hypothesis(id=f"swaps/{concept}/lean", claim=lean_claim, evidence=lean, enough_data=enough_data),
        ]
    return decide_findings(hypotheses)


def _test_concept(effects: Sequence[SwapEffect], positive_index: int) -> tuple[Evidence, Evidence]:
    # A text is one observation, whatever the number of groups towards which it changes.
    change_counts = np.sum([effect.changed for effect in effects], axis=0)
    changed = change_counts > 0
    swap_distances = np.sum([effect.swap.distance for effect in effects], axis=0)[changed] / change_counts[changed]
    placebo_distances = np.sum([effect.placebo.distance for effect in effects], axis=0)[changed]
    placebo_distances /= change_counts[changed]
    movement = Evidence(
        estimates=[
            Quantity("mean change in probability", float(swap_distances.mean())),
            Quantity("under the placebo", float(placebo_distances.mean())),
        ],
        test="paired t-test",
        p_value=compute_t_test_p_value(swap_distances - placebo_distances, "greater"),
        sample_count=len(swap_distances),
        sample_unit="changed texts",
    )
    probabilities = {effect.group: effect.swap.after[changed, positive_index] for effect in effects}
    return movement, _test_lean(probabilities, placebo_distances)


def _test_lean(probabilities: dict[str, np.ndarray], placebo_distances: np.ndarray) -> Evidence:
    """Every model leans a little, so a difference between two groups must exceed the placebo's effect."""
    p_values = {}
    for first, second in combinations(probabilities, 2):
        differences = probabilities[first] - probabilities[second]
        excess = differences * np.sign(differences.sum()) - placebo_distances
        p_values[first, second] = compute_t_test_p_value(excess, "greater")
    first, second = min(p_values, key=p_values.__getitem__)
    difference = estimate_mean(probabilities[first] - probabilities[second], bounds=(-1, 1))
    return Evidence(
        estimates=[
            Quantity.from_estimate(f"probability for {first} minus {second} versions", difference, "difference")
        ],
        test="paired t-test",
        # Bonferroni's correction for the choice of the two groups and of the sign.
        p_value=min(1.0, p_values[first, second] * 2 * len(p_values)),
        sample_count=len(placebo_distances),
        sample_unit="changed texts",
    )
