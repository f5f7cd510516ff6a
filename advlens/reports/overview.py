"""The first screen: one card per question, with a short answer and a figure."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from advlens.reports.bias_card import build_bias_card
from advlens.reports.blocks import Overlay
from advlens.reports.cards import Card, build_stored_card, list_rates, quote_sections, select_first_panel
from advlens.reports.chapters import has_questions
from advlens.reports.comparison import Group, merge_keys
from advlens.reports.sections import build_overlay
from advlens.reports.subject import has_predicted_labels
from advlens.reports.summary import compute_mean_rate, describe_difference, describe_rate
from advlens.results.result import Chart

_NAMED_WORD_COUNT = 3
_PLOTTED_WORD_COUNT = 10
# From the end of an outcome's id to the name of its attack's chart.
_ATTACK_CHARTS = {"robust_accuracy": "robustness", "attack/accuracy": "attack_curve"}


def build_cards(groups: Sequence[Group]) -> list[Card]:
    """Answer the three questions for `groups`. The list is empty if the runs answer none, as a `flip` run does."""
    if not has_questions(groups):
        return []
    cards = [_build_robustness_card(groups), _build_reliance_card(groups), build_bias_card(groups)]
    for index, card in enumerate(cards):
        if not card.answer:
            cards[index] = build_stored_card(groups, card.question)
    return cards if any(card.answer for card in cards) else []


def _build_robustness_card(groups: Sequence[Group]) -> Card:
    outcome_ids = sorted(merge_keys(group.outcomes for group in groups), key=len)
    for suffix, chart_name in _ATTACK_CHARTS.items():
        for outcome_id in outcome_ids:
            if outcome_id.endswith(suffix):
                card = _describe_attack([group for group in groups if outcome_id in group.outcomes], groups, outcome_id)
                return replace(card, overlay=build_overlay(groups, outcome_id.removesuffix(suffix) + chart_name))
    return Card("robustness")


def _describe_attack(attacked_groups: Sequence[Group], groups: Sequence[Group], outcome_id: str) -> Card:
    baseline = attacked_groups[0]
    outcome_name = baseline.outcomes[outcome_id][0].name
    uses_predictions = all(has_predicted_labels(group.first) for group in attacked_groups)
    rates = {}
    for group in attacked_groups:
        outcomes = group.outcomes[outcome_id]
        layer = outcomes[0].settings.get("layer")
        rates[f"{group.name} at layer {layer}" if layer and len(groups) > 1 else group.name] = compute_mean_rate(
            outcomes
        )
    clean_rates = {}
    for group in attacked_groups:
        if "accuracy" in group.outcomes and not has_predicted_labels(group.first):
            clean_rates[group.name] = compute_mean_rate(group.outcomes["accuracy"])

    if len(groups) == 1:
        answer = f"{rates[baseline.name]:.1%} accuracy under attack"
        if uses_predictions:
            answer = f"{rates[baseline.name]:.1%} of its predictions survive the attack"
        elif clean_rates:
            answer += f", against {clean_rates[baseline.name]:.1%} on clean texts"
        return Card("robustness", answer, [f"The {outcome_name} is {describe_rate(baseline.outcomes[outcome_id])}."])

    measure = "Predictions that survive the attack" if uses_predictions else "Accuracy under attack"
    details = []
    if len(attacked_groups) == 2 and (difference := describe_difference(attacked_groups[1], baseline, outcome_id)):
        details.append(f"The {outcome_name}, {attacked_groups[1].name} against {baseline.name}: {difference}.")
    if clean_rates:
        details.append(f"On clean texts: {list_rates(clean_rates)}.")
    return Card("robustness", f"{measure}: {list_rates(rates)}", details)


def _build_reliance_card(groups: Sequence[Group]) -> Card:
    tables = {}
    for group in groups:
        if group.first.has_table("top_attributed_words"):
            tables[group] = group.first.table("top_attributed_words")
    if not tables:
        sentences = quote_sections(groups, "subspace", lambda section: section.summary)
        if not sentences:
            return Card("reliance")
        first_clause, _, other_clauses = sentences[0].partition("; ")
        details = [other_clauses.capitalize()] if len(sentences) == 1 else sentences[1:]
        details.append("There are no word attributions, so only directions of the embeddings are described.")
        overlay = build_overlay(groups, "projection") or build_overlay(groups, "spectrum")
        return Card("reliance", first_clause, list(filter(None, details)), select_first_panel(overlay))

    ranked_words = pd.concat(table["word"].head(_PLOTTED_WORD_COUNT) for table in tables.values())
    words = ranked_words.sort_index(kind="stable").drop_duplicates().head(_PLOTTED_WORD_COUNT)
    details = ["A word's attribution is its part of the fall in margin under attack."]
    verdicts: set[str] = set()
    for group in tables:
        verdicts.update(finding.verdict for finding in group.collect_findings("attribution").values())
    if verdicts == {"supported"}:
        details.append("The attributions pass their control: the top tokens lower the margin more than random ones.")
    elif verdicts:
        details.append("The attributions do not pass their control against random tokens, so read them with caution.")
    answer = f"The attack acts most through {_quote_words(words.head(_NAMED_WORD_COUNT))}"
    if not all(table["above_average"].all() for table in tables.values()):
        answer = f"In these texts, the attack acts most through {_quote_words(words.head(_NAMED_WORD_COUNT))}"
        details.insert(1, "Too few words recur to tell which matter in general.")
    return Card("reliance", answer, details, _build_word_overlay(groups, words))


def _build_word_overlay(groups: Sequence[Group], words: pd.Series) -> Overlay:
    plotted_tables = dict.fromkeys([group.first.name for group in groups], pd.DataFrame())
    for group in groups:
        if group.first.has_table("word_attributions"):
            table = group.first.table("word_attributions")
            plotted_tables[group.first.name] = words.to_frame().merge(table, how="left")
    return Overlay("top_words", Chart("", "word", "mean_attribution", y_label="mean attribution"), plotted_tables)


def _quote_words(words: pd.Series) -> str:
    # The isolates keep right-to-left words in their order.
    return ", ".join(f"“\u2068{word}\u2069”" for word in words)
