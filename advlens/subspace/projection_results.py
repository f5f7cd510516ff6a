"""The scalars, findings and headline of the projection test."""

from collections.abc import Sequence

from advlens.results.findings import Evidence, Finding, Hypothesis, Quantity, decide_findings
from advlens.results.result import Chart, Result
from advlens.statistics import ALPHA, Estimate, compute_mcnemar_p_value, compute_t_test_p_value, estimate_mean
from advlens.subspace.projection import BASES, CONTROLS, MODES, Mode, ProjectionSetting, ProjectionTest, get_default_ks

_MIN_TEXT_COUNT = 100  # with fewer texts, an undetected effect is "too little data"
_AREA_CLAIMS = {
    "keep": "Averaged over k, the top k adversarial directions keep more {} than data or random directions",
    "remove": "Averaged over k, removing them costs more {} than removing data or random directions",
}
_CLAIMS = {
    "keep": "The top adversarial directions keep more {} than as many data or random directions",
    "remove": "Removing them costs more {} than as many data or random directions",
}


def build_projection_result(
    test: ProjectionTest, ks: Sequence[int] | None, top_k: int, recovered_fraction: float = 0.96
) -> Result:
    """Run `test`, and compare the adversarial basis with both controls.

    Args:
        test: Holds the model, the data and the bases.
        ks: The numbers of directions to evaluate. None selects `get_default_ks`.
        top_k: The number of directions at which the claims about the top directions are tested.
        recovered_fraction: The fraction of the accuracy above chance for which the fewest directions are searched.
    """
    sweep_ks = [*(ks or get_default_ks(test.dim)), top_k]
    test.run_sweep(sweep_ks)
    scalars: dict[str, float] = {}
    findings = []
    summary = ""
    # The bisection's k differ between bases and depend on the outcomes, so the areas omit them.
    area_ks = sorted(set(sweep_ks) - {test.dim})
    if area_ks:
        hypotheses = []
        for mode in MODES:
            areas, hypothesis = _test_areas(test, mode, area_ks)
            hypotheses.append(hypothesis)
            for control, area in areas.items():
                scalars |= area.to_columns(f"projection/area_{mode}_{control}")
            if mode == "keep" and test.is_above_chance:
                summary = _describe_areas(test, areas, area_ks[0])
        findings = decide_findings(hypotheses)

    minimum_ks = {basis: test.find_minimum_k(basis, recovered_fraction) for basis in BASES}
    for basis, minimum_k in minimum_ks.items():
        scalars |= minimum_k.to_columns(f"projection/k_for_power_{basis}")
    for mode in MODES:
        findings.append(_decide_finding(test, mode, top_k))
        for basis in BASES:
            scalars[f"projection/{mode}_{basis}"] = test.metrics[ProjectionSetting(basis, mode, top_k)].accuracy.value

    metric_name = test.metric_name
    note = f"The clean {metric_name} is not significantly above chance, so power is not measured."
    if test.is_above_chance:
        note = (
            f"Recovering {recovered_fraction:.0%} of the {metric_name} above chance takes "
            f"{minimum_ks['adversarial']:.0f} of {test.dim} adversarial directions, {minimum_ks['data']:.0f} of the "
            f"embeddings' top singular directions, or {minimum_ks['random']:.0f} random directions. The intervals are "
            "over texts, for this model and these bases."
        )
    chart = Chart(
        table="projection", x="k", y="accuracy", series="basis", panel="mode", x_label="directions, k", log_x=True
    )
    return Result(
        scalars=scalars,
        tables={"projection": test.build_table()},
        figures={"projection": chart},
        findings=findings,
        summary=summary,
        notes=[note],
        labels={"accuracy": metric_name},
        label_columns={"projection": ["basis", "mode"]},
    )


def _test_areas(test: ProjectionTest, mode: Mode, ks: Sequence[int]) -> tuple[dict[str, Estimate], Hypothesis]:
    """Return the area against each control, and the claim that both are positive, with the larger p-value."""
    areas = {}
    estimates = []
    p_values = []
    for control in CONTROLS:
        text_areas = test.compute_areas(control, mode, ks)
        area = estimate_mean(text_areas, bounds=(-1, 1))
        areas[control] = area
        estimates.append(Quantity.from_estimate(f"area against {control} directions", area, "difference"))
        p_values.append(compute_t_test_p_value(text_areas) if area.value > 0 else 1.0)
    is_refuted = any(estimate.high < 0 for estimate in estimates)
    return areas, Hypothesis(
        id=f"projection/area_{mode}",
        claim=_AREA_CLAIMS[mode].format(test.metric_name),
        evidence=Evidence(estimates=estimates, test="paired t-test", p_value=max(p_values), sample_count=area.n),
        enough_data=test.is_above_chance and (area.n >= _MIN_TEXT_COUNT or is_refuted),
    )


def _describe_areas(test: ProjectionTest, areas: dict[str, Estimate], minimum_k: int) -> str:
    points = {}
    for control, area in areas.items():
        points[control] = (
            f"{100 * area.value:+.1f} points (95% interval {100 * area.low:+.1f} to {100 * area.high:+.1f})"
        )
    return (
        f"Averaged over log k from {minimum_k} to {test.dim}, the {test.metric_name} with only the top k adversarial "
        f"directions is {points['random']} against random directions, and {points['data']} against the embeddings' "
        "top singular directions."
    )


def _decide_finding(test: ProjectionTest, mode: Mode, k: int) -> Finding:
    """The claim must hold against both controls, so its p-value is the larger of the two."""
    adversarial = test.metrics[ProjectionSetting("adversarial", mode, k)]
    estimates = []
    p_values = []
    is_refuted = False
    for basis in BASES:
        metrics = test.metrics[ProjectionSetting(basis, mode, k)]
        name = f"{mode} {k} {basis} directions: {test.metric_name}"
        estimates.append(Quantity(name, metrics.accuracy.value, "fraction"))
        estimates.append(Quantity("AUC", metrics.auc))
        if basis == "adversarial":
            continue
        p_value = compute_mcnemar_p_value(adversarial.correct, metrics.correct)
        has_claimed_sign = (adversarial.accuracy.value > metrics.accuracy.value) == (mode == "keep")
        if has_claimed_sign:
            p_values.append(p_value)
        else:
            p_values.append(1.0)
            is_refuted = is_refuted or p_value < ALPHA
    text_count = adversarial.accuracy.n
    hypothesis = Hypothesis(
        id=f"projection/{mode}",
        claim=_CLAIMS[mode].format(test.metric_name),
        evidence=Evidence(estimates=estimates, test="McNemar's test", p_value=max(p_values), sample_count=text_count),
        enough_data=test.is_above_chance and (text_count >= _MIN_TEXT_COUNT or is_refuted),
    )
    return decide_findings([hypothesis])[0]
