"""The blocks of a report that belong to no probe: training curves and options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from advlens.io.configs import flatten_config
from advlens.reports.blocks import ABSENT, Block, Overlay
from advlens.reports.comparison import Group, merge_keys
from advlens.reports.seed_intervals import SEED_RANGE_CAPTION
from advlens.reports.settings import IMPLICIT_DEFAULTS
from advlens.results.labels import format_name
from advlens.results.result import Chart
from advlens.runs.reader import Run

_HISTORY_SCALARS = ["accuracy", "robust_accuracy", "subspace/effective_rank"]
_OMITTED_ROW_COUNTS = {
    "unlabelled": "Rows without a label",
    "empty_texts": "Rows without a text",
    "excluded_training_texts": "Test texts that the model was trained on",
}


def build_run_blocks(groups: Sequence[Group]) -> list[Block]:
    """Build those of the blocks of training history and options that apply to `groups`."""
    runs = merge_keys(group.runs for group in groups)
    return list(filter(None, [_build_history_block(groups), _build_options_block(runs)]))


def _build_history_block(groups: Sequence[Group]) -> Block | None:
    block = Block("During training")
    curves = {}
    for group in groups:
        seed_curves = []
        for run in group.runs:
            history = run.history()
            if len(history) > 1:
                curve = history.filter(["epoch", *_HISTORY_SCALARS]).rename(columns=_label_hidden_scalars(run))
                seed_curves.append(curve.melt("epoch"))
                by_scalar = history.set_index("epoch").T.add_prefix("epoch ").reset_index(names="")
                block.collapsed_tables.append((f"{run.name}: every scalar", by_scalar))
        curves[group.name] = _average_curves(seed_curves)
    if not block.collapsed_tables:
        return None
    if any(map(len, curves.values())):
        chart = Chart(table="", x="epoch", y="value", panel="variable", y_label="on validation data", share_y=False)
        if any(len(group.runs) > 1 for group in groups):
            chart = replace(chart, caption=SEED_RANGE_CAPTION)
        block.charts.append(Overlay("history", chart, curves))
    return block


def _label_hidden_scalars(run: Run) -> dict[str, str]:
    """Return new names for the scalars of hidden layers, so that they get their own panels."""
    names: dict[str, str] = {}
    for section in run.sections.values():
        if section.layer:
            names |= {name: f"{format_name(name, section.labels)} at layer {section.layer}" for name in section.scalars}
    return names


def _average_curves(seed_curves: list[pd.DataFrame]) -> pd.DataFrame:
    if len(seed_curves) < 2:
        return seed_curves[0] if seed_curves else pd.DataFrame()
    points = pd.concat(seed_curves).groupby(["epoch", "variable"], as_index=False, sort=False)["value"]
    return points.agg(value="mean", value_low="min", value_high="max")


def _build_options_block(runs: Sequence[Run]) -> Block:
    block = Block("Data and options")
    run_names: dict[str, list[str]] = {}
    for run in runs:
        data = run.info.get("data", {})
        if "sizes" in data:
            run_names.setdefault(_describe_data(data), []).append(run.name)
    for description, names in run_names.items():
        block.notes.append(f"{', '.join(names)}: {description}")

    configs = {run.name: _flatten_options(run.config) for run in runs}
    options = pd.Series(merge_keys(configs.values()), name="option", dtype=str)
    values = pd.DataFrame(index=options.index)
    for run_name, config in configs.items():
        values[run_name] = [str(config.get(option, ABSENT)) for option in options]
    table = pd.concat([options, values], axis="columns")

    # An option that does not exist in one run is no difference from null, or from what that run did without it.
    defaults = options.map(lambda option: str(IMPLICIT_DEFAULTS.get(option.rpartition(".")[2])))
    normalized = values.mask(values == ABSENT, defaults, axis="index")
    differs = normalized.nunique(axis="columns") > 1
    if differs.any():
        block.expanded_tables.append(("Options that differ", table[differs]))
        block.exports["options"] = table[differs]
    is_set = (normalized != "None").any(axis="columns")
    namespaces = options.str.extract(r"^(\w+)\.")[0].fillna("run")
    for namespace, namespace_table in table[is_set].groupby(namespaces):
        block.collapsed_tables.append((f"Options: {namespace}", namespace_table))
    return block


def _flatten_options(config: dict[str, Any]) -> dict[str, Any]:
    """Flatten `config`, and also its lists of objects, such as `trainer.callbacks`, under their indices."""
    options: dict[str, Any] = {}
    for name, value in flatten_config(config).items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            for index, member in enumerate(value):
                options |= _flatten_options({f"{name}.{index}": member})
        else:
            options[name] = value
    return options


def _describe_data(data: dict[str, Any]) -> str:
    sizes = ", ".join(f"{size:,} {split}" for split, size in data["sizes"].items())
    overlap_count = data.get("test_texts_in_train")
    overlap = "unknown" if overlap_count is None else f"{overlap_count:,}"
    sentences = [f"{data['source']}, with {sizes} texts.", f"Test texts that are also training texts: {overlap}."]
    for key, description in _OMITTED_ROW_COUNTS.items():
        if data.get(key):
            sentences.append(f"{description}, left out: {data[key]:,}.")
    return " ".join(sentences)
