"""Drawing a `Plot` with Matplotlib, and saving figures as files."""

from __future__ import annotations

__lazy_modules__ = [
    "matplotlib",
    "matplotlib.axes",
    "matplotlib.figure",
    "matplotlib.font_manager",
    "matplotlib.lines",
    "matplotlib.text",
    "matplotlib.ticker",
]

import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font, get_font_names
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from advlens.io.atomic import write_atomically
from advlens.results.plots import MAX_MARKED_POINTS, NEUTRAL_COLOUR, Axis, Line, Panel, Plot

STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "font.size": 9.5,
    "axes.titlesize": 10,
    "legend.frameon": False,
    "text.parse_math": False,  # a dollar sign in a user's text must not start a formula
    "pdf.fonttype": 42,  # many publishers reject Type 3 fonts
    "svg.fonttype": "none",  # the viewer chooses a font for each script
}
RUN_FORMATS = ("png", "svg")  # embedding a font makes a PDF take five times as long as an SVG
_LINE_STYLES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
_MARKERS = ("o", "s", "^", "D", "v")
_DEFAULT_FONT = "DejaVu Sans"
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai", "Arial Unicode MS", "Microsoft YaHei")
_MAX_HEIGHT = 100  # inches
_MIN_DECADE_TICK_RATIO = 100  # a narrower logarithmic axis may contain only one power of ten
_LABEL_WIDTH = 40  # characters


def save_figure(figure: Figure, directory: Path, name: str, formats: Sequence[str]) -> None:
    """Write `figure` to files in `directory` whose stem is `name`.

    Args:
        figure: Any Matplotlib figure.
        directory: Created if it is missing.
        name: The file name without its suffix.
        formats: Among `png`, `svg` and `pdf`. An SVG replaces the PDF if a label has characters that Matplotlib's
            font lacks, such as Chinese ones.
    """
    if not _add_fallback_fonts(figure):
        formats = ["svg" if suffix == "pdf" else suffix for suffix in formats]
    layout_engine = figure.get_layout_engine()
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        if layout_engine is not None:
            # With an engine, each `savefig` would compute the layout again and draw the figure twice.
            layout_engine.execute(figure)
            figure.set_layout_engine(None)
        for suffix in formats:
            with write_atomically(directory / f"{name}.{suffix}") as temporary_path:
                figure.savefig(temporary_path, dpi=130)


def _add_fallback_fonts(figure: Figure) -> bool:
    """Give installed fonts to the texts that the default font cannot draw. Return whether there is no such text."""
    font = get_font(findfont(_DEFAULT_FONT))
    has_all_glyphs = True
    for text in figure.findobj(Text):
        content = text.get_text()
        if content.isascii() or all(font.get_char_index(ord(character)) for character in content.replace("\n", "")):
            continue
        has_all_glyphs = False
        installed_fonts = sorted(set(_FALLBACK_FONTS).intersection(get_font_names()))
        text.set_fontfamily([_DEFAULT_FONT, *installed_fonts, "sans-serif"])
    return has_all_glyphs


def draw_plot(plot: Plot) -> Figure:
    """Draw `plot` as a figure that is at most as wide as a page."""
    with mpl.rc_context(STYLE):
        figure = _create_figure(plot)
        for axes, panel in zip(figure.axes, plot.panels, strict=True):
            axes.set_title(textwrap.fill(panel.title, _LABEL_WIDTH), y=1)  # an explicit `y` skips a costly search
            if panel.categories is None:
                _draw_curve_panel(axes, plot, panel)
            else:
                _draw_category_panel(axes, plot, panel, panel.categories)
        _add_legend(figure, plot)
    return figure


def _create_figure(plot: Plot) -> Figure:
    panel_count = len(plot.panels)
    column_count = 2 if panel_count == 4 else min(panel_count, 3)
    row_count = math.ceil(panel_count / column_count)
    panel_height = 2.8  # inches
    if plot.panels[0].categories is not None:
        category_count = max(len(panel.categories or ()) for panel in plot.panels)
        line_count = max(len(panel.lines) for panel in plot.panels)
        panel_height = 1.0 + category_count * max(0.22, 0.11 * line_count)

    width = 5.0 if column_count == 1 else 7.5
    legend_height = 0.22 * math.ceil(len(plot.legend) / _count_legend_columns(plot, width))
    height = min(panel_height * row_count + legend_height, _MAX_HEIGHT)
    figure = Figure(figsize=(width, height), layout="constrained")
    grid = figure.subplots(row_count, column_count, sharey=plot.share_y, squeeze=False).flatten()
    for unused_axes in grid[panel_count:]:
        unused_axes.remove()
    return figure


