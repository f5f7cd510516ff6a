"""A `Chart` resolved into panels, lines and labels. Matplotlib and the report's page both draw this form."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from advlens.results.labels import format_name, format_value
from advlens.results.result import Chart

# Okabe and Ito's colours, and then some of Tol's. Each is visible on a light and on a dark background.
COLOURS = (
    *("#0b7fc4", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#999933", "#aa4499", "#44aa99", "#cc6677", "#8877dd", "#a6761d"),
)
NEUTRAL_COLOUR = "#858b93"
NULL_LABEL = "chance (95%)"
POINT_LABEL_COLUMN = "point_label"
STYLE_COUNT = 5
MAX_MARKED_POINTS = 30

_MAX_LABEL_LENGTH = 80  # characters
_FRACTION_COLUMNS = {"accuracy", "flipped", "follows_features", "robust_accuracy", "stays", "words_changed"}

Interval = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Axis:
    """The `label` and the scale of one variable."""

    label: str
    is_logarithmic: bool = False
    is_percent: bool = False
    is_integer: bool = False


@dataclass(frozen=True)
class LegendEntry:
    """The `label` of a `colour`, or of the marker and line style `style_index`. None marks the range of chance."""

    label: str
    colour: str
    style_index: int | None = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Line:
    """The points of one run and series. Each array has the shape (points,).

    Args:
        names: The run and the series, where there are several.
        colour: Marks the run if there are several, and otherwise the series.
        style_index: Selects the marker and the line style.
        x: The independent variable. In a panel with categories, a category's index plus an offset below 0.5.
        y: The values.
        x_interval: The bounds of `x`.
        y_interval: The bounds of `y`.
        null_range: The bounds of `y` under the null hypothesis.
        point_labels: A text beside each point. Labelled points have error bars instead of a band.
    """

    names: list[str]
    colour: str
    style_index: int
    x: np.ndarray
    y: np.ndarray
    x_interval: Interval | None
    y_interval: Interval | None
    null_range: Interval | None
    point_labels: list[str] | None


@dataclass(frozen=True)
class Panel:
    """One pair of axes. With `categories`, each is a row and the values run horizontally."""

    title: str
    categories: list[str] | None
    lines: list[Line]


@dataclass(frozen=True, kw_only=True)
class Plot:
    """Everything that a figure shows."""

    x_axis: Axis
    y_axis: Axis
    share_y: bool
    panels: list[Panel]
    legend: list[LegendEntry]


def build_plot(chart: Chart, tables: Mapping[str, pd.DataFrame], labels: Mapping[str, str] | None = None) -> Plot:
    """Resolve `chart`.

    Args:
        chart: The columns and axes to draw.
        tables: The chart's table for each run, by run name. An empty table reserves its run's colour.
        labels: As in `Result`.
    """
    labels = labels or {}
    combined = pd.concat([table for table in tables.values() if len(table)] or tables.values())
    is_categorical = not pd.api.types.is_numeric_dtype(combined[chart.x])
    series_labels = _label_values(combined, chart.series, labels)

    panels = []
    for panel_value, title in _label_values(combined, chart.panel, labels).items():
        panel_tables = {name: _select_rows(table, chart.panel, panel_value) for name, table in tables.items()}
        categories = None
        if is_categorical:
            visible_rows = combined if chart.share_y else _select_rows(combined, chart.panel, panel_value)
            categories = _label_values(visible_rows, chart.x, labels)
        lines = _build_lines(chart, panel_tables, series_labels, categories)
        panels.append(Panel(title, None if categories is None else list(categories.values()), lines))

    x_axis = Axis(
        label=chart.x_label or format_name(chart.x, labels),
        is_logarithmic=chart.log_x and not is_categorical,
        is_percent=_is_fraction(combined, chart.x),
        is_integer=pd.api.types.is_integer_dtype(combined[chart.x]),
    )
    y_axis = Axis(
        label=chart.y_label or format_name(chart.y, labels),
        is_logarithmic=chart.log_y,
        is_percent=chart.percent or _is_fraction(combined, chart.y),
    )
    legend = _build_legend(tables, list(series_labels.values()))
    if f"{chart.null}_low" in combined:
        legend.append(LegendEntry(NULL_LABEL, NEUTRAL_COLOUR, style_index=None))
    return Plot(x_axis=x_axis, y_axis=y_axis, share_y=chart.share_y, panels=panels, legend=legend)


def get_colour(index: int) -> str:
    """Return the colour of the run or series `index`."""
    return COLOURS[index % len(COLOURS)]


def _build_lines(
    chart: Chart, tables: Mapping[str, pd.DataFrame], series_labels: dict[Any, str], categories: dict[Any, str] | None
) -> list[Line]:
    has_several_runs = len(tables) > 1
    category_indices = {category: index for index, category in enumerate(categories or ())}
    combinations = list(itertools.product(enumerate(tables), enumerate(series_labels)))
    lines = []
    for line_index, ((run_index, run_name), (series_index, series_value)) in enumerate(combinations):
        table = _select_rows(tables[run_name], chart.series, series_value)
        if table.empty:
            continue
        point_labels = None
        if categories is not None:
            offset = 0.6 * ((line_index + 0.5) / len(combinations) - 0.5)
            x_values = table[chart.x].map(category_indices).to_numpy(float) + offset
        elif POINT_LABEL_COLUMN in table:
            point_labels = table[POINT_LABEL_COLUMN].tolist()
            x_values = _get_numbers(table, chart.x)
        else:
            table = table.sort_values(chart.x)
            x_values = _get_numbers(table, chart.x)
        names = [run_name if has_several_runs else "", series_labels[series_value]]
        lines.append(
            Line(
                names=list(filter(None, names)),
                colour=get_colour(run_index if has_several_runs else series_index),
                style_index=series_index % STYLE_COUNT,
                x=x_values,
                y=_get_numbers(table, chart.y),
                x_interval=_get_interval(table, chart.x),
                y_interval=_get_interval(table, chart.y),
                null_range=_get_interval(table, chart.null),
                point_labels=point_labels,
            )
        )
    return lines


def _build_legend(tables: Mapping[str, pd.DataFrame], series_labels: list[str]) -> list[LegendEntry]:
    entries = []
    if len(tables) > 1:
        for run_index, (run_name, table) in enumerate(tables.items()):
            if len(table):
                entries.append(LegendEntry(run_name, get_colour(run_index)))
    for series_index, label in enumerate(series_labels):
        if label:
            colour = NEUTRAL_COLOUR if len(tables) > 1 else get_colour(series_index)
            entries.append(LegendEntry(label, colour, series_index % STYLE_COUNT))
    return entries


def _label_values(table: pd.DataFrame, column: str | None, labels: Mapping[str, str]) -> dict[Any, str]:
    """Return the label of each distinct value of `column`, or one empty label if there is no value."""
    if column is None or table.empty:
        return {None: ""}
    value_labels = {}
    for value in table[column].drop_duplicates():
        label = format_value(value, column, labels)
        value_labels[value] = label if len(label) <= _MAX_LABEL_LENGTH else label[:_MAX_LABEL_LENGTH] + "…"
    return value_labels


def _select_rows(table: pd.DataFrame, column: str | None, value: Any) -> pd.DataFrame:
    if column is None or table.empty:
        return table
    return table[table[column] == value]


def _is_fraction(table: pd.DataFrame, column: str) -> bool:
    """A user's "accuracy" may be a percentage already."""
    is_numeric = pd.api.types.is_numeric_dtype(table[column])
    return column in _FRACTION_COLUMNS and is_numeric and bool(table[column].dropna().between(0, 1).all())


def _get_numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    """Return `column` as floats, with NaN for a value that cannot be drawn."""
    numbers = pd.to_numeric(table[column], errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _get_interval(table: pd.DataFrame, name: str | None) -> Interval | None:
    if f"{name}_low" not in table or f"{name}_high" not in table:
        return None
    return _get_numbers(table, f"{name}_low"), _get_numbers(table, f"{name}_high")
