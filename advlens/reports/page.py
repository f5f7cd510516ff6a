"""One self-contained HTML page for one run or several, and its figures and tables as files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jinja2

from advlens.io.atomic import write_text
from advlens.reports.angles import build_angles_block
from advlens.reports.blocks import MAX_TABLE_ROWS, Block, Overlay, format_cell
from advlens.reports.chapters import QUESTIONS
from advlens.reports.cka import build_cka_block
from advlens.reports.classes import build_class_block
from advlens.reports.comparison import Group, group_by_seed
from advlens.reports.embedding import compress_json, load_plotly, load_script, read_asset
from advlens.reports.explorer import build_explorer
from advlens.reports.exports import name_overlays, write_comparison_tables, write_figures
from advlens.reports.findings import format_evidence
from advlens.reports.interactive import build_panel_specs, compute_panel_height
from advlens.reports.overview import Card, build_cards
from advlens.reports.run_sections import build_run_blocks
from advlens.reports.sections import build_probe_blocks
from advlens.reports.subject import describe_subject
from advlens.reports.summary import build_summary
from advlens.reports.tradeoff import build_tradeoff_block
from advlens.results.plots import get_colour
from advlens.runs.reader import Run

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("advlens.reports", "assets"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "compute_panel_height": compute_panel_height,
    "format_cell": format_cell,
    "format_evidence": format_evidence,
    "get_colour": get_colour,
    "max_table_rows": MAX_TABLE_ROWS,
    "questions": QUESTIONS,
}


def write_report(runs: Sequence[Run], output_directory: Path, extra_blocks: Sequence[Block] = ()) -> Path:
    """Write `report.html`, and its figures to `results/`. Return the page's path.

    Args:
        runs: The others are compared with the first.
        output_directory: Unless it is the run's own directory, `results/` also receives the report's tables.
        extra_blocks: Shown after the probes' results.
    """
    groups = group_by_seed(runs)
    blocks = _build_blocks(groups, extra_blocks)
    cards = build_cards(groups)
    overlays = []
    for block in blocks:
        overlays.extend(block.charts)
    overlays_by_name = {overlay.name: overlay for overlay in overlays}
    for index, card in enumerate(cards):
        if card.overlay is not None and card.overlay.name in overlays_by_name and card.overlay.chart.table:
            cards[index] = replace(card, overlay=overlays_by_name[card.overlay.name])
        elif card.overlay is not None:
            overlays.append(card.overlay)

    is_run_directory = output_directory.resolve() == runs[0].path.resolve()
    image_names: set[str] = set()
    for section in runs[0].sections.values():
        image_names.update(section.images if is_run_directory else ())
    # A probe's chart has the first claim to its name.
    named_overlays = name_overlays(sorted(overlays, key=lambda overlay: not overlay.chart.table), image_names)

    path = output_directory / "report.html"
    write_text(path, _render_page(runs, groups, cards, blocks, named_overlays))
    write_figures(named_overlays, output_directory / "results", is_run_directory)
    if not is_run_directory:
        write_comparison_tables(groups, blocks, named_overlays, output_directory / "results")
    return path


def _build_blocks(groups: Sequence[Group], extra_blocks: Sequence[Block]) -> list[Block]:
    """Return the blocks in the order of the questions, and then those without one."""
    blocks = [
        build_tradeoff_block(groups),
        *build_probe_blocks(groups),
        build_class_block(groups),
        *extra_blocks,
        build_angles_block(groups),
        build_cka_block(groups),
        *build_run_blocks(groups),
    ]
    chapter_order = [*QUESTIONS, None]
    return sorted(filter(None, blocks), key=lambda block: chapter_order.index(block.question))


def _render_page(
    runs: Sequence[Run], groups: Sequence[Group], cards: list[Card], blocks: list[Block], overlays: dict[str, Overlay]
) -> str:
    explorer = build_explorer(groups)
    panel_specs = {name: build_panel_specs(overlay.plot) for name, overlay in overlays.items()}
    return _TEMPLATES.get_template("page.html").render(
        subject=describe_subject(groups),
        names=[group.name for group in groups],
        has_seed_groups=len(groups) < len(runs),
        summary=build_summary(runs),
        cards=cards,
        blocks=blocks,
        figure_names={overlay: name for name, overlay in overlays.items()},
        explorer=explorer,
        explorer_data=explorer and compress_json(explorer.data),
        chart_data=compress_json(panel_specs),
        plotly=load_plotly() if overlays else None,
        script=load_script("charts.js", "explorer.js") if explorer else load_script("charts.js"),
        style=read_asset("page.css"),
    )
