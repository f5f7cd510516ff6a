"""The body of a report: each probe's results, with the runs side by side."""

import base64
import math
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from markupsafe import Markup

from advlens.reports.blocks import ABSENT, MAX_TABLE_ROWS, Block, Overlay, format_cell, format_interval, label_table
from advlens.reports.chapters import get_question, get_section_rank, has_questions
from advlens.reports.comparison import Group, join_findings, merge_keys, sort_by_newest_format
from advlens.reports.findings import format_p
from advlens.reports.seed_intervals import SEED_RANGE_CAPTION, contains_all, estimate_over_seeds, get_scalar_bounds
from advlens.reports.settings import describe_setting_differences
from advlens.reports.text_diff import highlight_edits
from advlens.results.labels import format_name
from advlens.results.result import Chart
from advlens.runs.reader import Run
from advlens.runs.section import Section
from advlens.statistics import compute_welch_p_value

_MAX_EXPANDED_SCALARS = 10


def build_probe_blocks(groups: Sequence[Group]) -> list[Block]:
    """Build one block for each section id in `groups`.

    Claims, charts and scalars cover every seed of a group. Its notes, images and tables are those of its first run.
    """
    has_several_runs = len(groups) > 1 or len(groups[0].runs) > 1
    blocks = []
    for section_id in merge_keys(group.first.sections for group in groups):
        sections = {}
        for group in groups:
            if section_id in group.first.sections:
                sections[group] = group.first.sections[section_id]
        heading = sections[sort_by_newest_format(sections)[0]]
        block = Block(
            heading.title,
            heading.description,
            claims=join_findings(groups, section_id),
            question=get_question(heading) if has_questions(groups) else None,
            section_id=section_id,
        )
        _add_notes(block, sections, has_several_runs)
        for group, section in sections.items():
            _add_run_content(block, group.first, section, has_several_runs, is_expanded=len(groups) <= 2)
        for name in merge_keys(section.charts for section in sections.values()):
            block.charts.extend(filter(None, [build_overlay(groups, name, section_id)]))
        _add_scalars(block, sections, baseline=groups[0])
        blocks.append(block)
    if has_questions(groups):
        blocks.sort(key=lambda block: get_section_rank(block.section_id))
    return blocks


def build_overlay(groups: Sequence[Group], name: str, section_id: str | None = None) -> Overlay | None:
    """Overlay the chart `name` of `groups`, from the section `section_id` or any. It is None if it has no points."""
    sections = {}
    for group in sort_by_newest_format(groups):
        for section in group.first.sections.values():
            if name in section.charts and section_id in (None, section.id):
                sections[group] = section
    if not sections:
        return None
    first_section = next(iter(sections.values()))
    sections = {group: section for group, section in sections.items() if section.layer == first_section.layer}
    chart = first_section.charts[name]
    caption = chart.caption
    tables = dict.fromkeys([group.name for group in groups], pd.DataFrame())
    labels: dict[str, str] = {}
    for group, section in sections.items():
        table, shows_extremes = group.read_chart_table(section.charts[name])
        tables[group.name] = _rename_chart_columns(table, section.charts[name], chart) if len(table) else table
        labels = section.labels | labels
        if shows_extremes:
            caption = f"{chart.caption} {SEED_RANGE_CAPTION}".strip()
    if not any(map(len, tables.values())):
        return None
    return Overlay(name, replace(chart, caption=caption), tables, labels)


def _add_notes(block: Block, sections: dict[Group, Section], has_several_runs: bool) -> None:
    """Add each run's sentences under its name, and then once those that all runs share."""
    sentences = {group: list(filter(None, [section.summary, *section.notes])) for group, section in sections.items()}
    shared_sentences = []
    if len(sections) > 1 or not has_several_runs:
        for sentence in merge_keys(sentences.values()):
            if all(sentence in group_sentences for group_sentences in sentences.values()):
                shared_sentences.append(sentence)
    for group, group_sentences in sentences.items():
        if own_sentences := [sentence for sentence in group_sentences if sentence not in shared_sentences]:
            block.notes.append(Markup("<b>{}:</b> {}").format(group.first.name, " ".join(own_sentences)))
    if shared_sentences:
        block.notes.append(" ".join(shared_sentences))


