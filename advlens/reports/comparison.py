"""Groups of runs that differ only in their seed, and the joins between groups."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from advlens.reports.findings import format_evidence, get_interpretation
from advlens.reports.seed_intervals import Bounds, contains_all, estimate_over_seeds, get_column_bounds
from advlens.reports.settings import have_same_options
from advlens.results.findings import Finding
from advlens.results.result import Chart
from advlens.runs.migration import migrate_chart_labels
from advlens.runs.outcomes import Outcome, read_outcomes
from advlens.runs.reader import Run

FindingKey = tuple[str, int]  # the id, and the number of findings with that id so far in the run


@dataclass(frozen=True, eq=False)
class Group:
    """One run, or one experiment under several seeds."""

    name: str
    runs: list[Run]

    @property
    def first(self) -> Run:
        return self.runs[0]

    @cached_property
    def outcomes(self) -> dict[str, list[Outcome]]:
        """For each outcome id, the outcomes of the runs that have it."""
        outcomes: dict[str, list[Outcome]] = {}
        for run in self.runs:
            for outcome_id, outcome in read_outcomes(run).items():
                outcomes.setdefault(outcome_id, []).append(outcome)
        return outcomes

    def get_scalar_values(self, name: str) -> list[float]:
        """Return the scalar `name` of each run that has it."""
        return [run.scalars[name] for run in self.runs if name in run.scalars]

    def read_chart_table(self, chart: Chart) -> tuple[pd.DataFrame, bool]:
        """Read the table of `chart`. With several seeds, average the points that all of them have.

        Returns:
            The table, and whether its intervals are the seeds' minimum and maximum, not confidence intervals.
        """
        tables = [run.table(chart.table) for run in self.runs if run.has_table(chart.table)]
        if self.first.results_format == 1:
            tables = list(map(migrate_chart_labels, tables))
        if len(tables) == 1 or not chart.share_y:
            return tables[0], False
        if chart.table.endswith("radius_curve"):
            tables = _resample_curves(tables, chart)
        combined = pd.concat(tables)
        bounds = get_column_bounds(chart.y)
        if bounds is not None and not contains_all(bounds, combined[chart.y].tolist()):
            bounds = None
        return _average_points(combined, chart, len(tables), bounds), bounds is None

    def collect_findings(self, section_id: str | None = None) -> dict[FindingKey, Finding]:
        """Return the findings of one section, or of all. A claim is supported only if it is under every seed."""
        findings_by_key: dict[FindingKey, list[Finding]] = {}
        for run in self.runs:
            id_counts: Counter[str] = Counter()
            for section in run.sections.values():
                for finding in section.findings if section_id in (None, section.id) else ():
                    id_counts[finding.id] += 1
                    findings_by_key.setdefault((finding.id, id_counts[finding.id]), []).append(finding)
        return {key: self._merge_findings(findings) for key, findings in findings_by_key.items()}

    def _merge_findings(self, findings: list[Finding]) -> Finding:
        first = findings[0]
        if len(self.runs) == 1:
            return first
        seed_count = len(findings)  # a seed that predates the probe has no finding
        verdict_counts = Counter(finding.verdict for finding in findings)
        evidence = (
            f"{verdict_counts['supported']} of {seed_count} seeds support it. "
            f"The first: {format_evidence(first.evidence)}"
        )
        if verdict_counts[first.verdict] < seed_count:
            return replace(first, verdict="too little data", evidence=evidence)
        return replace(first, evidence=evidence)


@dataclass(frozen=True)
class ClaimRow:
    """One claim and how to read it, with each group's finding, or None where a group has none."""

    claim: str
    interpretation: str
    findings: list[Finding | None]


def merge_keys[Key](collections: Iterable[Iterable[Key]]) -> list[Key]:
    """Return the distinct members of all `collections`, in the order of their first occurrence."""
    keys: dict[Key, None] = {}
    for collection in collections:
        keys |= dict.fromkeys(collection)
    return list(keys)


