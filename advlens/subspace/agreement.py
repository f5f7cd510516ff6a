"""The overlap between the subspaces of different attacks on one model."""

from collections.abc import Mapping
from itertools import combinations

import pandas as pd

from advlens.linalg import Subspace
from advlens.results.result import Chart, Result


def build_agreement_result(subspaces: Mapping[str, Subspace], halves: tuple[Subspace, Subspace], k: int) -> Result:
    """Compute the overlap of the top directions for every pair of subspaces, and for two controls.

    Args:
        subspaces: The subspace of each attack, by name.
        halves: One attack's subspaces on two halves of the texts. Their overlap shows the sampling noise.
        k: The number of top directions.
    """
    scalars = {}
    overlaps = {}
    for first, second in combinations(subspaces, 2):
        overlap = subspaces[first].compute_overlap(subspaces[second], k)
        scalars[f"agreement/{first}_{second}"] = overlap
        overlaps[f"{first} and {second}"] = overlap
    overlaps["two halves of the texts"] = halves[0].compute_overlap(halves[1], k)
    overlaps["unrelated subspaces"] = k / halves[0].dim
    chart = Chart(table="agreement", x="between", y="overlap", y_label=f"overlap of the top {k} directions")
    return Result(
        scalars=scalars,
        tables={"agreement": pd.DataFrame({"between": list(overlaps), "k": k, "overlap": list(overlaps.values())})},
        figures={"agreement": chart},
        label_columns={"agreement": ["between"]},
    )
