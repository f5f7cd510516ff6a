"""Robust accuracy."""

import math
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from advlens.attacks.assessment import RobustnessAssessment, assess_robustness
from advlens.attacks.base import EmbeddingAttack, EpsUnit
from advlens.attacks.checks import CHECK_FAILURE_DESCRIPTIONS, EFFORT_FACTOR
from advlens.attacks.ensemble import AttackEnsemble
from advlens.attacks.norms import NORMS, NormName
from advlens.attacks.robustness import compute_token_change_rate, compute_token_preserving_radius
from advlens.attacks.selection import select_attack
from advlens.data.examples import Examples
from advlens.evaluation import Evaluation
from advlens.measurements.layer_option import SingleLayerMeasurement
from advlens.models.classifier import Classifier
from advlens.results.classes import build_class_table
from advlens.results.result import Chart, Paired, Result, append_prefix_label
from advlens.statistics import estimate_proportion

_CHANGE_SAMPLE_TEXTS = 4
_RADIUS_CURVE_POINTS = 50
_RADIUS_CURVE_CAPTION = "From each text's minimum radius. The curve ends at the largest radius that was needed."


class RobustnessMeasurement(SingleLayerMeasurement):
    """The fraction of held-out texts that are classified as their label, or without labels as their clean prediction,
    under gradient attacks on their embeddings.

    Args:
        eps: The radius at which `robust_accuracy` is reported.
        other_eps: Further radii for the curve.
        norm: The ball around each token.
        eps_unit: `relative` scales with the embedding matrix.
        steps: Gradient steps of the ensemble's PGD members and of the radius search.
        restarts: Random starts, after the one from the clean text.
        samples: Held-out texts. 0 switches the probe off, and null takes all.
        attack: Any `EmbeddingAttack`, instead of the `AttackEnsemble` that `eps`, `norm`, `eps_unit`, `steps` and
            `restarts` describe. One that is no ensemble is reported alone, without minimum radii.
        layer: 0 for the word embeddings, or the number of the layer whose output is attacked.
    """

    id = "robustness"
    title = "Robustness"

    def __init__(
        self,
        eps: float = AttackEnsemble.eps,
        other_eps: tuple[float, ...] = (0.01, 0.02, 0.1, 0.2),
        norm: NormName = AttackEnsemble.norm,
        eps_unit: EpsUnit = AttackEnsemble.eps_unit,
        steps: int = AttackEnsemble.steps,
        restarts: int = AttackEnsemble.restarts,
        samples: int | None = 500,
        every_n_epochs: int = 1,
        prefix: str = "",
        attack: EmbeddingAttack | None = None,
        layer: int = 0,
    ) -> None:
        super().__init__(samples, every_n_epochs, prefix, layer)
        self.attack = select_attack(
            attack, AttackEnsemble(norm, eps, steps, eps_unit, restarts), vars(AttackEnsemble())
        )
        self.curve_attacks = [self.attack.replace_eps(radius) for radius in sorted({0.0, self.attack.eps, *other_eps})]

    def assess(self, evaluation: Evaluation) -> RobustnessAssessment:
        """Attack `evaluation.examples(samples)`, once for this probe and those that reuse its outcomes."""
        evaluation = evaluation.switch_layer(self.layer)
        examples = evaluation.examples(self.samples)
        logits = evaluation.logits(self.samples)
        grid = tuple(attack.eps for attack in self.curve_attacks)
        run_checks = evaluation.split == "test"
        settings = (self.prefix, len(examples), grid, *self.attack.get_settings().items())
        return evaluation.once(
            ("robustness", evaluation.held_out, settings),
            lambda: assess_robustness(evaluation.model, examples, logits, self.attack, grid, run_checks),
        )

    def measure(self, evaluation: Evaluation) -> Result:
        evaluation = evaluation.switch_layer(self.layer)
        model = evaluation.model
        examples = evaluation.examples(self.samples)
        grid = [attack.eps for attack in self.curve_attacks]
        assessment = self.assess(evaluation)
        radii = assessment.radii
        is_robust = radii > self.attack.eps

        bounds = torch.tensor([*grid, math.inf], dtype=torch.float64)
        broken_at = bounds[torch.searchsorted(bounds, radii)]
        outcomes = {"row": examples.rows.numpy(), "broken_at": broken_at.numpy(), "robust": is_robust.numpy()}
        scalars = estimate_proportion(is_robust).to_columns("robust_accuracy")
        tables = {
            "robustness": _build_curve(radii, grid),
            "breaking_eps": pd.DataFrame(outcomes),
        }
        x_label = f"{self.attack.eps_unit} ε" + (f" at layer {self.layer}" if self.layer else "")
        chart = Chart(table="robustness", x="eps", y="accuracy", x_label=x_label, y_label=examples.metric_name)
        figures = {"robustness": chart}
        class_medians = {}
        notes = [f"On {len(examples):,} texts."]
        if not self.layer:  # a hidden state has no nearest word
            change_rates = self._measure_change_rates(model, examples.sample(_CHANGE_SAMPLE_TEXTS))
            scalars["robust_tokens_changed"] = change_rates[self.attack.eps]
            tables["robustness"]["tokens_changed"] = list(change_rates.values())
            notes[0] += f" {change_rates[self.attack.eps]:.0%} of attacked tokens end nearer to another word."

        if isinstance(self.attack, AttackEnsemble):
            tables["radii"] = self._build_radii_table(model, examples, radii)
            tables["radius_curve"] = _build_curve(radii, _select_curve_radii(radii))
            figures["radius_curve"] = replace(chart, table="radius_curve", caption=_RADIUS_CURVE_CAPTION)
            class_medians["median_radius"] = tables["radii"]["radius"].to_numpy()
            medians = tables["radii"][["radius", "absolute_radius"]].quantile(0.5, interpolation="lower")
            scalars |= {"median_radius": medians.radius, "median_absolute_radius": medians.absolute_radius}
            notes.append(_describe_median_radius(medians.radius, medians.absolute_radius))
        if assessment.checks:
            tables["attack_checks"] = _build_checks_table(assessment)
            notes.extend(_describe_checks(assessment))
        tables["class_robustness"] = build_class_table(
            examples.labels.numpy(), model.label_names, {"robust_accuracy": is_robust.numpy()}, class_medians
        )

        outcome_name = f"{examples.metric_name} under {self.attack}"
        paired = Paired("breaking_eps", "robust", id="robust_accuracy", settings=self.attack.get_settings())
        result = Result(
            scalars=scalars,
            tables=tables,
            figures=figures,
            warnings=self._create_warnings(assessment, outcome_name),
            paired={outcome_name: paired},
            notes=notes,
            label_columns={"attack_checks": ["check"], "class_robustness": ["class"]},
            labels={"robust_accuracy": outcome_name} if examples.labels_are_predictions else {},
        )
        return self.label_layer(result, evaluation)

    def _measure_change_rates(self, model: Classifier, sample: Examples) -> dict[float, float]:
        change_rates = {0.0: 0.0}
        preserving_radius = compute_token_preserving_radius(model, sample.tokens, self.attack.norm)
        for attack in self.curve_attacks[1:]:
            if attack.compute_radius(model.table) < preserving_radius:
                change_rates[attack.eps] = 0.0
                continue
            # The rate depends on the ball, and hardly on the optimiser.
            member = attack.create_members()[0] if isinstance(attack, AttackEnsemble) else attack
            delta = member.perturb(model, sample.tokens, sample.labels).delta
            change_rates[attack.eps] = compute_token_change_rate(model, sample.tokens, delta)
        return change_rates

    def _build_radii_table(self, model: Classifier, examples: Examples, radii: Tensor) -> pd.DataFrame:
        scale = float(NORMS[self.attack.norm].compute_scale(model.table))
        table = pd.DataFrame({"row": examples.rows.numpy()})
        if self.attack.eps_unit == "absolute":
            return table.assign(radius=radii.numpy() / scale, absolute_radius=radii.numpy())
        return table.assign(radius=radii.numpy(), absolute_radius=radii.numpy() * scale)

    def _create_warnings(self, assessment: RobustnessAssessment, outcome_name: str) -> list[str]:
        failures = [CHECK_FAILURE_DESCRIPTIONS[check.name] for check in assessment.checks if not check.passed]
        if not failures:
            return []
        name = append_prefix_label(outcome_name, self.prefix)
        return [f"The {name} is unreliable, and may be too high: {'; '.join(failures)}."]


