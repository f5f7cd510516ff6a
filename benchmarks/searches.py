"""Times beam search and the gradient-guided search against TextAttack, with the same candidates and constraints."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import pandas as pd
from jsonargparse import auto_cli

import advlens
from advlens.words import BeamSearch, Constraints, GradientGuidedSearch, Neighbours, Recipe
from benchmarks.timing import load_labelled_texts, measure_seconds, print_table
from benchmarks.words import DynamicPadding, build_peer_attack, textattack, truncate_texts


class Outcome(NamedTuple):
    """The result for one correctly classified text."""

    success: bool
    queries: int
    changed_words: int


def run_advlens(recipe: Recipe, model: advlens.Classifier, texts: list[str], labels: list[int]) -> list[Outcome]:
    outcomes = []
    for result in recipe(model, texts, labels):
        if result.outcome != "skipped":
            outcomes.append(Outcome(result.outcome == "success", result.queries, len(result.substitutions)))
    return outcomes


def run_peer(attack: Any, texts: list[str], labels: list[int]) -> list[Outcome]:
    outcomes = []
    for result in map(attack.attack, texts, labels):
        if not isinstance(result, textattack.attack_results.SkippedAttackResult):
            success = isinstance(result, textattack.attack_results.SuccessfulAttackResult)
            changed_indices = result.perturbed_result.attacked_text.attack_attrs["modified_indices"]
            outcomes.append(Outcome(success, result.num_queries, len(changed_indices)))
    return outcomes


def measure_search(path: str, run_search: Callable[[], list[Outcome]]) -> dict[str, Any]:
    """Time one search. Queries are a mean over the attacked texts, and changed words over the successes."""
    seconds, outcomes = measure_seconds(run_search)
    table = pd.DataFrame(outcomes)
    return {
        "path": path,
        "seconds": seconds,
        "attacked": len(table),
        "successes": table.success.sum(),
        "queries": table.queries.mean(),
        "changed words": table.changed_words[table.success].mean(),
    }


def main(
    search: Literal["beam", "gradient_guided"],
    model: str,
    source: str,
    lexicon: str,
    texts: int = 100,
    max_length: int = 512,
    width: int = 4,
    peer_ranking: Literal["delete", "gradient"] = "delete",
    shard: tuple[int, int] = (0, 1),
) -> None:
    """Print each path's time. TextAttack pads dynamically, and gets texts that are truncated to what the model sees.

    Args:
        search: `beam` runs beside TextAttack's beam search, and `gradient_guided` beside its greedy search.
        model: The victim.
        source: The dataset.
        lexicon: The synonyms, such as counter-fitted neighbours.
        texts: The number of texts.
        max_length: Tokens per text.
        width: The width of both beams.
        peer_ranking: The word ranking of TextAttack's greedy search.
        shard: The index of the part of the texts to attack, and the number of parts.
    """
    victim = advlens.Classifier.load(model, max_length)
    tokenizer = victim.tokenizer.pretrained
    tokenizer.model_max_length = max_length
    full_texts, labels = load_labelled_texts(source, texts)
    shard_index, shard_count = shard
    truncated_texts = truncate_texts(victim, full_texts[shard_index::shard_count])
    labels = labels[shard_index::shard_count]
    neighbours = Neighbours(lexicon, limit=50)
    constraints = Constraints(similarity=None, word_similarity=None, antonyms=True, grammar=False, encoder=None)

    if search == "beam":
        searches: dict[str, Any] = {"advlens": BeamSearch(width)}
        peer_search = textattack.search_methods.BeamSearch(width)
    else:
        searches = {
            "advlens": GradientGuidedSearch(),
            "advlens, no greedy fallback": GradientGuidedSearch(greedy_fallback=False),
        }
        peer_search = textattack.search_methods.GreedyWordSwapWIR(peer_ranking)

    victim.logits(truncated_texts[:2])  # warm-up
    records = []
    for path, search_method in searches.items():
        recipe = Recipe(neighbours, constraints=constraints, max_word_fraction=1.0, search=search_method)
        records.append(measure_search(path, partial(run_advlens, recipe, victim, truncated_texts, labels)))
    peer = build_peer_attack(DynamicPadding(victim.hf, tokenizer), neighbours.lexicon, peer_search)
    records.append(measure_search("TextAttack", partial(run_peer, peer, truncated_texts, labels)))
    print_table([record | {"faster by": records[-1]["seconds"] / record["seconds"]} for record in records])


if __name__ == "__main__":
    auto_cli(main)
