"""Logging a result's tables, curves, figures and subspace to W&B."""

from __future__ import annotations

__lazy_modules__ = ["advlens.plotting", "wandb"]

import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import wandb
from lightning.pytorch.loggers import WandbLogger

from advlens.linalg import SUBSPACE_FILE
from advlens.plotting import save_figure
from advlens.results.result import Chart, Result
from callbacks.wandb_logger import STEP_KEY


def log_result(logger: WandbLogger, result: Result, prefix: str, step: int) -> None:
    """Log everything in `result` but its scalars, which Lightning sends to every logger.

    Args:
        logger: Supplies the W&B run.
        result: Must hold only what may leave the machine: see `Result.remove_dataset_text`.
        prefix: Goes before every key, such as "test/".
        step: The optimiser step.
    """
    media: dict[str, Any] = {}
    for name, table in result.tables.items():
        media[f"{prefix}tables/{name}"] = _create_table(table)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, figure in result.figures.items():
            if isinstance(figure, Chart):
                media |= _create_plots(f"{prefix}curves/{name}", figure, result.tables[figure.table])
            else:
                save_figure(figure, Path(temporary_directory), name, ["png"])
                media[f"{prefix}figures/{name}"] = wandb.Image(str(Path(temporary_directory) / f"{name}.png"))
        if media:
            logger.experiment.log({**media, STEP_KEY: step})
        if result.subspace is not None:
            subspace_path = Path(temporary_directory) / SUBSPACE_FILE
            result.subspace.save(subspace_path)
            artifact = wandb.Artifact(f"subspace-{logger.experiment.id}", type="subspace", metadata={"step": step})
            artifact.add_file(str(subspace_path))
            logger.experiment.log_artifact(artifact)


def _create_table(table: pd.DataFrame) -> wandb.Table:
    # W&B truncates a table's run file and its artifact to these limits, which are class attributes.
    wandb.Table.MAX_ROWS = max(wandb.Table.MAX_ROWS, len(table))
    wandb.Table.MAX_ARTIFACT_ROWS = max(wandb.Table.MAX_ARTIFACT_ROWS, len(table))
    rows = list(map(list, table.itertuples(index=False)))  # with `dataframe=`, W&B builds a Series for every cell
    return wandb.Table(columns=list(table.columns), data=rows, allow_mixed_types=True)


def _create_plots(key: str, chart: Chart, table: pd.DataFrame) -> dict[str, Any]:
    """Create one plot per curve. W&B overlays the plots that have the same key, with a colour for each run."""
    create_plot: Any = wandb.plot.line if pd.api.types.is_numeric_dtype(table[chart.x]) else wandb.plot.bar
    group_columns = list(filter(None, [chart.panel, chart.series]))
    curves = table.groupby(group_columns, sort=False) if group_columns else [((), table)]
    plots = {}
    for labels, curve in curves:
        curve_key = "_".join(map(str, [key, *labels])).replace(" ", "_")
        plots[curve_key] = create_plot(_create_table(curve[[chart.x, chart.y]]), chart.x, chart.y, title=curve_key)
    return plots