def _draw_curve_panel(axes: Axes, plot: Plot, panel: Panel) -> None:
    for line in panel.lines:
        marker_size = 3.5 if len(line.x) < MAX_MARKED_POINTS else 0
        line_style = _LINE_STYLES[line.style_index]
        axes.plot(line.x, line.y, linestyle=line_style, linewidth=1.5, markersize=marker_size, **_get_style(line))
        if line.null_range is not None:
            axes.fill_between(line.x, *line.null_range, color=NEUTRAL_COLOUR, alpha=0.25, linewidth=0)
        if line.point_labels is not None:
            _annotate_points(axes, line, line.point_labels)
        elif line.y_interval is not None:
            axes.fill_between(line.x, *line.y_interval, color=line.colour, alpha=0.12, linewidth=0)

    _format_axis(axes, "x", plot.x_axis)
    _format_axis(axes, "y", plot.y_axis)
    subplot_spec = axes.get_subplotspec()
    if subplot_spec is not None and not subplot_spec.is_first_col():
        axes.set_ylabel("")


def _annotate_points(axes: Axes, line: Line, point_labels: list[str]) -> None:
    if line.x_interval is not None:
        axes.hlines(line.y, *line.x_interval, color=line.colour, alpha=0.4, linewidth=1)
    if line.y_interval is not None:
        axes.vlines(line.x, *line.y_interval, color=line.colour, alpha=0.4, linewidth=1)
    for x, y, label in zip(line.x, line.y, point_labels, strict=True):
        axes.annotate(label, (x, y), xytext=(5, 5), textcoords="offset points", color=line.colour)


def _draw_category_panel(axes: Axes, plot: Plot, panel: Panel, categories: list[str]) -> None:
    for line in panel.lines:
        if line.null_range is not None:
            axes.hlines(line.x, *line.null_range, color=NEUTRAL_COLOUR, alpha=0.35, linewidth=7)
        if line.y_interval is not None:
            axes.hlines(line.x, *line.y_interval, color=line.colour, linewidth=1.3)
        axes.plot(line.y, line.x, linestyle="none", markersize=5.5, **_get_style(line))
    axes.set_yticks(range(len(categories)), [textwrap.fill(category, _LABEL_WIDTH) for category in categories])
    axes.set_ylim(len(categories) - 0.5, -0.5)
    axes.grid(False, axis="y")
    _format_axis(axes, "x", plot.y_axis)


def _get_style(line: Line) -> dict[str, Any]:
    return {"color": line.colour, "marker": _MARKERS[line.style_index], "label": ", ".join(line.names)}


def _format_axis(axes: Axes, direction: str, axis: Axis) -> None:
    target = axes.xaxis if direction == "x" else axes.yaxis
    target.set_label_text(textwrap.fill(axis.label, _LABEL_WIDTH))
    if axis.is_logarithmic:
        axes.set(**{f"{direction}scale": "log"})
        if max(target.get_data_interval()) < _MIN_DECADE_TICK_RATIO * target.get_minpos():
            target.set_major_locator(LogLocator(subs=(1, 2, 5)))
        target.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        target.set_minor_locator(NullLocator())
    else:
        target.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=axis.is_integer, min_n_ticks=1))
    if axis.is_percent:
        target.set_major_formatter(PercentFormatter(1))


def _count_legend_columns(plot: Plot, figure_width: float) -> int:
    longest_label = max((len(entry.label) for entry in plot.legend), default=0)
    entry_width = 0.6 + 0.075 * longest_label  # inches
    return max(1, int(figure_width / entry_width))


def _add_legend(figure: Figure, plot: Plot) -> None:
    has_curves = plot.panels[0].categories is None
    handles = []
    for entry in plot.legend:
        style: dict[str, Any] = {"linewidth": 7, "alpha": 0.3}
        if entry.style_index is not None:
            line_style = _LINE_STYLES[entry.style_index] if has_curves else "none"
            style = {"marker": _MARKERS[entry.style_index], "markersize": 4.5, "linestyle": line_style}
        handles.append(Line2D([], [], color=entry.colour, **style))
    if handles:
        labels = [entry.label for entry in plot.legend]
        column_count = _count_legend_columns(plot, figure.get_figwidth())
        figure.legend(handles, labels, loc="outside upper center", ncols=column_count)
