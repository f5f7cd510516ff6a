"""The traced attacks on one prompt as a `Result`."""

from collections.abc import Mapping

import pandas as pd

from advlens.decoders.flips import Experiment, FlipResult, Mode, get_scope
from advlens.decoders.prompts import PromptBatch
from advlens.decoders.trajectories import (
    build_movement_table,
    build_perturbed_rows_table,
    build_trajectory_table,
    draw_movement_heatmap,
)
from advlens.decoders.victims import TableVictim
from advlens.models.causal import LanguageModel
from advlens.results.result import Chart, Result

_KEY_COLUMNS = ["mode", "experiment"]


def build_trajectory_result(
    model: LanguageModel, prompt: PromptBatch, traces: Mapping[tuple[Mode, Experiment], FlipResult]
) -> Result:
    """Describe each step of the attacks in `traces`, which were run on the single `prompt` with `trace=True`."""
    trajectory_tables = {}
    movement_tables = {}
    heatmap_rows = {}
    perturbed_rows_tables = {}
    for (mode, experiment), result in traces.items():
        if result.skipped[0]:
            continue
        trajectory_tables[mode, experiment] = build_trajectory_table(prompt, result)
        movement_tables[mode, experiment] = build_movement_table(result)
        heatmap_rows[f"{experiment}, {mode}"] = movement_tables[mode, experiment]
        if isinstance(result.victim, TableVictim) and get_scope(experiment) == "all":
            perturbed_rows_tables[mode, experiment] = build_perturbed_rows_table(result)
    if not trajectory_tables:
        return Result(notes=["Not measured: every experiment is skipped for the first prompt."])

    trajectory = _concatenate_tables(trajectory_tables)
    curves = trajectory.melt([*_KEY_COLUMNS, "step"], ["p_answer", "p_target", "cosine"], var_name="line")
    curves["panel"] = curves["experiment"] + ", " + curves["mode"]
    tables = {"trajectory": trajectory, "movement": _concatenate_tables(movement_tables), "trajectory_curves": curves}
    notes = []
    if perturbed_rows_tables:
        tables["table_rows"] = _concatenate_tables(perturbed_rows_tables).drop(columns="mode")
        if model.has_tied_embeddings:
            notes.append("The embedding matrix is also the output layer, so tokens absent from the prompt move too.")
        else:
            notes.append("The output layer has separate weights, so no token that is absent from the prompt can move.")

    chart = Chart(
        table="trajectory_curves", x="step", y="value", series="line", panel="panel", y_label="probability or cosine"
    )
    return Result(
        tables=tables,
        figures={"trajectory": chart, "movement": draw_movement_heatmap(heatmap_rows)},
        notes=notes,
        shown=["table_rows"],
        private=["movement", "trajectory", "table_rows"],
        label_columns={"trajectory_curves": [*_KEY_COLUMNS, "line", "panel"]},
    )


def _concatenate_tables(tables: Mapping[tuple[Mode, Experiment], pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=_KEY_COLUMNS).reset_index(_KEY_COLUMNS)
