"""The figures and tables of a report, as files for a paper."""

__lazy_modules__ = ["advlens.plotting"]  # it imports Matplotlib

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from advlens.plotting import RUN_FORMATS, draw_plot, save_figure
from advlens.reports.blocks import Block, Overlay
from advlens.reports.comparison import Group
from advlens.reports.findings import format_evidence
from advlens.runs.tables import write_table


def name_overlays(overlays: Iterable[Overlay], reserved_names: Collection[str]) -> dict[str, Overlay]:
    """Return `overlays` by distinct file stems, none of which is among `reserved_names`."""
    named_overlays: dict[str, Overlay] = {}
    for overlay in overlays:
        name = re.sub(r"[^\w.-]", "_", overlay.name)
        while name in named_overlays or name in reserved_names:
            name += "_"
        named_overlays[name] = overlay
    return named_overlays


def write_figures(overlays: dict[str, Overlay], directory: Path, is_run_directory: bool) -> None:
    """Write each of `overlays` as a PNG and an SVG file for a run, and as a PDF for a comparison."""
    for name, overlay in overlays.items():
        save_figure(draw_plot(overlay.plot), directory, name, RUN_FORMATS if is_run_directory else ["pdf"])


def write_comparison_tables(
    groups: Sequence[Group], blocks: Sequence[Block], overlays: dict[str, Overlay], directory: Path
) -> None:
    """Write the points of each figure, the blocks' own tables, and every run's scalars and findings."""
    tables = {}
    for name, overlay in overlays.items():
        tables[name] = pd.concat(overlay.tables, names=["compared"]).reset_index("compared", allow_duplicates=True)
    for block in blocks:
        tables |= block.exports
    tables |= {"scalars": _collect_scalars(groups), "findings": _collect_findings(groups)}
    for name, table in tables.items():
        write_table(directory / f"{name}.csv", table)


def _collect_scalars(groups: Sequence[Group]) -> pd.DataFrame:
    records = []
    for group in groups:
        for run in group.runs:
            records.append({"group": group.name, "run": run.name, "seed": run.info.get("seed"), **run.scalars})
    return pd.DataFrame(records)


def _collect_findings(groups: Sequence[Group]) -> pd.DataFrame:
    records: list[list[Any]] = []
    for group in groups:
        for finding in group.collect_findings().values():
            evidence = format_evidence(finding.evidence)
            records.append([group.name, finding.id, finding.claim, finding.verdict, finding.adjusted_p_value, evidence])
    return pd.DataFrame(records, columns=["group", "id", "claim", "verdict", "adjusted_p_value", "evidence"])
