"""The tables, figures and scalars of a word attack."""

from collections.abc import Sequence

import pandas as pd

from advlens.data.examples import get_metric_name
from advlens.errors import NotApplicable
from advlens.results.result import Chart, Paired, Result
from advlens.statistics import Estimate, estimate_mean, estimate_proportion
from advlens.text.segments import join_segments
from advlens.words.base import WordAttack, WordAttackResult

_EXAMPLE_COUNT = 15
_CURVE_WORD_FRACTIONS = (0.0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)


def build_attacks_table(results: Sequence[WordAttackResult], label_names: Sequence[str]) -> pd.DataFrame:
    """Return one row for each result, with the public columns of `attacks.csv` except `row`."""
    names = dict(enumerate(label_names))
    records = []
    for result in results:
        records.append(
            {
                "original": join_segments(result.original),
                "adversarial": join_segments(result.adversarial),
                "label": result.label,
                "outcome": result.outcome,
                "prediction": result.prediction,
                "queries": result.queries,
                "words_changed": result.words_changed,
                "similarity": result.similarity,
                "sieve": result.sieve,
                "correct": result.prediction == result.label,
                "label_name": names[result.label],
                "prediction_name": names.get(result.prediction),
            }
        )
        for column, text in {"original": result.original, "adversarial": result.adversarial}.items():
            if not isinstance(text, str):  # the line break that joins a pair may also occur within its segments
                records[-1][f"{column}_pair_offset"] = len(text[0]) + 1
    return pd.DataFrame(records).astype({"similarity": float})


def estimate_attack_metrics(attacks: pd.DataFrame) -> dict[str, Estimate]:
    """Return the metrics of a table from `build_attacks_table`, with 95% intervals."""
    is_attacked = attacks.outcome != "skipped"
    attacked = attacks[is_attacked]
    successes = attacks[attacks.outcome == "success"]
    return {
        "clean_accuracy": estimate_proportion(attacks.correct | is_attacked),
        "accuracy": estimate_proportion(attacks.correct),
        "success_rate": estimate_proportion(attacked.outcome == "success"),
        "words_changed": estimate_mean(successes.words_changed, bounds=(0, 1)),
        "similarity": estimate_mean(successes.similarity.dropna(), bounds=(-1, 1)),
        "queries": estimate_mean(attacked.queries, bounds=(1, float("inf"))),
    }


def build_attack_result(
    attack: WordAttack,
    results: Sequence[WordAttackResult],
    rows: Sequence[int],
    label_names: Sequence[str],
    labels_are_predictions: bool = False,
) -> Result:
    """Summarise an attack. Raise `NotApplicable` if it had no edit to try in any text.

    Args:
        attack: The attack that produced `results`.
        results: One result for each text.
        rows: Each text's index in its split.
        label_names: The model's class names.
        labels_are_predictions: The attack started from the model's predictions, so no accuracy is known.
    """
    attacks = build_attacks_table(results, label_names).assign(row=rows).sort_values("row")
    attacked = attacks[attacks.outcome != "skipped"]
    if len(attacked) and (attacked.queries == 1).all():
        raise NotApplicable(
            f"{attack.name} has no allowed edit for any word of the {len(attacked):,} attacked texts: "
            "its candidates or its constraints do not fit this data"
        )
    metrics = estimate_attack_metrics(attacks)
    metric_name = get_metric_name(labels_are_predictions)
    if labels_are_predictions:
        del metrics["clean_accuracy"]
    scalars: dict[str, float] = {}
    for name, estimate in metrics.items():
        scalars |= estimate.to_columns(f"attack/{name}")
    successes = attacks[attacks.outcome == "success"].head(_EXAMPLE_COUNT)
    examples = successes[["original", "adversarial", "label_name", "prediction_name", "similarity"]]
    curve = Chart(
        table="attack_curve",
        x="words_changed",
        y="accuracy",
        x_label="limit on the words changed",
        caption="The curve ends at the attack's budget, which allows one word in a text of any length.",
    )
    budget = attack.get_settings().get("max_word_fraction", attacks.words_changed[attacks.outcome == "success"].max())
    paired = Paired(table="attacks", column="correct", id="attack/accuracy", settings=attack.get_settings())
    return Result(
        scalars=scalars,
        tables={
            "attacks": attacks,
            "attack_curve": _build_curve_table(attacks, budget),
            "substitutions": _count_substitutions(results),
            "attack_examples": examples.rename(columns={"label_name": "label", "prediction_name": "prediction"}),
        },
        figures={"attack_curve": curve},
        paired={f"{metric_name} under {attack.name}": paired},
        summary=_format_summary(attack, metrics, labels_are_predictions),
        labels={"accuracy": metric_name, "attack/accuracy": f"{metric_name} under attack"},
        shown=["attack_examples"],
        private=["attacks", "attack_examples", "substitutions"],
    )


def _build_curve_table(attacks: pd.DataFrame, budget: float) -> pd.DataFrame:
    """Return the accuracy when only successes that change at most a given fraction of the words count.

    Every success counts at the last fraction, `budget`. If that is NaN, the curve has only the clean accuracy.
    """
    fractions = [fraction for fraction in _CURVE_WORD_FRACTIONS if fraction == 0 or fraction < budget]
    records = []
    for fraction in [*fractions, budget] if budget > 0 else fractions:
        exceeds_fraction = (attacks.outcome != "skipped") & (attacks.words_changed > fraction) & (fraction != budget)
        accuracy = estimate_proportion(attacks.correct | exceeds_fraction)
        records.append({"words_changed": fraction, **accuracy.to_columns("accuracy")})
    return pd.DataFrame(records)


def _count_substitutions(results: Sequence[WordAttackResult]) -> pd.DataFrame:
    pairs = []
    for result in results:
        if result.outcome == "success":
            for word, new_text in result.substitutions:
                pairs.append((word.lower(), new_text.lower()))
    return pd.DataFrame(pairs, columns=["word", "synonym"]).value_counts().reset_index()


def _format_summary(attack: WordAttack, metrics: dict[str, Estimate], labels_are_predictions: bool) -> str:
    success_rate = metrics["success_rate"]
    texts = "texts" if labels_are_predictions else "correctly classified texts"
    if attack.target is not None:
        texts += f" outside the target class {attack.target}"
    if not success_rate.n:
        return f"{attack.name} had nothing to attack: there are no {texts}."
    summary = f"{attack.name} succeeds on {success_rate:.1%} of the {success_rate.n:,} {texts}."
    if success_rate.value > 0:
        summary += f" A success changes {metrics['words_changed'].value:.1%} of the words on average,"
        summary += f" and an attack takes {metrics['queries'].value:.0f} queries."
    return summary