def _add_run_content(block: Block, run: Run, section: Section, has_several_runs: bool, is_expanded: bool) -> None:
    label = f"{run.name}: " if has_several_runs else ""
    for name in section.images:
        image = (run.path / "results" / f"{name}.png").read_bytes()
        block.images.append((label + format_name(name, section.labels), base64.b64encode(image).decode()))
    for name in section.tables:
        table = run.table(name, max_rows=MAX_TABLE_ROWS + 1)
        if name in section.shown:
            tables = block.expanded_tables if is_expanded else block.collapsed_tables
            shown_table = label_table(highlight_edits(table.head(MAX_TABLE_ROWS)), section.labels)
            tables.append((label + format_name(name, section.labels), shown_table))
        else:
            block.previews.append((f"{label}results/{name}.csv", table))


def _rename_chart_columns(table: pd.DataFrame, source: Chart, target: Chart) -> pd.DataFrame:
    """Give the `table` of `source` the column names of `target`, in case the probe renamed them."""
    names = {}
    for old, new in [(source.x, target.x), (source.series, target.series), (source.panel, target.panel)]:
        if new is not None and new not in table:
            names[new] = "" if old is None else table[old]
    for suffix in ("", "_low", "_high"):
        if source.y + suffix in table:
            names[target.y + suffix] = table[source.y + suffix]
    return table.assign(**names)


def _add_scalars(block: Block, sections: dict[Group, Section], baseline: Group) -> None:
    names = []
    for name in merge_keys(section.scalars for section in sections.values()):
        if not name.endswith(("_low", "_high")):
            names.append(name)
    if not names:
        return

    labels: dict[str, str] = {}
    for section in sections.values():
        labels |= section.labels
    table = pd.DataFrame({"": pd.Series([_label_scalar(name, labels) for name in names], dtype=object)})
    for group, section in sections.items():
        reference = baseline if _is_testable(group, baseline, section) else None
        table[group.name] = [_format_scalar(name, group, reference) for name in names]
    if block.expanded_tables or len(names) > _MAX_EXPANDED_SCALARS:
        block.collapsed_tables.insert(0, ("Scalars", table))
    else:
        block.expanded_tables.insert(0, ("", table))


def _label_scalar(name: str, labels: dict[str, str]) -> Markup:
    """Return the scalar's label, with its key in `metrics.json` as a tooltip."""
    return Markup('<span title="{}">{}</span>').format(name, format_name(name, labels))


def _is_testable(group: Group, baseline: Group, section: Section) -> bool:
    """Return whether both groups measured `section` on the same texts and with the same settings."""
    if group is baseline or group.first.split_fingerprint != baseline.first.split_fingerprint:
        return False
    for paired in section.paired.values():
        is_shared = paired.id in group.outcomes and paired.id in baseline.outcomes
        if is_shared and describe_setting_differences(group.outcomes[paired.id][0], baseline.outcomes[paired.id][0]):
            return False
    return True


def _format_scalar(name: str, group: Group, baseline: Group | None) -> str:
    """Format one run's value with its interval, or the mean over seeds with its interval and a test."""
    values = group.get_scalar_values(name)
    if not values:
        return ABSENT
    if len(values) == 1:
        scalars = group.first.scalars
        if f"{name}_low" in scalars and f"{name}_high" in scalars:
            return format_interval(values[0], scalars[f"{name}_low"], scalars[f"{name}_high"])
        return format_cell(values[0])

    bounds = get_scalar_bounds(name, group.first)
    if bounds is not None and not contains_all(bounds, values):
        bounds = None
    estimate = estimate_over_seeds(values, bounds)
    label = "seeds span " if bounds is None else ""
    text = format_interval(estimate.value, estimate.low, estimate.high, label=label)
    if baseline is not None:
        p_value = compute_welch_p_value(values, baseline.get_scalar_values(name))
        if not math.isnan(p_value):
            text += f", {format_p(p_value)}"
    return text
