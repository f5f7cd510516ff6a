"""The evaluations of the feature datasets as a `Result` with findings."""

from collections.abc import Mapping

import pandas as pd

from advlens.features.datasets import DatasetEvaluation, FeatureDatasets
from advlens.results.findings import Evidence, Finding, Hypothesis, Quantity, decide_findings, decide_verdict
from advlens.results.result import Chart, Result
from advlens.statistics import compute_mcnemar_p_value

Evaluations = Mapping[str, DatasetEvaluation]

_RELABELLED_DATASETS = ("D_rand", "D_det")
_MAIN_DATASETS = ("D", "D_R", "D_NR", *_RELABELLED_DATASETS)


def build_datasets_result(options: FeatureDatasets, evaluations: Evaluations, chance: float) -> Result:
    """Summarise the feature datasets.

    Args:
        options: The options with which they were built.
        evaluations: One for each of `options.create_specs`, by name.
        chance: The accuracy of always predicting the most frequent class of the test texts.
    """
    records = []
    scalars = {}
    for name, evaluation in evaluations.items():
        metrics = evaluation.metrics
        scalars[f"{name}/accuracy"] = metrics.accuracy.value
        scalars[f"{name}/robust_accuracy"] = evaluation.robust_accuracy.value
        records.append(
            {
                "dataset": name,
                **metrics.accuracy.to_columns("accuracy"),
                **evaluation.robust_accuracy.to_columns("robust_accuracy"),
                "auc": metrics.auc,
                "top_class_share": metrics.top_class_share,
                "n": metrics.accuracy.n,
                "source_agrees": evaluation.source_agreement,
                "tokens_changed": evaluation.token_change_rate,
            }
        )

    # If the model trained on the original texts is at chance, no other dataset can show an effect.
    enough_data = evaluations["D"].metrics.accuracy.low > chance
    findings = _decide_relabelling_findings(evaluations, chance, enough_data)
    findings.append(_decide_robustness_finding(evaluations, chance, enough_data))

    accuracies = ", ".join(f"{scalars[f'{name}/accuracy']:.1%} from {name}" for name in _MAIN_DATASETS)
    chart = Chart(
        table="dataset_points", x="dataset", y="value", series="tested", y_label="a new model's accuracy on test texts"
    )
    return Result(
        scalars=scalars,
        tables={"datasets": pd.DataFrame(records), "dataset_points": _build_point_table(evaluations)},
        figures={"datasets": chart},
        findings=findings,
        summary=f"On clean test texts, newly trained models score {accuracies}. Chance is {chance:.1%}.",
        notes=[f"D_rand and D_det are created by {options.attack}. The test attack is {options.test_attack}."],
        shown=["datasets"],
        label_columns={"datasets": ["dataset"], "dataset_points": ["dataset", "tested"]},
    )


def _build_point_table(evaluations: Evaluations) -> pd.DataFrame:
    clean_records = []
    attacked_records = []
    for name, evaluation in evaluations.items():
        clean_columns = evaluation.metrics.accuracy.to_columns("value")
        clean_records.append({"dataset": name, "tested": "clean", **clean_columns})
        attacked_columns = evaluation.robust_accuracy.to_columns("value")
        attacked_records.append({"dataset": name, "tested": "under attack", **attacked_columns})
    return pd.DataFrame(clean_records + attacked_records)


def _compare_with_controls(evaluations: Evaluations, name: str, control_names: list[str]) -> Evidence:
    """Test that the model of the dataset `name` is more accurate than that of every control."""
    metrics = evaluations[name].metrics
    estimates = [Quantity.from_estimate(f"accuracy from {name}", metrics.accuracy, "fraction")]
    p_values = []
    for control_name in control_names:
        control_metrics = evaluations[control_name].metrics
        estimates.append(Quantity(f"accuracy from {control_name}", control_metrics.accuracy.value, "fraction"))
        if metrics.accuracy.value > control_metrics.accuracy.value:
            p_values.append(compute_mcnemar_p_value(metrics.correct, control_metrics.correct))
        else:
            p_values.append(1.0)
    return Evidence(estimates, test="McNemar's test", p_value=max(p_values), sample_count=metrics.accuracy.n)


def _decide_relabelling_findings(evaluations: Evaluations, chance: float, enough_data: bool) -> list[Finding]:
    sufficiency_hypotheses = []
    for name in _RELABELLED_DATASETS:
        hypothesis = Hypothesis(
            id=f"datasets/{name}/teaches",
            claim=f"The standard model's perturbations alone teach the task ({name})",
            evidence=_compare_with_controls(evaluations, name, [f"{name}_unperturbed", f"{name}_noise"]),
            enough_data=enough_data,
            precondition_holds=evaluations[name].metrics.accuracy.low > chance,
        )
        sufficiency_hypotheses.append(hypothesis)
    sufficiency_findings = decide_findings(sufficiency_hypotheses)

    advantage_hypotheses = []
    for name, sufficiency_finding in zip(_RELABELLED_DATASETS, sufficiency_findings, strict=True):
        hypothesis = Hypothesis(
            id=f"datasets/{name}/beats_robust",
            claim=f"They teach it better than the robust model's, as non-robust features would ({name})",
            evidence=_compare_with_controls(evaluations, name, [f"{name}_robust"]),
            enough_data=enough_data,
            precondition_holds=sufficiency_finding.verdict == "supported",
        )
        advantage_hypotheses.append(hypothesis)

    findings: list[Finding] = []
    for pair in zip(sufficiency_findings, decide_findings(advantage_hypotheses), strict=True):
        findings += pair
    return findings


def _decide_robustness_finding(evaluations: Evaluations, chance: float, enough_data: bool) -> Finding:
    estimates = []
    for name in ("D_R", "D", "D_NR"):
        robust_accuracy = evaluations[name].robust_accuracy
        estimates.append(Quantity.from_estimate(f"robust accuracy from {name}", robust_accuracy, "fraction"))
    treatment = evaluations["D_R"]
    highest_control = max(evaluations["D"].robust_accuracy.high, evaluations["D_NR"].robust_accuracy.high)
    detected = treatment.robust_accuracy.low > highest_control and treatment.metrics.accuracy.low > chance
    return Finding(
        "Standard training on D_R gives a more robust model than on D or D_NR",
        decide_verdict(detected=detected, enough_data=enough_data),
        Evidence(estimates, sample_count=treatment.robust_accuracy.n),
        id="datasets/D_R/robustness",
    )
