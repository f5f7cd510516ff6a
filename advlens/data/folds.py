"""Dividing texts into folds for cross-fitting."""

from collections.abc import Iterable

FOLD_COUNT = 4


def assign_folds(text_hashes: Iterable[str]) -> dict[str, int]:
    """Map each distinct value of `hash_text` to a fold from 0 to `FOLD_COUNT` - 1.

    Copies of a text share a fold, and the folds have equally many distinct texts. The assignment depends neither on
    the order of the texts nor on their labels, so all models have the same folds on the same texts.
    """
    return {text_hash: index % FOLD_COUNT for index, text_hash in enumerate(sorted(set(text_hashes)))}
