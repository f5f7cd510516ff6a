"""The titled blocks of the report page, and the formatting of their tables."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
from markupsafe import Markup

from advlens.results.labels import format_name, format_value
from advlens.results.plots import Plot, build_plot
from advlens.results.result import Chart, Question, get_text_columns

if TYPE_CHECKING:
    from advlens.reports.comparison import ClaimRow

MAX_TABLE_ROWS = 40
ABSENT = "–"
_MAX_CELL_LENGTH = 400  # characters


@dataclass(frozen=True, eq=False)
class Overlay:
    """A chart of one or several runs.

    Args:
        name: The stem of its files.
        chart: Its `table` is not used.
        tables: One table per colour, by its name in the legend.
        labels: As in `Result`.
    """

    name: str
    chart: Chart
    tables: Mapping[str, pd.DataFrame]
    labels: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def plot(self) -> Plot:
        return build_plot(self.chart, self.tables, self.labels)


@dataclass(frozen=True, eq=False)
class Block:
    """One titled part of the page. Each image and each table follows its caption.

    Args:
        title: The heading.
        description: The paragraph under it.
        notes: Further paragraphs.
        images: PNG files in base64.
        expanded_tables: Always visible.
        collapsed_tables: Visible on demand.
        previews: The first rows of stored tables, as they are in their files.
        warnings: Shown before the notes.
        charts: Also written as files.
        claims: The findings of each group of runs.
        exports: Tables that a comparison writes as CSV files, by their stem.
        question: The chapter of the block. Without one, it comes last.
        section_id: The id of the probe's section that it shows, if any.
    """

    title: str
    description: str = ""
    notes: list[str] = field(default_factory=list)
    images: list[tuple[str, str]] = field(default_factory=list)
    expanded_tables: list[tuple[str, pd.DataFrame]] = field(default_factory=list)
    collapsed_tables: list[tuple[str, pd.DataFrame]] = field(default_factory=list)
    previews: list[tuple[str, pd.DataFrame]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    charts: list[Overlay] = field(default_factory=list)
    claims: list[ClaimRow] = field(default_factory=list)
    exports: dict[str, pd.DataFrame] = field(default_factory=dict)
    question: Question | None = None
    section_id: str = ""


def format_cell(value: Any) -> str:
    """Format a table cell: a float to three significant digits, and anything else to at most 400 characters."""
    if isinstance(value, Markup):
        return value
    if isinstance(value, float):
        if math.isnan(value):
            return ABSENT
        if math.isinf(value):
            return "∞" if value > 0 else "-∞"
        if value.is_integer() or abs(value) >= 100:
            return f"{value:.0f}"
        return f"{value:#.3g}"
    text = str(value)
    if text.isspace():
        text = repr(text)
    if len(text) > _MAX_CELL_LENGTH:
        return text[:_MAX_CELL_LENGTH] + "…"
    return text


def format_interval(value: float, low: float, high: float, *, percent: bool = False, label: str = "") -> str:
    """Format an estimate as "0.800 (0.700 to 0.900)", with `label` before the bounds. NaN bounds are omitted."""
    if math.isnan(value):
        return ABSENT
    format_number = "{:.1%}".format if percent else format_cell
    if math.isnan(low):
        return format_number(value)
    return f"{format_number(value)} ({label}{format_number(low)} to {format_number(high)})"


def label_table(table: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """Return `table` with readable headers, and with each interval in the column of its estimate."""
    table = table.copy()
    for column in get_text_columns(table) if labels else ():
        cells = [format_value(cell, column, labels) if cell in labels else cell for cell in table[column]]
        table[column] = pd.Series(cells, table.index, dtype=object)  # a string dtype would turn `Markup` into text
    for column in list(table.columns):
        columns = [column, f"{column}_low", f"{column}_high"]
        if set(columns) <= set(table.select_dtypes("number").columns):
            estimates = table[columns].to_numpy(float).tolist()
            table = table.drop(columns=columns[1:])
            table[column] = [format_interval(*estimate) for estimate in estimates]
    return table.rename(columns=lambda column: format_name(column, labels))
