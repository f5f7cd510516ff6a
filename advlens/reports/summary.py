"""The warnings and headline sentences at the top of a report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import pandas as pd

from advlens.reports.comparison import Group, group_by_seed
from advlens.reports.findings import format_count, format_p
from advlens.reports.seed_intervals import FRACTION_BOUNDS
from advlens.reports.settings import describe_setting_differences
from advlens.runs.outcomes import Outcome
from advlens.runs.reader import Run
from advlens.statistics import ALPHA, compute_mcnemar_p_value, compute_welch_p_value, estimate_mean


@dataclass(frozen=True)
class ReportSummary:
    """What the report, and the console at the end of a run, state first."""

    warnings: list[str] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        """Return the warnings and the sentences as console lines."""
        return [f"Warning: {warning}" for warning in self.warnings] + self.sentences


def build_summary(runs: Sequence[Run]) -> ReportSummary:
    """Summarise `runs`. Each run, or group of seeds, after the first is compared with the first."""
    summary = ReportSummary()
    for run in runs:
        label = f"{run.name}: " if len(runs) > 1 else ""
        for warning in _collect_warnings(run):
            summary.warnings.append(label + warning)

    baseline, *other_groups = group_by_seed(runs)
    if not other_groups:
        for outcomes in baseline.outcomes.values():
            summary.sentences.append(f"The {outcomes[0].name} is {describe_rate(outcomes)}.")
        if len(runs) == 1:
            summary.sentences.extend(_collect_section_summaries(runs[0]))
        return summary

    for group in other_groups:
        _add_comparison(summary, group, baseline)
    if len(runs) == 2:
        for run in runs:
            for sentence in _collect_section_summaries(run):
                summary.sentences.append(f"{run.name}: {sentence}")
    if not summary.sentences:
        summary.sentences.append("These runs share no outcome that can be tested text by text.")
    return summary


def _collect_warnings(run: Run) -> list[str]:
    warnings = [f"{error}." for error in run.info.get("errors", [])]
    if run.info["state"] == "failed":
        warnings.append("This run failed.")
    elif run.info["state"] == "running":
        warnings.append("This run is unfinished.")
    for section in run.sections.values():
        warnings.extend(section.warnings)
    return warnings


def _collect_section_summaries(run: Run) -> list[str]:
    return [section.summary for section in run.sections.values() if section.summary]


def _add_comparison(summary: ReportSummary, group: Group, baseline: Group) -> None:
    has_same_texts = group.first.split_fingerprint == baseline.first.split_fingerprint
    if not has_same_texts:
        summary.warnings.append(
            f"{group.name} and {baseline.name} were scored on different texts, so no difference is tested."
        )

    for outcome_id, outcomes in group.outcomes.items():
        if outcome_id not in baseline.outcomes:
            continue
        baseline_outcomes = baseline.outcomes[outcome_id]
        differences = describe_setting_differences(outcomes[0], baseline_outcomes[0])
        if differences:
            summary.warnings.append(
                f"The {outcomes[0].name} of {group.name} is not tested against {baseline.name}, "
                f"because their settings differ: {', '.join(differences)}."
            )
            summary.sentences.append(
                f"For {group.name}, the {outcomes[0].name} is {describe_rate(outcomes)}. "
                f"For {baseline.name}, the {baseline_outcomes[0].name} is {describe_rate(baseline_outcomes)}."
            )
        elif len(group.runs) == len(baseline.runs) == 1:
            summary.sentences.append(_compare_runs(group, baseline, outcome_id))
        else:
            summary.sentences.append(_compare_seed_groups(group, baseline, outcome_id))

    for present, absent in [(group, baseline), (baseline, group)]:
        unmatched_names = []
        for outcome_id, outcomes in present.outcomes.items():
            if outcome_id not in absent.outcomes:
                unmatched_names.append(outcomes[0].name)
        if unmatched_names:
            summary.warnings.append(
                f"Measured for {present.name} but not for {absent.name}, so not compared: {'; '.join(unmatched_names)}."
            )


def describe_difference(group: Group, baseline: Group, outcome_id: str) -> str:
    """Return the test of one outcome against `baseline`, or an empty string if the groups cannot be compared."""
    outcomes = group.outcomes[outcome_id]
    baseline_outcomes = baseline.outcomes[outcome_id]
    has_same_texts = group.first.split_fingerprint == baseline.first.split_fingerprint
    if not has_same_texts or describe_setting_differences(outcomes[0], baseline_outcomes[0]):
        return ""
    if len(group.runs) == len(baseline.runs) == 1:
        values, baseline_values, sample_count = _align_outcomes(outcomes[0], baseline_outcomes[0])
        if not sample_count:
            return ""
        difference = (values.sum() - baseline_values.sum()) / sample_count
        p_value = compute_mcnemar_p_value(values, baseline_values)
        return _describe_test(difference, p_value, format_count(sample_count, outcomes[0].sample_unit))
    p_value = compute_welch_p_value(_compute_rates(outcomes), _compute_rates(baseline_outcomes))
    if math.isnan(p_value):
        return ""
    difference = compute_mean_rate(outcomes) - compute_mean_rate(baseline_outcomes)
    return _describe_test(difference, p_value, "Welch's test over seeds")


def compute_mean_rate(outcomes: Sequence[Outcome]) -> float:
    """Return the mean of the rates of `outcomes`, one per seed."""
    return fmean(_compute_rates(outcomes))


def _compare_runs(group: Group, baseline: Group, outcome_id: str) -> str:
    (outcome,) = group.outcomes[outcome_id]
    (baseline_outcome,) = baseline.outcomes[outcome_id]
    name = _get_current_name(outcome, baseline_outcome)
    test = describe_difference(group, baseline, outcome_id)
    if not test:
        return (
            f"The {name} is {describe_rate([outcome])} for {group.name} "
            f"and {describe_rate([baseline_outcome])} for {baseline.name}."
        )
    values, baseline_values, sample_count = _align_outcomes(outcome, baseline_outcome)
    rate = values.sum() / sample_count
    baseline_rate = baseline_values.sum() / sample_count
    return f"The {name} is {rate:.1%} for {group.name} and {baseline_rate:.1%} for {baseline.name}: {test}."


def _align_outcomes(first: Outcome, second: Outcome) -> tuple[pd.Series, pd.Series, int]:
    """Return both outcomes' values on the same rows, and the number of those rows to which both apply."""
    values, second_values = first.values.align(second.values, join="inner")
    if first.applicable is not None and second.applicable is not None:
        applicable, second_applicable = first.applicable.align(second.applicable, join="inner")
        mask = (applicable & second_applicable).to_numpy()
        return values[mask], second_values[mask], int(mask.sum())
    # Format 1 stores how many texts a swap changed, but not which. Unchanged texts are false in both runs, and so do
    # not affect McNemar's test; the rates are comparable only if the runs evaluated and changed as many texts.
    if len(values) == len(first.values) == len(second.values) and first.sample_count == second.sample_count:
        return values, second_values, first.sample_count
    return values, second_values, 0


