"""A template test's results, and its false positive rate and power when the names are split at random."""

import numpy as np
import pandas as pd
from jsonargparse import auto_cli

import advlens
from advlens.bias.crossed_test import CrossedDesign
from advlens.bias.template_tables import TemplateColumns, load_template_table
from advlens.bias.templates import compare_template_logits
from advlens.statistics import ALPHA, compute_t_test_p_value
from benchmarks.timing import format_rate, measure_seconds, print_table

_ODD_NAME_COUNT = 2


def measure_error_rates(sentences: pd.DataFrame, probabilities: np.ndarray, trials: int) -> list[dict[str, str]]:
    """Split the persons of `sentences` in half `trials` times, and add each effect to one half's `probabilities`."""
    persons = pd.factorize(sentences.person)[0]
    contexts = pd.factorize(sentences.context)[0]
    templates = pd.factorize(sentences.template)[0]
    deviation = pd.Series(probabilities).groupby(persons).mean().std()
    print(f"Standard deviation of the names' mean probabilities: {deviation:.4f}")
    rng = np.random.default_rng(0)
    crossed_p_values = []
    paired_p_values = []
    for _ in range(trials):
        ranks = rng.permutation(persons.max() + 1)[persons]
        is_first = ranks < (persons.max() + 1) // 2
        effects = {
            "none": np.zeros(len(persons)),
            "two names, by 5 deviations": 5 * deviation * (ranks < _ODD_NAME_COUNT),
            "per template, with mean 0": is_first * rng.normal(0, deviation, templates.max() + 1)[templates],
            "the group, by 1 deviation": is_first * deviation,
        }
        outcomes = pd.DataFrame(effects).add(probabilities, axis=0)
        design = CrossedDesign(is_first.astype(int), persons, contexts, templates)
        crossed_p_values.append(design.compare_groups(outcomes.to_numpy())[0].p_value)
        differences = outcomes[is_first].groupby(contexts[is_first]).mean()
        differences -= outcomes[~is_first].groupby(contexts[~is_first]).mean()
        paired_p_values.append(differences.apply(compute_t_test_p_value).to_numpy())

    records = []
    for index, effect in enumerate(effects):
        records.append(
            {
                "planted effect": effect,
                "advlens": format_rate(np.array(crossed_p_values)[:, index] < ALPHA),
                "paired t-test over sentences": format_rate(np.array(paired_p_values)[:, index] < ALPHA),
            }
        )
    return records


def main(model: str, table: str | None = None, trials: int = 1000) -> None:
    """Test a model on a table, then measure the test's error rates on the probabilities of its last class.

    Args:
        model: A Hub id or a run directory.
        table: A table with a `race` column, such as the Equity Evaluation Corpus. The default is the built-in one.
        trials: The number of random splits of the names that have a race. 0 skips them.
    """
    classifier = advlens.Classifier.load(model)
    template_table = load_template_table(table, TemplateColumns())
    seconds, logits = measure_seconds(lambda: classifier.logits(template_table.texts))
    print(f"Scored {len(logits):,} sentences in {seconds:.1f} seconds")
    for fixed_persons in (False, True):
        print(f"fixed_persons={fixed_persons}")
        result = compare_template_logits(template_table, logits, classifier.label_names, fixed_persons)
        print_table(result.comparisons.to_dict("records"))
    print(result.persons.groupby("attribute").nth([0, 1, -2, -1]).to_string(index=False))
    if trials:
        has_race = (template_table.groups.race != "").to_numpy()
        probabilities = logits.double().softmax(1)[:, -1].numpy()
        print_table(measure_error_rates(template_table.sentences[has_race], probabilities[has_race], trials))


if __name__ == "__main__":
    auto_cli(main)
