"""Replacement of the words and phrases of a lookup table."""

from collections.abc import Iterable, Iterator, Sequence

from advlens.swaps.split_text import SplitText, normalize_phrase
from advlens.text.replacement import Replacement, apply_replacements, match_case


class Swapper:
    """Replaces whole words and phrases in any letter case, except inside URLs, email addresses and file names.

    Args:
        pairs: Each source word or phrase with its target. Of two pairs with the same source, the first applies.
    """

    requires_english = False  # true if the word lists and rules are built in

    def __init__(self, pairs: Iterable[Sequence[str]]) -> None:
        self.targets: dict[str, str] = {}
        for source, target in pairs:
            self.targets.setdefault(normalize_phrase(source), target)
        # For each first word, the word counts of the sources that start with it.
        self._phrase_lengths: dict[str, set[int]] = {}
        for source in self.targets:
            keys = SplitText(source).keys
            self._phrase_lengths.setdefault(keys[0], set()).add(len(keys))

    def __call__(self, text: str) -> str:
        """Return `text` with every source replaced by its target."""
        return apply_replacements(text, self.find_replacements(SplitText(text)))

    def find_replacements(self, text: SplitText) -> list[Replacement]:
        """Return the non-overlapping replacements in `text`. The longest source at a position applies."""
        first_words = self._phrase_lengths
        indices = [index for index, key in enumerate(text.keys) if key in first_words]
        editable_indices = [index for index in indices if not text.is_in_identifier(index)]
        return list(self._generate_replacements(text, editable_indices))

    def get_placebo_word(self, source: str) -> str | None:
        """Return another word of the same kind and group as the swapped word `source`, or None if there is none."""
        return None

    def _generate_replacements(self, text: SplitText, indices: list[int]) -> Iterator[Replacement]:
        """Yield the replacements that start at the word `indices`, which are in ascending order."""
        next_free_index = 0
        for index in indices:
            if index < next_free_index:
                continue
            for word_count in sorted(self._phrase_lengths[text.keys[index]], reverse=True):
                source = text.get_phrase(index, word_count)
                key = text.keys[index] if word_count == 1 else normalize_phrase(source)
                if key in self.targets and (target := self._select_target(text, index, key)):
                    start = text.get_start_offset(index)
                    yield Replacement(start, start + len(source), match_case(source, target))
                    next_free_index = index + word_count
                    break

    def _select_target(self, text: SplitText, index: int, key: str) -> str | None:
        """Return the target of the source `key`, which starts at the word `index`, or None to keep the source."""
        return self.targets[key]
