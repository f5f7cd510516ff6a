"""The tables, figures and findings of the layer probe."""

import math

import numpy as np
import pandas as pd

from advlens.errors import NotApplicable
from advlens.layers.cka import KERNELS_ARRAY, MIN_TEXT_COUNT, ROWS_ARRAY, compute_kernels
from advlens.layers.movement import LayerMovement
from advlens.results.findings import Evidence, Finding, Hypothesis, Quantity, decide_findings
from advlens.results.result import Chart, Result
from advlens.statistics import Estimate, compute_t_test_p_value, estimate_mean

_PERTURBATIONS = ("attack", "noise")
_MIN_TEST_TEXT_COUNT = 10
_MIN_TOKENS_PER_DIMENSION = 10  # at this ratio, isotropic noise has 99% of its full effective rank
_LABELS = {
    "movement": "relative movement",
    "layers/attack_movement": "last layer's movement under the attack",
    "layers/noise_movement": "last layer's movement under noise",
    "layers/amplification": "last layer's movement, attack over noise",
    "layers/attack_effective_rank": "effective rank of the last layer's movement under the attack",
    "layers/noise_effective_rank": "effective rank of the last layer's movement under noise",
}
_LAYER_LABEL = "layer (0 is the word embeddings)"
_FIGURES = {
    "layer_movement": Chart(
        table="layer_curves",
        x="layer",
        y="movement",
        series="perturbation",
        x_label=_LAYER_LABEL,
        log_y=True,
        caption="Both have the same size at layer 0. The gap between the curves is the amplification.",
    ),
    "layer_ranks": Chart(
        table="layer_curves",
        x="layer",
        y="effective_rank",
        series="perturbation",
        x_label=_LAYER_LABEL,
        caption="A rank below that of noise means that the attack moves the tokens along fewer directions.",
    ),
}


def build_layer_result(movement: LayerMovement, rows: np.ndarray, attack_name: str) -> Result:
    """Summarise `movement`, whose texts are distinct and have the indices `rows` in their split."""
    # A text that the attack left unchanged has no ratio to noise.
    is_usable = (np.isfinite(movement.distances) & (movement.distances > 0)).all(axis=(1, 2))
    distances = movement.distances[is_usable]
    if not len(distances):
        raise NotApplicable("the attack moved no text's hidden states by a finite amount")
    log_ratios = np.log(distances[:, 0] / distances[:, 1])  # (texts, layers)
    widths = [vectors.shape[1] for vectors in movement.pooled]

    layer_records = []
    curve_records = []
    for layer, width in enumerate(widths):
        record = {"layer": layer, "width": width}
        for index, name in enumerate(_PERTURBATIONS):
            estimate = estimate_mean(distances[:, index, layer], bounds=(0, math.inf))
            rank = movement.effective_ranks[index, layer]
            record |= estimate.to_columns(f"{name}_movement") | {f"{name}_effective_rank": rank}
            curve = {"layer": layer, "perturbation": name, **estimate.to_columns("movement"), "effective_rank": rank}
            curve_records.append(curve)
        layer_records.append(record | _estimate_ratio(log_ratios[:, layer]).to_columns("amplification"))

    last = layer_records[-1]
    scalars = {f"layers/{name}": value for name, value in last.items() if name not in ("layer", "width")}
    return Result(
        scalars=scalars,
        tables={"layers": pd.DataFrame(layer_records), "layer_curves": pd.DataFrame(curve_records)},
        figures=_FIGURES,
        findings=_build_findings(log_ratios),
        summary=(
            f"The attack moves the last layer's hidden states by {last['attack_movement']:.1%} of their size, and "
            f"noise of the same size by {last['noise_movement']:.1%}."
        ),
        notes=_build_notes(movement, len(distances), max(widths), attack_name),
        shown=["layers"],
        label_columns={"layer_curves": ["perturbation"]},
        labels=_LABELS,
        arrays=_build_kernel_arrays(movement.pooled, rows),
    )


def _estimate_ratio(log_ratios: np.ndarray) -> Estimate:
    """Estimate the geometric mean of the ratios."""
    estimate = estimate_mean(log_ratios)
    return Estimate(math.exp(estimate.value), math.exp(estimate.low), math.exp(estimate.high), estimate.n)


def _build_evidence(log_ratios: np.ndarray, name: str) -> Evidence:
    estimates = [Quantity.from_estimate(name, _estimate_ratio(log_ratios))]
    if len(log_ratios) < _MIN_TEST_TEXT_COUNT:
        reason = f"the test needs {_MIN_TEST_TEXT_COUNT} distinct texts"
        return Evidence(estimates, sample_count=len(log_ratios), reason=reason)
    p_value = compute_t_test_p_value(log_ratios, alternative="greater")
    return Evidence(estimates, "one-sided t-test on log ratios", p_value, sample_count=len(log_ratios))


def _build_findings(log_ratios: np.ndarray) -> list[Finding]:
    hypotheses = [
        Hypothesis(
            id="layers/amplification",
            claim="The attack moves the last layer's hidden states further than noise of the same size does",
            evidence=_build_evidence(log_ratios[:, -1], "ratio of attack to noise"),
            interpretation="A ratio above 1 means that the network amplifies the attack's direction more than others.",
        )
    ]
    if log_ratios.shape[1] > 2:
        growth = log_ratios[:, -1] - log_ratios[:, 1]
        hypotheses.append(
            Hypothesis(
                id="layers/growth",
                claim="The attack's ratio to noise is larger at the last layer than at the first",
                evidence=_build_evidence(growth, "last layer's ratio over the first layer's"),
                interpretation="A value above 1 means that the later layers add to the amplification.",
            )
        )
    return decide_findings(hypotheses)


def _build_notes(movement: LayerMovement, text_count: int, width: int, attack_name: str) -> list[str]:
    notes = [
        f"On {text_count:,} distinct texts, under {attack_name}. The noise is the attack's perturbation with a random "
        "sign on each coordinate."
    ]
    if omitted_count := len(movement.distances) - text_count:
        notes.append(f"Texts left out, as their movement is zero or not finite: {omitted_count:,}.")
    if movement.token_count < _MIN_TOKENS_PER_DIMENSION * width:
        notes.append(
            f"With {movement.token_count:,} tokens in {width:,} dimensions, both effective ranks are biased low: "
            "compare them only with each other, or raise probes.layers.samples."
        )
    if np.isnan(movement.effective_ranks).any():
        notes.append("To limit memory, only some layers have an effective rank.")
    return notes


def _build_kernel_arrays(pooled: list[np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    is_finite = np.isfinite(np.concatenate(pooled, axis=1)).all(1)
    if is_finite.sum() < MIN_TEXT_COUNT:
        return {}
    kernels = compute_kernels([vectors[is_finite] for vectors in pooled])
    return {KERNELS_ARRAY: kernels, ROWS_ARRAY: rows[: len(is_finite)][is_finite]}
