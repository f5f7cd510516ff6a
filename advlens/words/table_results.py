"""The table of victim models against recipes and their ablations."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from advlens.data.examples import Examples
from advlens.metrics import compute_metrics
from advlens.models.classifier import Classifier
from advlens.results.result import Chart, Result
from advlens.words.base import WordAttack
from advlens.words.recipe import Recipe
from advlens.words.results import build_attacks_table, estimate_attack_metrics

_METRIC_FORMATS = {
    "clean_accuracy": ".1%",
    "accuracy": ".1%",
    "words_changed": ".1%",
    "similarity": ".3f",
    "queries": ".0f",
}


def compute_attack_rows(
    victim: str, model: Classifier, examples: Examples, recipes: Sequence[WordAttack]
) -> Iterator[dict[str, Any]]:
    """Attack `examples`, and yield the metrics of each recipe and each of its ablations.

    Args:
        victim: The model's name in the table.
        model: The attacked model.
        examples: The texts and their labels.
        recipes: The attacks.
    """
    clean_f1 = compute_metrics(model.logits(examples.tokens), examples.labels).f1
    for recipe in recipes:
        attacks = recipe.create_ablations() if isinstance(recipe, Recipe) else [recipe]
        for attack in attacks:
            record = {"victim": victim, "attack": attack.name, "n": len(examples), "clean_f1": clean_f1}
            table = build_attacks_table(attack.attack(model, examples), model.label_names)
            for name, estimate in estimate_attack_metrics(table).items():
                record |= estimate.to_columns(name)
            yield record


def build_table_result(records: list[dict[str, Any]]) -> Result:
    """Summarise the records of `compute_attack_rows`."""
    table = pd.DataFrame(records)
    formatted_table = table[["victim", "attack"]].copy()
    for name in _METRIC_FORMATS:
        formatted_table[name] = [_format_estimate(record, name) for record in records]
    sentences = []
    for strongest in table.loc[table.groupby("victim", sort=False).accuracy.idxmin()].itertuples():
        if strongest.accuracy == strongest.clean_accuracy:
            sentences.append(f"No attack lowers the accuracy of {strongest.victim}, which is {strongest.accuracy:.1%}.")
            continue
        sentences.append(
            f"{strongest.attack} lowers the accuracy of {strongest.victim} most, "
            f"from {strongest.clean_accuracy:.1%} to {strongest.accuracy:.1%}."
        )
    chart = Chart(table="table", x="attack", y="accuracy", panel="victim", y_label="accuracy under attack")
    return Result(
        scalars={f"{record['victim']}/{record['attack']}/accuracy": record["accuracy"] for record in records},
        tables={"table": table, "accuracy_under_attack": formatted_table},
        figures={"table": chart},
        summary=" ".join(sentences),
        shown=["accuracy_under_attack"],
        label_columns={"table": ["victim", "attack"], "accuracy_under_attack": list(formatted_table)},
    )


def _format_estimate(record: dict[str, Any], name: str) -> str:
    if math.isnan(record[name]):
        return "–"
    number_format = _METRIC_FORMATS[name]
    low = record[f"{name}_low"]
    high = record[f"{name}_high"]
    return f"{record[name]:{number_format}} ({low:{number_format}} to {high:{number_format}})"
