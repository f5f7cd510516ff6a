"""The overlap between the runs' adversarial subspaces, judged against the overlap between seeds."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from advlens.reports.blocks import Block, Overlay
from advlens.reports.comparison import Group
from advlens.reports.seed_control import judge_against_seeds, pair_runs
from advlens.results.result import Chart
from advlens.runs.reader import Run

_TITLE = "Angles between subspaces"


@dataclass(frozen=True, eq=False)
class _RunPairs:
    """The principal `cosines`, shape (pairs, k), of the pairs of runs that `label` names."""

    label: str
    cosines: np.ndarray

    @property
    def overlaps(self) -> list[float]:
        return np.square(self.cosines).mean(1).tolist()

    def build_angle_table(self) -> pd.DataFrame:
        degrees = np.rad2deg(np.arccos(self.cosines)).mean(0)
        return pd.DataFrame({"angle": range(1, len(degrees) + 1), "degrees": degrees})


def build_angles_block(groups: Sequence[Group]) -> Block | None:
    """Compare each group's subspaces with the first group's. The result is None with fewer than two subspaces."""
    spaces = {}
    for group in groups:
        for run in group.runs:
            if run.subspace is not None:
                spaces[run] = (run.subspace.layer, run.subspace.dim)
    if len(spaces) < 2:
        return None
    first_subspace = next(iter(spaces)).subspace
    assert first_subspace is not None
    k = first_subspace.default_top

    comparable_groups = []
    for group in groups:
        if runs := [run for run in group.runs if spaces.get(run) == (first_subspace.layer, first_subspace.dim)]:
            comparable_groups.append(Group(group.name, runs))
    baseline, *other_groups = comparable_groups
    if not other_groups and len(baseline.runs) == 1:
        note = "The embeddings differ in dimension, so they have no angles."
        if any(layer != first_subspace.layer for layer, _ in spaces.values()):
            note = "The subspaces are of different layers, so they have no angles."
        return Block(_TITLE, notes=[note], question="reliance")

    seed_pairs = {}
    for group in comparable_groups:
        if len(group.runs) > 1:
            seed_pairs[group] = _measure_pairs(
                f"between the seeds of {group.name}", itertools.combinations(group.runs, 2), k
            )
    cross_pairs = []
    notes = []
    if other_layer_runs := [run.name for run, (layer, _) in spaces.items() if layer != first_subspace.layer]:
        notes.append(f"Left out, because they are not of layer {first_subspace.layer}: {', '.join(other_layer_runs)}.")
    for group in other_groups:
        pairs = _measure_pairs(f"{group.name} against {baseline.name}", pair_runs(group, baseline), k)
        cross_pairs.append(pairs)
        seed_overlaps = []
        for member in seed_pairs.keys() & {group, baseline}:
            seed_overlaps.extend(seed_pairs[member].overlaps)
        judgement = judge_against_seeds(pairs.overlaps, seed_overlaps, "the overlap", "subspaces")
        notes.append(f"{pairs.label}: {judgement}")

    records = [_summarize_overlaps(pairs.label, pairs.overlaps) for pairs in [*cross_pairs, *seed_pairs.values()]]
    for group in comparable_groups:
        if overlaps := group.get_scalar_values("subspace/split_half_overlap"):
            records.append(_summarize_overlaps(f"two halves of the texts, within a run of {group.name}", overlaps))
    records.append({"": "unrelated subspaces", "overlap": k / first_subspace.dim})

    plotted_pairs = [*cross_pairs, *itertools.islice(seed_pairs.values(), 1)]
    angle_tables = {pairs.label: pairs.build_angle_table() for pairs in plotted_pairs}
    chart = Chart(table="", x="angle", y="degrees", x_label="principal angle")
    overlaps_table = pd.DataFrame(records)
    return Block(
        _TITLE,
        f"The principal angles between the top {k} adversarial directions. Overlap is their mean squared cosine. "
        "They are meaningful only for models that were fine-tuned from the same pretrained model. "
        "The reference for two runs is the overlap between seeds: two halves of the texts share one model.",
        notes=notes,
        charts=[Overlay("angles", chart, angle_tables)],
        expanded_tables=[("", overlaps_table)],
        exports={"overlaps": overlaps_table.rename(columns={"": "subspaces"})},
        question="reliance",
    )


def _measure_pairs(label: str, pairs: Iterable[tuple[Run, Run]], k: int) -> _RunPairs:
    cosines = []
    for first, second in pairs:
        assert first.subspace is not None and second.subspace is not None
        cosines.append(first.subspace.compute_principal_cosines(second.subspace, k).numpy())
    return _RunPairs(label, np.stack(cosines))


def _summarize_overlaps(label: str, overlaps: Sequence[float]) -> dict[str, Any]:
    record = {"": label, "overlap": fmean(overlaps)}
    if len(overlaps) > 1:
        record |= {"lowest": min(overlaps), "highest": max(overlaps), "pairs": len(overlaps)}
    return record
