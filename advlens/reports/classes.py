"""The block of results per class."""

from collections.abc import Sequence

import pandas as pd

from advlens.reports.blocks import Block, Overlay, format_interval
from advlens.reports.comparison import Group
from advlens.reports.subject import has_predicted_labels
from advlens.results.labels import format_name
from advlens.results.result import Chart

# From a measure to the stored table that has it.
_TABLE_NAMES = {
    "accuracy": "class_accuracy",
    "robust_accuracy": "class_robustness",
    "median_radius": "class_robustness",
}
_RATES = ("accuracy", "robust_accuracy")
_MAX_EXPANDED_ROWS = 24
_MAX_PLOTTED_CLASSES = 15


def build_class_block(groups: Sequence[Group]) -> Block | None:
    """Show each class's accuracy, robust accuracy and median radius. The result is None if no run stored them."""
    attacked_layers = {}
    for group in groups:
        for section in group.first.sections.values():
            if "class_robustness" in section.tables:
                attacked_layers[group] = section.layer
    layer = min(attacked_layers.values(), default=0)
    estimates = {group.name: _read_estimates(group, attacked_layers.get(group) == layer) for group in groups}
    measured_estimates = {name: table for name, table in estimates.items() if len(table)}
    if not measured_estimates:
        return None
    combined = pd.concat(measured_estimates, names=["run"]).reset_index("run").reset_index(drop=True)
    description = "Each estimate has its 95% interval and its number of texts."
    if any(len(group.runs) > 1 for group in groups):
        description = "For a group of seeds, an interval spans the lowest to the highest seed."
    if any(attacked_layers.values()):
        description += f" Results under attack are those at layer {layer} only."
    labels = {}
    if all(has_predicted_labels(group.first) for group in groups):
        labels["robust_accuracy"] = "prediction stability under attack"
        description += " A text's class is its clean prediction."
    block = Block("Results per class", description, exports={"class_results": combined}, question="robustness")

    block.charts.append(_build_rate_overlay(combined, list(estimates), labels))
    table = _format_estimates(combined, labels, has_several_groups=len(groups) > 1)
    if len(table) <= _MAX_EXPANDED_ROWS:
        block.expanded_tables.append(("", table))
    else:
        block.collapsed_tables.append(("Every class", table))
    return block


def _build_rate_overlay(estimates: pd.DataFrame, run_names: list[str], labels: dict[str, str]) -> Overlay:
    rates = estimates[estimates["measure"].isin(_RATES)]
    mean_rates = rates.groupby("class", sort=False)["value"].mean()
    caption = ""
    if len(mean_rates) > _MAX_PLOTTED_CLASSES:
        caption = f"The {_MAX_PLOTTED_CLASSES} of {len(mean_rates):,} classes with the lowest rates. The table has all."
        rates = rates[rates["class"].isin(mean_rates.nsmallest(_MAX_PLOTTED_CLASSES).index)]
    chart = Chart("", "class", "value", panel="measure", y_label="fraction of texts", percent=True, caption=caption)
    tables = {name: rates[rates["run"] == name].drop(columns="run") for name in run_names}
    return Overlay("classes", chart, tables, labels)


def _read_estimates(group: Group, includes_attack: bool) -> pd.DataFrame:
    """Return the columns `class`, `measure`, `n`, `value`, `value_low` and `value_high`."""
    tables = []
    for measure, table_name in _TABLE_NAMES.items():
        if table_name == "class_robustness" and not includes_attack:
            continue
        seed_tables = [run.table(table_name) for run in group.runs if run.has_table(table_name)]
        if not seed_tables or measure not in seed_tables[0]:
            continue
        columns = {measure: "value", f"{measure}_low": "value_low", f"{measure}_high": "value_high"}
        table = pd.concat(seed_tables)[["class", "n", *columns]].rename(columns=columns)
        if len(seed_tables) > 1:
            table = table.groupby("class", as_index=False, sort=False).agg(
                n=("n", "first"), value=("value", "mean"), value_low=("value", "min"), value_high=("value", "max")
            )
        tables.append(table.assign(measure=measure))
    return pd.concat(tables) if tables else pd.DataFrame()


def _format_estimates(estimates: pd.DataFrame, labels: dict[str, str], has_several_groups: bool) -> pd.DataFrame:
    records: dict[tuple[str, str], dict[str, str]] = {}
    class_order = pd.factorize(estimates["class"])[0].argsort(kind="stable")
    for row in estimates.iloc[class_order].to_dict("records"):
        record = records.setdefault((row["class"], row["run"]), {"class": row["class"]})
        if has_several_groups:
            record["run"] = row["run"]
        cell = format_interval(row["value"], row["value_low"], row["value_high"], percent=row["measure"] in _RATES)
        if row["measure"] in _RATES:
            cell += f", n = {row['n']:,}"
        record[format_name(row["measure"], labels)] = cell
    return pd.DataFrame(records.values())
