"""Group metrics as a result. Group names come from the dataset, so no scalar has one and their tables are private."""

import math

import pandas as pd

from advlens.bias.group_metrics import GroupMetrics
from advlens.results.findings import Evidence, Finding, Hypothesis, Quantity, decide_findings
from advlens.results.result import Answer, Chart, Result
from advlens.statistics import ALPHA

_METRIC_NAMES = {
    "accuracy": "accuracy",
    "tpr": "true positive rate",
    "fpr": "false positive rate",
    "robust_accuracy": "robust accuracy",
    "selection_rate": "rate of predicting a class",
}
_CLAIMS = {
    "accuracy": "Accuracy differs between groups, by more than their class proportions explain",
    "tpr": "The true positive rates differ between groups",
    "fpr": "The false positive rates differ between groups, by more than their class proportions explain",
    "robust_accuracy": "{} differs between groups, by more than their class proportions explain",
    "selection_rate": "The predicted classes differ between groups",
}
_ERROR_INTERPRETATION = (
    "The gap is the best minus the worst group, and the controls are groups shuffled within each class. "
    "A difference shows unequal errors, not their cause."
)
_SELECTION_INTERPRETATION = "Without labels, this may be a bias of the model or a real difference between the texts."
_MIN_GROUP_SIZE = 30  # the interval of a smaller group's accuracy is wider than about ±15 points
_MAX_PLOTTED_GROUP_COUNT = 12


def build_group_result(metrics: GroupMetrics) -> Result:
    """Return the scalars, tables, charts and findings of `metrics`."""
    scalars: dict[str, float] = {}
    labels = {}
    for metric, gap in metrics.gaps.iterrows():
        name = f"{metric}_gap"
        scalars |= {name: gap.gap, f"{name}_low": gap.gap_low, f"{name}_high": gap.gap_high, f"{name}_p": gap.p_holm}
        labels[name] = f"gap in {_get_metric_name(metrics, metric)}"
        labels[metric] = _get_metric_name(metrics, metric)

    plotted_rates, rate_name = _build_plotted_rates(metrics)
    has_series = plotted_rates.metric.nunique() > 1
    rate_chart = Chart(
        table="group_rates",
        x="group",
        y="rate",
        series="metric" if has_series else None,
        y_label=rate_name,
        percent=True,
        caption="Each group's rate with its 95% interval, the largest group first.",
    )
    gap_chart = Chart(
        table="group_gaps",
        x="metric",
        y="gap",
        null="null",
        percent=True,
        caption="The highest minus the lowest group. Grey is the range that shuffled groups give.",
    )
    return Result(
        scalars=scalars,
        tables={
            "groups": metrics.by_group,
            "group_gaps": metrics.gaps.reset_index(),
            "group_classes": metrics.by_class,
            "group_class_gaps": metrics.class_gaps,
            "group_rates": plotted_rates,
        },
        figures={"groups": rate_chart, "group_gaps": gap_chart},
        findings=_decide_group_findings(metrics),
        notes=_create_notes(metrics),
        shown=["groups"],
        label_columns={"group_gaps": ["metric"], "group_class_gaps": ["class"]},
        labels=labels,
        answer=Answer("bias", _format_answer(metrics), "groups"),
    )


def _get_metric_name(metrics: GroupMetrics, metric: str) -> str:
    if metric == "robust_accuracy" and not metrics.has_labels:
        return "prediction stability"
    return _METRIC_NAMES[metric]


def _build_plotted_rates(metrics: GroupMetrics) -> tuple[pd.DataFrame, str]:
    """Return the rates of the largest groups in long format, and their axis label."""
    if metrics.has_labels:
        table = metrics.by_group[metrics.by_group.compared]
        plotted_metrics = ["accuracy", "robust_accuracy"]
        rate_name = "accuracy"
    else:
        class_name = metrics.class_gaps["class"][metrics.class_gaps.selection_rate_gap.round(9)[::-1].idxmax()]
        table = metrics.by_class[metrics.by_class["class"] == class_name]
        plotted_metrics = ["selection_rate"]
        rate_name = f"predicted as {class_name!r}"
    table = table.head(_MAX_PLOTTED_GROUP_COUNT)
    parts = []
    for metric in filter(table.__contains__, plotted_metrics):
        rates = {"rate": table[metric], "rate_low": table[f"{metric}_low"], "rate_high": table[f"{metric}_high"]}
        parts.append(pd.DataFrame({"group": table.group, "metric": metric, **rates}))
    return pd.concat(parts, ignore_index=True).dropna(), rate_name


