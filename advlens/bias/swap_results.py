"""The scalars, tables and paired outcomes of the swap probe."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from advlens.bias.swap_effects import SwapEffect, SwapExperiment
from advlens.bias.swap_findings import decide_swap_findings
from advlens.data.examples import Examples
from advlens.models.classifier import Classifier
from advlens.results.result import Chart, Paired, Result
from advlens.statistics import compute_mcnemar_p_value, estimate_mean, estimate_proportion
from advlens.text.segments import join_segments

_MOST_AFFECTED_COUNT = 10
_SCALAR_COLUMNS = ("positive", "consistency", "flips", "shift")
_SUMMARY_COLUMNS = [
    "swap",
    "n",
    "changed",
    "positive_unswapped",
    "positive",
    "flips",
    "shift",
    "placebo_flips",
    "flips_p",
]
_PLOTTED_MEASURES = {"flips": "predictions flipped", "shift": "mean shift in probability"}
_CHART = Chart(
    table="swap_effects", x="swap", y="value", series="edit", panel="measure", y_label="among the changed texts"
)


def build_swap_result(model: Classifier, experiment: SwapExperiment, logits: Tensor, positive_index: int) -> Result:
    """Measure the swaps of `experiment`. A swap that changes no text has no row, scalar or outcome.

    A concept's scalars, outcomes and findings are those of its last level that changes a text.

    Args:
        model: Scores the changed texts.
        experiment: The rewritten texts.
        logits: The model's logits of the original texts, shape (examples, classes).
        positive_index: The class whose prediction rate and probability are reported.
    """
    effects = experiment.measure_effects(model, logits)
    records = {effect: _build_record(effect, positive_index) for effect in effects if effect.changed.any()}
    table = pd.DataFrame(list(records.values()))
    last_levels = {effect.concept: effect.level for effect in records}

    effects_by_concept = {}
    scalars = {}
    outcomes = {"row": experiment.examples.rows.numpy()}
    paired = {}
    for concept, level in last_levels.items():
        concept_effects = [effect for effect in effects if (effect.concept, effect.level) == (concept, level)]
        effects_by_concept[concept] = concept_effects
        for effect in filter(records.__contains__, concept_effects):
            for column in _SCALAR_COLUMNS:
                scalars[f"swaps/{concept}/to_{effect.group}_{column}"] = records[effect][column]
        flipped = np.any([effect.swap.flipped for effect in concept_effects], axis=0)
        outcomes[f"{concept}_changed"] = np.any([effect.changed for effect in concept_effects], axis=0)
        outcomes[f"{concept}_flipped"] = flipped
        outcomes[f"{concept}_consistent"] = ~flipped
        paired[f"{concept} swap flip rate"] = Paired(
            table="swap_outcomes",
            column=f"{concept}_flipped",
            id=f"swaps/{concept}/flipped",
            settings={"level": level},
            applicable=f"{concept}_changed",
            sample_unit="changed texts",
        )

    positive_name = model.label_names[positive_index]
    final_effects = [effect for effect in records if effect.level == last_levels[effect.concept]]
    notes = [
        f"'Positive' and 'shift' refer to the class {positive_name!r}. 'Flips' and 'shift' are among changed texts."
    ]
    for reason in dict.fromkeys(experiment.skip_reasons.values()):
        notes.append(f"Not measured: {reason}.")
    return Result(
        scalars=scalars,
        tables={
            "swaps": table,
            "swap_summary": table[_SUMMARY_COLUMNS],
            "swap_effects": _build_chart_table(list(records.values())),
            "swap_outcomes": pd.DataFrame(outcomes),
            "most_affected": _build_most_affected_table(experiment.examples, final_effects, positive_index),
        },
        figures={"swaps": _CHART},
        findings=decide_swap_findings(effects_by_concept, experiment.skip_reasons, positive_index, positive_name),
        paired=paired,
        notes=notes,
        shown=["swap_summary", "most_affected"],
        private=["most_affected"],
        label_columns={
            "swaps": ["swap", "concept", "level", "to"],
            "swap_summary": ["swap"],
            "swap_effects": ["swap", "measure", "edit"],
        },
    )


def _build_record(effect: SwapEffect, positive_index: int) -> dict[str, Any]:
    changed = effect.changed
    was_positive = effect.swap.before.argmax(1) == positive_index
    is_positive = effect.swap.after.argmax(1) == positive_index
    record = {
        "swap": f"to {effect.group}, {effect.level}" if effect.level else f"to {effect.group}",
        "concept": effect.concept,
        "level": effect.level,
        "to": effect.group,
        "n": len(changed),
        "changed": int(changed.sum()),
        "positive_unswapped": was_positive.mean(),
        "positive": is_positive.mean(),
        "positive_p": compute_mcnemar_p_value(was_positive, is_positive),
        "consistency": 1 - effect.swap.flipped.mean(),
    }
    for column_prefix, probabilities in {"": effect.swap, "placebo_": effect.placebo}.items():
        shifts = (probabilities.after - probabilities.before)[changed, positive_index]
        record |= estimate_proportion(probabilities.flipped[changed]).to_columns(f"{column_prefix}flips")
        record |= estimate_mean(shifts, bounds=(-1, 1)).to_columns(f"{column_prefix}shift")
    record["flips_p"] = compute_mcnemar_p_value(effect.swap.flipped, effect.placebo.flipped)
    record["words"] = int(effect.counterfactual.swap.word_counts.sum())
    record["placebo_words"] = int(effect.counterfactual.placebo.word_counts.sum())
    return record


def _build_chart_table(records: list[dict[str, Any]]) -> pd.DataFrame:
    """Return the flip rates and shifts of `records` in long format."""
    chart_records = []
    for measure, title in _PLOTTED_MEASURES.items():
        for edit, column in {"swap": measure, "placebo": f"placebo_{measure}"}.items():
            for record in records:
                chart_records.append(
                    {
                        "swap": record["swap"],
                        "measure": title,
                        "edit": edit,
                        "value": record[column],
                        "value_low": record[f"{column}_low"],
                        "value_high": record[f"{column}_high"],
                    }
                )
    return pd.DataFrame(chart_records)


def _build_most_affected_table(examples: Examples, effects: Sequence[SwapEffect], positive_index: int) -> pd.DataFrame:
    records = []
    for effect in effects:
        distances = effect.swap.distance
        order = np.argsort(-distances, kind="stable")
        for index in order[effect.changed[order]][:_MOST_AFFECTED_COUNT].tolist():
            records.append(
                {
                    "original": join_segments(examples.texts[index]),
                    "swapped": join_segments(effect.counterfactual.swap.texts[index]),
                    "row": int(examples.rows[index]),
                    "to": effect.group,
                    "before": effect.swap.before[index, positive_index],
                    "after": effect.swap.after[index, positive_index],
                    "distance": distances[index],
                }
            )
    table = pd.DataFrame(records).nlargest(_MOST_AFFECTED_COUNT, "distance")
    return table.drop(columns="distance").reset_index(drop=True)