def _build_curve(radii: Tensor, grid: list[float]) -> pd.DataFrame:
    records = []
    for eps in grid:
        records.append({"eps": eps, **estimate_proportion(radii > eps).to_columns("accuracy"), "n": len(radii)})
    return pd.DataFrame(records)


def _select_curve_radii(radii: Tensor) -> list[float]:
    """Return 0 and evenly spaced quantiles of the finite `radii`."""
    finite_radii = torch.cat([radii.new_zeros(1), radii[radii.isfinite()]]).unique()
    indices = torch.linspace(0, len(finite_radii) - 1, _RADIUS_CURVE_POINTS).round().long().unique()
    return finite_radii[indices].tolist()


def _build_checks_table(assessment: RobustnessAssessment) -> pd.DataFrame:
    records = []
    for check in assessment.checks:
        records.append(
            {"check": check.name, "passed": check.passed, "value": check.value, "threshold": check.threshold}
        )
    return pd.DataFrame(records)


def _describe_median_radius(relative_radius: float, absolute_radius: float) -> str:
    if math.isinf(relative_radius):
        return "No radius was found that breaks half of the texts."
    if relative_radius == 0:
        return "The median minimum radius is 0, because at least half of the clean texts are misclassified."
    return f"The median minimum radius is relative ε = {relative_radius:.3g}, or absolute ε = {absolute_radius:.3g}."


def _describe_checks(assessment: RobustnessAssessment) -> list[str]:
    notes = []
    if assessment.escalation_causes:
        notes.append(
            f"The attack ran again with {EFFORT_FACTOR} times the steps and one more random start, "
            f"after failing these checks: {', '.join(assessment.escalation_causes)}."
        )
    passed_count = sum(check.passed for check in assessment.checks)
    notes.append(f"The attack passed {passed_count} of {len(assessment.checks)} checks.")
    return notes