def join_findings(groups: Sequence[Group], section_id: str | None = None) -> list[ClaimRow]:
    """Join the findings of one section, or of all, by id. The first run of the newest format gives the wording."""
    findings = {group: group.collect_findings(section_id) for group in groups}
    wordings: dict[FindingKey, Finding] = {}
    for group in sort_by_newest_format(groups):
        for key, finding in findings[group].items():
            wordings.setdefault(key, finding)

    rows = []
    for key in merge_keys(findings.values()):
        group_findings = [findings[group].get(key) for group in groups]
        rows.append(ClaimRow(wordings[key].claim, get_interpretation(wordings[key]), group_findings))
    return rows


def sort_by_newest_format(groups: Iterable[Group]) -> list[Group]:
    """Return `groups` in descending order of their stored format, and otherwise in the given order."""
    return sorted(groups, key=lambda group: -group.first.results_format)


def group_by_seed(runs: Sequence[Run]) -> list[Group]:
    """Group the `runs` that have the same command, held-out texts and options, and different seeds."""
    run_lists: list[list[Run]] = []
    for run in runs:
        for members in run_lists:
            if all(_differ_only_in_seed(run, member) for member in members):
                members.append(run)
                break
        else:
            run_lists.append([run])

    stems = list(map(_get_common_stem, run_lists))
    groups = []
    for stem, members in zip(stems, run_lists, strict=True):
        name = members[0].name
        if len(members) > 1:
            name = f"{stem if stems.count(stem) == 1 else name} ({len(members)} seeds)"
            members.sort(key=lambda run: -len(run.sections))  # the first run stands for the group
        groups.append(Group(name, members))
    return groups


def get_seed(run: Run) -> int | None:
    """Return the training seed of `run`, or None if its command has none."""
    return run.config.get("seed_everything")


def get_experiment_options(run: Run) -> dict[str, Any]:
    """Return the config of `run` without its seed and its W&B options."""
    return {name: value for name, value in run.config.items() if name not in ("seed_everything", "wandb")}


def _differ_only_in_seed(first: Run, second: Run) -> bool:
    """A repetition under the same seed is not an independent observation."""
    return (
        get_seed(first) != get_seed(second)
        and first.info["command"] == second.info["command"]
        and first.split_fingerprint == second.split_fingerprint
        and ("model" in first.config) == ("model" in second.config)  # no version lacks this option
        and have_same_options(get_experiment_options(first), get_experiment_options(second))
    )


def _get_common_stem(runs: list[Run]) -> str:
    """Return "robust" for "robust-seed0" and "robust-seed1", or the first name if the runs share no such stem."""
    stems = {re.sub(r"[-_/ ]*(seed[-_=]?)?\d+$", "", run.name) for run in runs}
    if len(stems) == 1:
        return stems.pop() or runs[0].name
    return runs[0].name


def _resample_curves(tables: list[pd.DataFrame], chart: Chart) -> list[pd.DataFrame]:
    """Interpolate curves that have their own `x` values at those of the longest. A curve is constant after its end."""
    longest_table = max(tables, key=lambda table: table[chart.x].max())
    resampled_tables = []
    for table in tables:
        values = np.interp(longest_table[chart.x], table[chart.x], table[chart.y])
        resampled_tables.append(longest_table.assign(**{chart.y: values}))
    return resampled_tables


def _average_points(combined: pd.DataFrame, chart: Chart, seed_count: int, bounds: Bounds | None) -> pd.DataFrame:
    key_columns = list(filter(None, [chart.x, chart.series, chart.panel]))
    null_columns = combined.columns.intersection([f"{chart.null}_low", f"{chart.null}_high"])
    records = []
    for _, points in combined.groupby(key_columns, sort=False):
        if len(points) == seed_count:
            estimate = estimate_over_seeds(points[chart.y].tolist(), bounds)
            records.append({**points.iloc[0], **points[null_columns].mean(), **estimate.to_columns(chart.y)})
    if not records:
        return combined.iloc[:0]
    return pd.DataFrame(records)