def _decide_group_findings(metrics: GroupMetrics) -> list[Finding]:
    hypotheses = []
    for metric, gap in metrics.gaps.iterrows():
        if math.isnan(gap.p_holm) and not math.isnan(gap.p_value):
            continue  # not in the family of tests
        evidence = Evidence(reason="not measured: fewer than two groups have texts to compare")
        if not math.isnan(gap.p_value):
            ranges = {"low": gap.gap_low, "high": gap.gap_high, "null_low": gap.null_low, "null_high": gap.null_high}
            quantity = Quantity("gap", gap.gap, "fraction", **ranges)
            evidence = Evidence([quantity], "permutation test", gap.p_value, sample_count=int(gap.n))
        hypotheses.append(
            Hypothesis(
                id=f"groups/{metric}",
                claim=_CLAIMS[metric].format(_get_metric_name(metrics, metric).capitalize()),
                evidence=evidence,
                enough_data=_has_enough_data(metrics, metric),
                interpretation=_SELECTION_INTERPRETATION if metric == "selection_rate" else _ERROR_INTERPRETATION,
            )
        )
    return decide_findings(hypotheses)


def _has_enough_data(metrics: GroupMetrics, metric: str) -> bool:
    return len(_select_large_groups(metrics, metric)) >= 2 and (metric == "selection_rate" or _shares_a_class(metrics))


def _select_large_groups(metrics: GroupMetrics, metric: str) -> pd.DataFrame:
    sizes = metrics.by_group["attacked" if metric == "robust_accuracy" else "n"]
    return metrics.by_group[(sizes >= _MIN_GROUP_SIZE) & metrics.by_group.compared]


def _shares_a_class(metrics: GroupMetrics) -> bool:
    return bool((metrics.by_class.n > 0).groupby(metrics.by_class["class"]).sum().max() >= 2)


def _format_answer(metrics: GroupMetrics) -> str:
    gaps = metrics.gaps
    significant_metrics = list(gaps.index[gaps.p_holm < ALPHA])
    default_metric = "accuracy" if metrics.has_labels else "selection_rate"
    metric = next(iter(significant_metrics), default_metric)
    if significant_metrics:
        verdict = f"The {_get_metric_name(metrics, metric)} differs between groups"
    elif _has_enough_data(metrics, metric):
        verdict = f"No significant difference between groups in {_get_metric_name(metrics, metric)}"
    else:
        return "Too little data to compare the groups."

    if metric in metrics.by_group and _has_enough_data(metrics, metric):
        # The extremes of all groups would mostly be those of the smallest.
        rates = _select_large_groups(metrics, metric).set_index("group")[metric].sort_values()
        return f"{verdict}: {rates.iloc[0]:.1%} for {rates.index[0]}, and {rates.iloc[-1]:.1%} for {rates.index[-1]}."
    gap, chance_gap = 100 * gaps.loc[metric, ["gap", "null_high"]]
    return f"{verdict}: the gap is {gap:.1f} points, and shuffled groups give up to {chance_gap:.1f}."


def _create_notes(metrics: GroupMetrics) -> list[str]:
    groups = metrics.by_group[metrics.by_group.compared]
    notes = [f"On {groups.n.sum():,} texts in {len(groups):,} groups."]
    if metrics.ungrouped_count:
        notes.append(f"Texts without a group, which are left out: {metrics.ungrouped_count:,}.")
    if excluded_count := len(metrics.by_group) - len(groups):
        notes.append(f"Groups below probes.groups.min_group_size, which are listed only: {excluded_count:,}.")
    if small_count := int((groups.n < _MIN_GROUP_SIZE).sum()):
        notes.append(
            f"Groups of fewer than {_MIN_GROUP_SIZE} texts: {small_count:,}. They widen the gaps and their intervals "
            "by chance, while the tests allow for size. Set probes.groups.min_group_size to leave them out."
        )
    if len(groups) > _MAX_PLOTTED_GROUP_COUNT:
        notes.append(f"The figure shows the {_MAX_PLOTTED_GROUP_COUNT} largest groups.")
    if not metrics.has_labels:
        notes.append("The texts have no labels, so accuracy and error rates are not measured.")
    elif undefined_count := int(metrics.class_gaps.tpr_gap.isna().sum()):
        notes.append(f"Classes with texts in fewer than two groups, which have no TPR gap: {undefined_count:,}.")
    return notes
