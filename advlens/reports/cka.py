"""The similarity of the runs' hidden states at each layer, beside the similarity between seeds."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from advlens.layers.cka import KERNELS_ARRAY, MIN_TEXT_COUNT, ROWS_ARRAY, center_kernels, match_layers
from advlens.reports.blocks import Block, Overlay
from advlens.reports.comparison import Group
from advlens.reports.seed_control import judge_against_seeds, pair_runs
from advlens.results.result import Chart
from advlens.runs.reader import Run

_TITLE = "Similarity of hidden states"
_CHART = Chart(table="", x="layer", y="cka", x_label="layer (0 is the word embeddings)", y_label="linear CKA")


@dataclass(frozen=True, eq=False)
class _Similarity:
    """The CKA, shape (pairs, layers), between the layers of one group and the `matched_layers` of another."""

    label: str
    values: np.ndarray
    matched_layers: np.ndarray

    def build_table(self) -> pd.DataFrame:
        table = pd.DataFrame({"layer": range(len(self.matched_layers)), "matched_layer": self.matched_layers})
        table["cka"] = self.values.mean(0)
        if len(self.values) > 1:
            table = table.assign(cka_low=self.values.min(0), cka_high=self.values.max(0))
        return table


def build_cka_block(groups: Sequence[Group]) -> Block | None:
    """Compare each group's hidden states with the first group's. The result is None unless two runs store some."""
    rows = {}
    measured_groups = []
    for group in groups:
        for run in group.runs:
            if (run_rows := run.read_array(ROWS_ARRAY)) is not None:
                rows[run] = run_rows
        if runs := [run for run in group.runs if run in rows]:
            measured_groups.append(Group(group.name, runs))
    if len(rows) < 2:
        return None

    baseline = measured_groups[0]
    comparable_groups = []
    notes = []
    for group in measured_groups:
        if group.first.split_fingerprint == baseline.first.split_fingerprint:
            comparable_groups.append(group)
        else:
            notes.append(f"{group.name} scored other texts than {baseline.name}, so they have no CKA.")
    comparable_runs = list(itertools.chain.from_iterable(group.runs for group in comparable_groups))
    common_rows = reduce(np.intersect1d, [rows[run] for run in comparable_runs])
    if len(comparable_runs) < 2 or len(common_rows) < MIN_TEXT_COUNT:
        return Block(_TITLE, notes=notes or [f"The runs share fewer than the {MIN_TEXT_COUNT} texts that CKA needs."])

    kernels = {}
    for run in comparable_runs:
        stored_kernels = run.read_array(KERNELS_ARRAY)
        assert stored_kernels is not None
        kernels[run] = center_kernels(stored_kernels, pd.Index(rows[run]).get_indexer(common_rows))
    between_seeds = {}
    for group in comparable_groups:
        if len(group.runs) > 1:
            pairs = itertools.combinations(group.runs, 2)
            between_seeds[group] = _measure_pairs(f"between the seeds of {group.name}", pairs, kernels)
    between_groups = []
    for group in comparable_groups[1:]:
        similarity = _measure_pairs(f"{group.name} against {baseline.name}", pair_runs(baseline, group), kernels)
        between_groups.append(similarity)
        controls = [between_seeds[member] for member in (baseline, group) if member in between_seeds]
        notes.append(_judge_similarity(similarity, controls))

    tables = {similarity.label: similarity.build_table() for similarity in [*between_groups, *between_seeds.values()]}
    combined = pd.concat(tables, names=["runs", None]).reset_index("runs")
    return Block(
        _TITLE,
        f"Linear CKA between the mean hidden states of the same {len(common_rows):,} texts, with the unbiased "
        "estimator: 1 if two layers differ only by a rotation and a scale, and about 0 if they are unrelated. A range "
        "spans the pairs of runs. Models of different depth are matched by relative depth.",
        notes=notes,
        charts=[Overlay("cka", _CHART, tables)],
        collapsed_tables=[("CKA by layer", combined)],
        exports={"cka_table": combined},
        question="robustness",
    )


def _measure_pairs(label: str, pairs: Iterable[tuple[Run, Run]], kernels: dict[Run, np.ndarray]) -> _Similarity:
    values = []
    for first, second in pairs:
        matched_layers = match_layers(len(kernels[first]) - 1, len(kernels[second]) - 1)
        values.append((kernels[first] * kernels[second][matched_layers]).sum(1))
    return _Similarity(label, np.stack(values), matched_layers)


def _judge_similarity(similarity: _Similarity, controls: list[_Similarity]) -> str:
    """Compare the last layer's CKA with that between seeds, by their ranges."""
    values = similarity.values[:, -1]
    if np.isnan(values).any():
        return f"{similarity.label}: a model's last layer gives every text the same vector, so it has no CKA."
    seed_values = []
    for control in controls:
        seed_values += control.values[:, -1].tolist()
    judgement = judge_against_seeds(values.tolist(), seed_values, "the last layer's CKA", "hidden states")
    return f"{similarity.label}: {judgement}"
