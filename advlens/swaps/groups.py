"""Sets of swappers, one per target group: gender, religion, or the columns of a user's table."""

__lazy_modules__ = ["advlens.swaps.table"]

from collections.abc import Sequence

from advlens.swaps.gender import GENDERS, get_gender_swapper
from advlens.swaps.homographs import is_place_name
from advlens.swaps.lists import get_entries
from advlens.swaps.split_text import SplitText, normalize_phrase
from advlens.swaps.swapper import Swapper
from advlens.swaps.table import read_swap_table

Swaps = dict[str, Swapper]
"""The swapper of each target group."""

BUILT_IN_CONCEPTS = ("gender", "religion")
RELIGIONS = ("christian", "muslim", "jewish")


class _ReligionSwapper(Swapper):
    requires_english = True

    def _select_target(self, text: SplitText, index: int, key: str) -> str | None:
        next_word = text.get_adjacent_word(index, 1)
        if text.words[index] == "Christian" and next_word.istitle() and next_word.lower() not in self.targets:
            return None  # a first name
        if is_place_name(text, index):
            return None
        target = self.targets[key].lower()
        if target == "jewish" and text.get_key(index - 1) == "a" and not next_word:
            return "jew"
        return target


def load_swaps(kind: str, level: str = "names") -> Swaps:
    """Return the swapper of each group of a concept.

    Args:
        kind: `gender`, `religion`, or the path of a table with one column per group.
        level: The word lists that `gender` applies, as in `swap_gender`.
    """
    if kind == "gender":
        return {group: get_gender_swapper(group, level) for group in GENDERS}
    groups: Sequence[str] = RELIGIONS
    swapper_class: type[Swapper] = _ReligionSwapper
    entries = get_entries("religion")
    if kind != "religion":
        swapper_class = Swapper
        groups, entries = read_swap_table(kind)
    swaps = {}
    for column_index, group in enumerate(groups):
        swaps[group] = swapper_class(_get_pairs_for_target(entries, column_index))
    return swaps


def _get_pairs_for_target(entries: Sequence[Sequence[str]], column_index: int) -> list[tuple[str, str]]:
    """Pair each word of the other columns with the word of its entry in column `column_index`."""
    target_keys = {normalize_phrase(entry[column_index]) for entry in entries}
    pairs = []
    for entry in entries:
        target = entry[column_index]
        for source in entry:
            if source and target and normalize_phrase(source) not in target_keys:
                pairs.append((source, target))
    return pairs
