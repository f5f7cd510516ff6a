"""Clean accuracy against accuracy under attack, with one point per group of seeds."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from advlens.io.configs import flatten_config
from advlens.reports.blocks import ABSENT, Block, Overlay, format_interval
from advlens.reports.comparison import Group, get_experiment_options, merge_keys
from advlens.reports.seed_intervals import estimate_over_seeds
from advlens.reports.settings import describe_setting_differences, have_same_options
from advlens.results.plots import POINT_LABEL_COLUMN
from advlens.results.result import Chart
from advlens.statistics import Estimate

# From the end of a scalar's name, which a probe's prefix may precede, to its axis label.
_ATTACKED_SCALARS = {"robust_accuracy": "robust accuracy", "attack/accuracy": "accuracy under the word attack"}


@dataclass(frozen=True)
class Series:
    """Groups that differ only in the swept option, in ascending order of it, with a label for each."""

    name: str
    groups: list[Group]
    point_labels: list[str]


def build_tradeoff_block(groups: Sequence[Group]) -> Block | None:
    """Build one figure for each attack that two or more of `groups` measured, or return None if there is none."""
    groups = [group for group in groups if group.get_scalar_values("accuracy")]
    block = Block("Clean against robust accuracy", question="robustness")
    table = pd.DataFrame({"": [group.name for group in groups]})
    table["clean accuracy"] = [_format_estimate(group, "accuracy") for group in groups]
    for name, label in _find_attacked_scalars(groups).items():
        measured_groups = [group for group in groups if group.get_scalar_values(name)]
        if len(measured_groups) < 2:
            continue
        option, all_series = group_into_series(measured_groups)
        caption = "Bars span the lowest to the highest seed, or the 95% interval of a single run."
        if option is not None:
            caption += f" Lines join runs that differ only in {option}, whose value labels each point."
        chart = Chart("", "robust_accuracy", "accuracy", x_label=label, y_label="clean accuracy", caption=caption)
        tables = {series.name: build_series_table(series, name) for series in all_series}
        block.charts.append(Overlay(f"tradeoff_{name}", chart, tables))
        block.warnings.extend(_describe_mismatches(measured_groups, name, label))
        table[label] = [_format_estimate(group, name) for group in groups]
    if not block.charts:
        return None
    block.expanded_tables.append(("", table))
    return block


def _find_attacked_scalars(groups: Sequence[Group]) -> dict[str, str]:
    labels = {}
    for name in merge_keys(group.first.scalars for group in groups):
        for suffix, label in _ATTACKED_SCALARS.items():
            if name == suffix:
                labels[name] = label
            elif name.endswith(suffix) and "/" not in name.removesuffix(suffix):  # a prefix has no slash
                labels[name] = f"{label} ({name.removesuffix(suffix).strip('_-')})"
    return labels


def group_into_series(groups: Sequence[Group]) -> tuple[str | None, list[Series]]:
    """Return the numeric option that joins `groups` into the fewest series, if any joins two, and those series."""
    best_option = None
    best_series = [Series(group.name, [group], [""]) for group in groups]
    options = {group: flatten_config(get_experiment_options(group.first)) for group in groups}
    for option in merge_keys(options.values()):
        values: dict[Group, Any] = {group: options[group].get(option) for group in groups}
        if len(set(map(repr, values.values())) - {"None"}) < 2:
            continue
        series_groups = _join_groups(values, option)
        if len(series_groups) >= len(best_series):
            continue
        best_option = option
        best_series = []
        for members in series_groups:
            if len(members) == 1:
                best_series.append(Series(members[0].name, members, [""]))
                continue
            members.sort(key=values.__getitem__)
            best_series.append(Series(_name_series(members), members, [f"{values[group]:g}" for group in members]))
    return best_option, best_series


def _join_groups(values: dict[Group, Any], option: str) -> list[list[Group]]:
    """Partition the groups, joining those that differ only in `option` and have numbers as its `values`."""
    other_options = {}
    partition: list[list[Group]] = []
    for group, value in values.items():
        if type(value) not in (int, float):
            partition.append([group])
            continue
        other_options[group] = _remove_option(get_experiment_options(group.first), option)
        for members in partition:
            if members[0] in other_options and have_same_options(other_options[members[0]], other_options[group]):
                members.append(group)
                break
        else:
            partition.append([group])
    return partition


def _remove_option(config: dict[str, Any], option: str) -> dict[str, Any]:
    """Return a copy of the nested `config` without the `option` that `flatten_config` named."""
    remaining = {}
    for name, value in config.items():
        if isinstance(value, dict) and (name == "init_args" or option.startswith(f"{name}.")):
            remaining[name] = _remove_option(value, option.removeprefix(f"{name}."))
        elif name != option:
            remaining[name] = value
    return remaining


def _name_series(groups: Sequence[Group]) -> str:
    """Return "robust" for "robust,eps=0.1" and "robust,eps=0.2", as `study` names them."""
    first_parts, last_parts = [re.split(r"(?=,|-seed\d+$| \(\d+ seeds\)$)", groups[index].name) for index in (0, -1)]
    if first_parts[0] != last_parts[0]:
        return f"{groups[0].name} to {groups[-1].name}"
    return "".join(part for part in first_parts if part in last_parts)


def build_series_table(series: Series, scalar_name: str) -> pd.DataFrame:
    """Return the clean accuracy and the scalar `scalar_name`, as `robust_accuracy`, of each group in `series`."""
    records = []
    for group, point_label in zip(series.groups, series.point_labels, strict=True):
        record: dict[str, str | float] = {"group": group.name, POINT_LABEL_COLUMN: point_label}
        record |= _estimate_scalar(group, scalar_name).to_columns("robust_accuracy")
        records.append(record | _estimate_scalar(group, "accuracy").to_columns("accuracy"))
    return pd.DataFrame(records)


def _estimate_scalar(group: Group, name: str) -> Estimate:
    values = group.get_scalar_values(name)
    if len(values) > 1:
        return estimate_over_seeds(values, bounds=None)
    scalars = next(run.scalars for run in group.runs if name in run.scalars)
    return Estimate(values[0], scalars.get(f"{name}_low", math.nan), scalars.get(f"{name}_high", math.nan), 1)


def _format_estimate(group: Group, name: str) -> str:
    if not group.get_scalar_values(name):
        return ABSENT
    estimate = _estimate_scalar(group, name)
    label = "seeds span " if estimate.n > 1 else ""
    return format_interval(estimate.value, estimate.low, estimate.high, percent=True, label=label)


def _describe_mismatches(groups: Sequence[Group], outcome_id: str, label: str) -> list[str]:
    baseline, *other_groups = groups
    warnings = []
    for group in other_groups:
        differences = []
        if outcome_id in group.outcomes and outcome_id in baseline.outcomes:
            differences = describe_setting_differences(group.outcomes[outcome_id][0], baseline.outcomes[outcome_id][0])
        if group.first.split_fingerprint != baseline.first.split_fingerprint:
            differences.append("the texts differ")
        if differences:
            warnings.append(
                f"The {label} of {group.name} is not comparable with {baseline.name}: {', '.join(differences)}."
            )
    return warnings