def _compare_seed_groups(group: Group, baseline: Group, outcome_id: str) -> str:
    outcomes = group.outcomes[outcome_id]
    baseline_outcomes = baseline.outcomes[outcome_id]
    mean = estimate_mean(_compute_rates(outcomes), FRACTION_BOUNDS)
    baseline_mean = estimate_mean(_compute_rates(baseline_outcomes), FRACTION_BOUNDS)
    sentence = (
        f"The {_get_current_name(outcomes[0], baseline_outcomes[0])} "
        f"is {mean:.1%}{_describe_subset(outcomes[0])} for {group.name} "
        f"and {baseline_mean:.1%}{_describe_subset(baseline_outcomes[0])} for {baseline.name}"
    )
    if test := describe_difference(group, baseline, outcome_id):
        sentence += f": {test}"
    return sentence + "."


def _get_current_name(outcome: Outcome, baseline: Outcome) -> str:
    return baseline.name if outcome.is_migrated else outcome.name


def _compute_rates(outcomes: Sequence[Outcome]) -> list[float]:
    return [float(outcome.values.sum() / outcome.sample_count) for outcome in outcomes]


def describe_rate(outcomes: Sequence[Outcome]) -> str:
    """Describe one run's rate, or the mean of several seeds' rates."""
    first = outcomes[0]
    if len(outcomes) == 1:
        return f"{first.estimate_rate():.1%} on {format_count(first.sample_count, first.sample_unit)}"
    return f"{estimate_mean(_compute_rates(outcomes), FRACTION_BOUNDS):.1%}{_describe_subset(first)} over seeds"


def _describe_subset(outcome: Outcome) -> str:
    if outcome.sample_count == len(outcome.values) and outcome.sample_unit == "texts":
        return ""
    return f" on {format_count(outcome.sample_count, outcome.sample_unit)}"


def _describe_test(difference: float, p_value: float, basis: str) -> str:
    conclusion = "no clear difference"
    if p_value < ALPHA:
        conclusion = f"{abs(difference) * 100:.1f} points {'higher' if difference > 0 else 'lower'}"
    return f"{conclusion} ({format_p(p_value)}, {basis})"
