"""Times word attacks against TextAttack, with the same victim, ranking, candidates and constraints."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from jsonargparse import auto_cli

import advlens
from advlens.text.english import FUNCTION_WORDS, is_protected_word
from advlens.words import Constraints, Neighbours, Recipe, TextAttack, WordAttack
from benchmarks.textattack_offline import import_textattack
from benchmarks.timing import load_labelled_texts, measure_seconds, print_table

textattack = import_textattack()

Outcomes = list[tuple[bool, int]]
"""The success and the query count of each attacked text."""


class DynamicPadding(textattack.models.wrappers.HuggingFaceModelWrapper):  # type: ignore[name-defined]
    """TextAttack's wrapper, padding to the longest text of a batch instead of the model's maximum length."""

    def __call__(self, texts: list[str]) -> torch.Tensor:
        batch = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(self.model.device)
        with torch.inference_mode():
            return self.model(**batch).logits


class ProtectedWords(textattack.constraints.pre_transformation.StopwordModification):  # type: ignore[name-defined]
    """Protects the same words as advlens."""

    def _get_modifiable_indices(self, current_text: Any) -> set[int]:
        return {index for index, word in enumerate(current_text.words) if not is_protected_word(word)}


def build_peer_attack(wrapper: Any, lexicon: dict[str, list[str]], search: Any = None) -> Any:
    """Return an attack that substitutes words from `lexicon`. The default `search` is greedy, with deletion ranking."""

    class LexiconSwap(textattack.transformations.WordSwap):  # type: ignore[name-defined]
        def _get_replacement_words(self, word: str) -> list[str]:
            return [synonym for synonym in lexicon.get(word.lower(), []) if not is_protected_word(synonym)]

    constraints = [textattack.constraints.pre_transformation.RepeatModification(), ProtectedWords(FUNCTION_WORDS)]
    goal_function = textattack.goal_functions.UntargetedClassification(wrapper)
    search = search or textattack.search_methods.GreedyWordSwapWIR("delete")
    return textattack.Attack(goal_function, constraints, LexiconSwap(), search)


def run_advlens(attack: WordAttack, model: advlens.Classifier, texts: list[str], labels: list[int]) -> Outcomes:
    results = attack(model, texts, labels)
    return [(result.outcome == "success", result.queries) for result in results if result.outcome != "skipped"]


def run_peer(attack: Any, texts: list[str], labels: list[int]) -> Outcomes:
    outcomes = []
    for result in map(attack.attack, texts, labels):
        if not isinstance(result, textattack.attack_results.SkippedAttackResult):
            outcomes.append((isinstance(result, textattack.attack_results.SuccessfulAttackResult), result.num_queries))
    return outcomes


def measure_attack(
    path: str, run_attack: Callable[..., Outcomes], model: advlens.Classifier, texts: list[str], labels: list[int]
) -> dict[str, Any]:
    """Time one attack. The time in `model.logits` is the part that a faster search could not save."""
    compute_logits = model.logits
    model_seconds = []

    def time_logits(*arguments: Any) -> torch.Tensor:
        seconds, logits = measure_seconds(lambda: compute_logits(*arguments))
        model_seconds.append(seconds)
        return logits

    model.logits = time_logits
    seconds, outcomes = measure_seconds(lambda: run_attack(texts, labels))
    del model.logits
    success_rate, mean_queries = np.mean(outcomes, axis=0)
    return {
        "path": path,
        "texts": len(texts),
        "seconds": seconds,
        "in model": sum(model_seconds) or None,
        "success": success_rate,
        "queries": mean_queries,
    }


def truncate_texts(model: advlens.Classifier, texts: list[str]) -> list[str]:
    """Return what `model` sees of each text, without IMDB's line-break tags."""
    truncated_texts = []
    for text, ((start, end),) in zip(texts, model.tokenizer.get_visible_ranges(texts), strict=True):
        truncated_texts.append(text[start:end].replace("<br />", " "))
    return truncated_texts


def main(
    model: str, source: str, lexicon: str, texts: int = 200, padded_texts: int = 20, max_length: int = 512
) -> None:
    """Print each path's time. Texts are truncated to what the model sees, so TextAttack ranks no other word.

    Args:
        model: The victim.
        source: The dataset.
        lexicon: The synonyms, such as counter-fitted neighbours.
        texts: The number of texts.
        padded_texts: The number of texts for TextAttack's default wrapper, which pads to `max_length`.
        max_length: Tokens per text.
    """
    victim = advlens.Classifier.load(model, max_length)
    tokenizer = victim.tokenizer.pretrained
    tokenizer.model_max_length = max_length
    full_texts, labels = load_labelled_texts(source, texts)
    reviews = truncate_texts(victim, full_texts)
    neighbours = Neighbours(lexicon, limit=50)
    build_peer = partial(build_peer_attack, lexicon=neighbours.lexicon)
    constraints = Constraints(similarity=None, word_similarity=None, antonyms=True, grammar=False, encoder=None)

    def create_runner() -> Callable[..., Outcomes]:
        # A new recipe has no cached candidates.
        return partial(run_advlens, Recipe(neighbours, "deletion", constraints, max_word_fraction=1.0), victim)

    dynamic_peer = build_peer(DynamicPadding(victim.hf, tokenizer))
    paths = [
        ("advlens", texts, create_runner()),
        ("TextAttack, dynamic padding", texts, partial(run_peer, dynamic_peer)),
        ("TextAttack on the advlens model", texts, partial(run_advlens, TextAttack(build_peer, encoder=None), victim)),
    ]
    if padded_texts:
        default_peer = build_peer(textattack.models.wrappers.HuggingFaceModelWrapper(victim.hf, tokenizer))
        paths.append(("advlens", padded_texts, create_runner()))
        paths.append(("TextAttack as shipped", padded_texts, partial(run_peer, default_peer)))

    victim.logits(reviews[:2])  # warm-up
    records = []
    advlens_seconds = 0.0
    for path, text_count, run_attack in paths:
        record = measure_attack(path, run_attack, victim, reviews[:text_count], labels[:text_count])
        if path == "advlens":
            advlens_seconds = record["seconds"]
        records.append(record | {"advlens is faster by": record["seconds"] / advlens_seconds})
    print_table(records)


if __name__ == "__main__":
    auto_cli(main)
