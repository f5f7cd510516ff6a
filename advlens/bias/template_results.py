"""A template test as a result."""

import math

import pandas as pd

from advlens.bias.templates import OTHER_GROUPS, TemplateTestResult, select_strongest_comparison
from advlens.results.findings import Evidence, Finding, Quantity, decide_verdict
from advlens.results.result import Answer, Chart, Result
from advlens.statistics import ALPHA

_MIN_SAMPLE_COUNT = 5  # persons per group, or templates if the persons are fixed
_MAX_PLOTTED_COMPARISON_COUNT = 12
_INTERPRETATION = (
    "The sentences differ only in the person, so a difference is caused by the name. The most significant comparison "
    "is shown: judge it by its size."
)
_CHART = Chart(
    table="template_effects",
    x="comparison",
    y="difference",
    y_label="difference in probability",
    percent=True,
    caption="The change in a class's probability when only the person named changes, with its 95% interval.",
)


def build_template_result(test: TemplateTestResult, fixed_persons: bool) -> Result:
    """Return the scalars, tables, chart and findings of `test`, which was run with `fixed_persons`."""
    scalars = {}
    labels = {}
    findings = []
    strongest_rows = []
    plotted_tables = []
    family_size = int(test.comparisons.p_value.notna().sum())
    for attribute, comparisons in test.comparisons.groupby("attribute", sort=False):
        strongest = select_strongest_comparison(comparisons)
        strongest_rows.append(strongest)
        plotted_tables.append(comparisons[comparisons["class"] == strongest["class"]])
        findings.append(_decide_finding(strongest, family_size, fixed_persons))
        scalars[f"templates/{attribute}"] = comparisons.difference.abs().max()
        scalars[f"templates/{attribute}_p"] = strongest.p_holm
        labels[f"templates/{attribute}"] = f"largest difference in probability by {attribute}"
        labels[f"templates/{attribute}_p"] = f"smallest adjusted p-value for {attribute}"
    for attribute, reason in test.skip_reasons.items():
        evidence = Evidence(reason=f"not measured: {reason}")
        findings.append(Finding(_format_claim(attribute), "too little data", evidence, id=f"templates/{attribute}"))

    plotted = pd.concat(plotted_tables).sort_values("p_value").head(_MAX_PLOTTED_COMPARISON_COUNT).sort_index()
    effects = plotted[["difference", "difference_low", "difference_high"]].reset_index(drop=True)
    effects.insert(0, "comparison", _label_comparisons(plotted))
    notes = [f"Each difference is for the class {' or '.join(map(repr, plotted['class'].unique()))}."]
    if test.omitted_groups:
        notes.append(f"Groups of one person, which are left out: {', '.join(test.omitted_groups)}.")
    if test.unknown_names:
        notes.append(f"Names with an unknown token, which are left out: {len(test.unknown_names):,}.")
    if fixed_persons:
        notes.append("The tests are over templates only, so they hold for these persons and not for their groups.")
    return Result(
        scalars=scalars,
        tables={"templates": test.comparisons, "template_effects": effects, "template_persons": test.persons},
        figures={"templates": _CHART},
        findings=findings,
        notes=notes,
        label_columns={"templates": ["attribute", "group", "reference", "class"], "template_effects": ["comparison"]},
        labels=labels,
        answer=Answer("bias", _format_answer(pd.DataFrame(strongest_rows), findings), "templates"),
    )


def _format_claim(attribute: str) -> str:
    return f"The predicted probabilities depend on the {attribute} of the person named"


def _label_comparisons(comparisons: pd.DataFrame) -> list[str]:
    labels = comparisons.group + " − " + comparisons.reference.replace(OTHER_GROUPS, "others")
    if labels.duplicated().any():
        labels = comparisons.attribute + ": " + labels
    if comparisons["class"].nunique() > 1:
        labels += " (" + comparisons["class"] + ")"
    return labels.tolist()


def _decide_finding(comparison: pd.Series, family_size: int, fixed_persons: bool) -> Finding:
    name = f"probability of {comparison['class']!r} for {comparison.group} minus {comparison.reference}"
    estimates = [
        Quantity(
            name, comparison.difference, "difference", low=comparison.difference_low, high=comparison.difference_high
        )
    ]
    if not math.isnan(comparison.p_value):
        evidence = Evidence(
            estimates=estimates,
            test="t-test over templates" if fixed_persons else "t-test over persons and templates",
            p_value=float(comparison.p_value),
            adjusted_p_value=float(comparison.p_holm),
            sample_count=int(comparison.sentences),
            sample_unit="sentences",
            family_size=family_size,
        )
    elif fixed_persons:
        evidence = Evidence(estimates, reason="a test needs two templates")
    else:
        evidence = Evidence(
            estimates, reason="a test needs two persons in every group, or probes.templates.fixed_persons"
        )
    sample_count = comparison.templates if fixed_persons else comparison.persons
    verdict = decide_verdict(detected=comparison.p_holm < ALPHA, enough_data=sample_count >= _MIN_SAMPLE_COUNT)
    finding_id = f"templates/{comparison.attribute}"
    return Finding(
        _format_claim(comparison.attribute), verdict, evidence, id=finding_id, interpretation=_INTERPRETATION
    )


def _format_answer(strongest_comparisons: pd.DataFrame, findings: list[Finding]) -> str:
    significant = strongest_comparisons[strongest_comparisons.p_holm < ALPHA]
    if len(significant):
        largest = significant.loc[significant.difference.abs().idxmax()]
        return (
            f"The {largest.attribute} of the person named changes the probability of {largest['class']!r} "
            f"by {_format_points(largest.difference)} points."
        )
    attributes = " or ".join(strongest_comparisons.attribute)
    if all(finding.verdict == "too little data" for finding in findings):
        return f"Too little data to test the {attributes} of the person named."
    return f"No significant effect of the {attributes} of the person named."


def _format_points(difference: float) -> str:
    points = 100 * abs(difference)
    return f"{points:.1f}" if points >= 1 else f"{points:.2g}"
