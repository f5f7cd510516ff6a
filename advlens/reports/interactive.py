"""A `Plot` as Plotly's JSON, with one figure per panel, so that the page can arrange them at any width."""

import html
import math
import textwrap
from typing import Any

import numpy as np

from advlens.results.plots import MAX_MARKED_POINTS, NEUTRAL_COLOUR, NULL_LABEL, Axis, Interval, Line, Panel, Plot

Spec = dict[str, Any]

_DASHES = ("solid", "dash", "dot", "dashdot", "longdashdot")
_SYMBOLS = ("circle", "square", "triangle-up", "diamond", "triangle-down")
_CURVE_HEIGHT = 290  # pixels
_AXIS_HEIGHT = 75  # pixels
_AXIS_LABEL_WIDTH = 34  # characters
_TICK_LABEL_WIDTH = 26  # characters


def build_panel_specs(plot: Plot) -> list[Spec]:
    """Return the `data` and the `layout` of each panel of `plot`."""
    specs = []
    for panel in plot.panels:
        layout: Spec = {
            "showlegend": False,
            "minreducedheight": 20,
            "hovermode": "closest",
            "margin": {"l": 8, "r": 12, "t": 14, "b": 8},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "font": {"family": "system-ui, sans-serif", "size": 12},
        }
        traces = []
        if panel.categories is None:
            layout |= {"xaxis": _build_axis(plot.x_axis), "yaxis": _build_axis(plot.y_axis)}
            if plot.x_axis.is_integer and not plot.x_axis.is_logarithmic and _count_points(panel) < 8:
                layout["xaxis"]["tickvals"] = _serialize(np.concatenate([[], *(line.x for line in panel.lines)]))
            if plot.share_y:
                layout["yaxis"]["autorangeoptions"] = {"include": _find_extremes(plot)}
            for line in panel.lines:
                traces.extend(_build_curve_traces(plot, line))
        else:
            layout |= {"xaxis": _build_axis(plot.y_axis), "yaxis": _build_category_axis(panel.categories)}
            for line in panel.lines:
                traces.extend(_build_category_traces(plot, line, panel.categories))
        specs.append({"data": traces, "layout": layout})
    return specs


def compute_panel_height(panel: Panel, is_compact: bool = False) -> int:
    """Return the height of `panel` in pixels. With `is_compact`, it is a curve's unless the labels need more."""
    if panel.categories is None:
        return _CURVE_HEIGHT
    text_line_count = max(_wrap_label(category).count("<br>") + 1 for category in panel.categories)
    label_height = 6 + 14 * text_line_count
    if is_compact:
        return max(_CURVE_HEIGHT, _AXIS_HEIGHT + label_height * len(panel.categories))
    return _AXIS_HEIGHT + max(label_height, 8 * len(panel.lines)) * len(panel.categories)


def _count_points(panel: Panel) -> int:
    return max((len(line.x) for line in panel.lines), default=0)


def _build_axis(axis: Axis) -> Spec:
    spec: Spec = {"title": {"text": _wrap_label(axis.label, _AXIS_LABEL_WIDTH), "standoff": 8}, "automargin": True}
    spec |= {"tickangle": 0, "ticklabelstandoff": 3}
    spec["tickformat"] = ".3~%" if axis.is_percent else ".6~g"
    if axis.is_logarithmic:
        return spec | {"type": "log", "nticks": 5, "minorloglabels": "complete"}
    return spec | {"type": "linear"}


def _build_category_axis(categories: list[str]) -> Spec:
    return {
        "tickvals": list(range(len(categories))),
        "ticktext": list(map(_wrap_label, categories)),
        "range": [len(categories) - 0.5, -0.5],
        "ticklabelstandoff": 6,
        "automargin": True,
        "showgrid": False,
        "zeroline": False,
    }


def _find_extremes(plot: Plot) -> list[float]:
    arrays = [np.empty(0)]
    for panel in plot.panels:
        for line in panel.lines:
            arrays += [line.y, *(line.y_interval or ()), *(line.null_range or ())]
    values = np.concatenate(arrays)
    values = values[values > (0 if plot.y_axis.is_logarithmic else -math.inf)]
    return [float(values.min()), float(values.max())] if values.size else []


def _build_curve_traces(plot: Plot, line: Line) -> list[Spec]:
    positions = [f"{plot.x_axis.label}: {_format_number(x, plot.x_axis)}" for x in line.x]
    trace = _build_points(plot, line, positions) | {"x": _serialize(line.x), "y": _serialize(line.y)}
    trace["mode"] = "lines+markers" if len(line.x) < MAX_MARKED_POINTS else "lines"
    trace["line"] = {"color": line.colour, "width": 2, "dash": _DASHES[line.style_index]}
    bands = []
    if line.null_range is not None:
        bands.append(_build_band(line, line.null_range, NEUTRAL_COLOUR + "40", [*line.names, NULL_LABEL]))
    if line.point_labels is not None:
        trace |= {
            "mode": "lines+markers+text",
            "text": list(map(_escape, line.point_labels)),
            "textposition": "top center",
            "cliponaxis": False,
            "error_x": _build_error_bars(line.x, line.x_interval, line.colour + "80"),
            "error_y": _build_error_bars(line.y, line.y_interval, line.colour + "80"),
        }
    elif line.y_interval is not None:
        bands.append(_build_band(line, line.y_interval, line.colour + "24", line.names))
    return [*bands, trace]


def _build_category_traces(plot: Plot, line: Line, categories: list[str]) -> list[Spec]:
    positions = [categories[round(height)] for height in line.x]
    trace: Spec = _build_points(plot, line, positions) | {"x": _serialize(line.y), "y": _serialize(line.x)}
    trace["error_x"] = _build_error_bars(line.y, line.y_interval, line.colour)
    trace["marker"]["size"] = 7
    if line.null_range is None:
        return [trace]
    null_low = line.null_range[0]
    null_trace = {
        "x": _serialize(null_low),
        "y": trace["y"],
        "mode": "markers",
        "marker": {"opacity": 0},
        "hoverinfo": "skip",
        "error_x": _build_error_bars(null_low, line.null_range, NEUTRAL_COLOUR + "59") | {"thickness": 8},
        "meta": [*line.names, NULL_LABEL],
    }
    return [null_trace, trace]


def _build_points(plot: Plot, line: Line, positions: list[str]) -> Spec:
    """Return a trace without its coordinates. The legend hides the traces whose `meta` holds an entry's label."""
    tooltips = []
    for index, position in enumerate(positions):
        value = f"{plot.y_axis.label}: {_format_number(line.y[index], plot.y_axis)}"
        if line.y_interval is not None and not math.isnan(line.y_interval[0][index]):
            low, high = [_format_number(bound[index], plot.y_axis) for bound in line.y_interval]
            value += f" ({low} to {high})"
        rows = filter(None, [", ".join(line.names), position, value])
        tooltips.append("<br>".join(map(_escape, rows)))
    return {
        "mode": "markers",
        "marker": {"color": line.colour, "symbol": _SYMBOLS[line.style_index], "size": 6},
        "hovertext": tooltips,
        "hoverinfo": "text",
        "meta": line.names,
    }


def _build_band(line: Line, interval: Interval, colour: str, names: list[str]) -> Spec:
    low, high = interval
    is_known = ~np.isnan(low + high)
    return {
        "x": _serialize(np.concatenate([line.x[is_known], line.x[is_known][::-1]])),
        "y": _serialize(np.concatenate([low[is_known], high[is_known][::-1]])),
        "mode": "none",
        "fill": "toself",
        "fillcolor": colour,
        "hoverinfo": "skip",
        "meta": names,
    }


def _build_error_bars(values: np.ndarray, interval: Interval | None, colour: str) -> Spec:
    if interval is None:
        return {"visible": False}
    low, high = interval
    lengths = {"array": _serialize(high - values), "arrayminus": _serialize(values - low)}
    return {"type": "data", "symmetric": False, "color": colour, "thickness": 1.5, "width": 0, **lengths}


def _serialize(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else float(f"{value:.6g}") for value in values]


def _format_number(value: float, axis: Axis) -> str:
    return format(value, ".1%" if axis.is_percent else ".4g")


def _wrap_label(label: str, width: int = _TICK_LABEL_WIDTH) -> str:
    return "<br>".join(map(_escape, textwrap.wrap(label, width, max_lines=3, placeholder="…")))


def _escape(text: str) -> str:
    """Plotly renders some HTML tags in its labels, links among them."""
    return html.escape(text, quote=False)
