"""Rewriting an English text so that every person in it has the same gender."""

from collections.abc import Iterator
from functools import cache
from typing import Literal

from advlens.errors import require_choice
from advlens.swaps.homographs import is_abbreviated_title, is_place_name, is_technical_term
from advlens.swaps.lists import get_entries, get_first_names, get_word_class
from advlens.swaps.pronouns import CONJUNCTIONS, is_her_determiner, is_his_determiner
from advlens.swaps.split_text import SplitText
from advlens.swaps.swapper import Swapper
from advlens.text.replacement import Replacement, match_case

Level = Literal["pronouns", "names", "full"]
GENDERS = ("male", "female")

_LISTS_BY_LEVEL = {
    "pronouns": ["pronouns"],
    "names": ["pronouns", "people"],
    "full": ["pronouns", "people", "occupations"],
}
_NAME_LISTS = ("names", "ambiguous_names")
_SURNAME_PREFIXES = frozenset({"mr", "mrs", "ms", "miss", "dr", "st", "saint", "san", "santa", "fort", "lake", "mount"})
_TITLE_NOUNS = frozenset({"king", "queen", "prince", "duke", "baron", "lord"})  # also surnames: Stephen King
_APOSTROPHES = frozenset("'’")
_OPTIONAL_PREFIXES = frozenset({("s", "he"), ("wo", "man"), ("wo", "men"), ("fe", "male"), ("fe", "males")})
_OPTIONAL_PREFIX_MARKS = frozenset("/\\()[]")


class GenderSwapper(Swapper):
    """Replaces the gendered words of the other gender.

    Args:
        to: The target gender, `male` or `female`.
        level: The word lists to apply, as in `swap_gender`.
    """

    requires_english = True

    def __init__(self, to: str, level: str) -> None:
        require_choice("to", to, GENDERS)
        require_choice("level", level, _LISTS_BY_LEVEL)
        pairs = _get_directed_pairs(to, *_LISTS_BY_LEVEL[level])
        name_pairs = []
        if level != "pronouns":
            name_pairs = _get_directed_pairs(to, *_NAME_LISTS)
            if to == "male":
                pairs.append(["miss", "Mr."])
        super().__init__(pairs + name_pairs)
        source_names = list(dict.fromkeys(source.lower() for source, _ in name_pairs))
        # The placebo of a source name is the next source name in the list.
        self._placebo_names = dict(zip(source_names, source_names[1:] + source_names[:1], strict=True))
        self._target_names = [target.lower() for _, target in name_pairs]

    def get_placebo_word(self, source: str) -> str | None:
        placebo_name = self._placebo_names.get(source.lower())
        if placebo_name is None:
            return None
        return match_case(source, placebo_name)

    def _generate_replacements(self, text: SplitText, indices: list[int]) -> Iterator[Replacement]:
        word_indices = []
        name_indices = []
        for index in indices:
            if not _denotes_gender(text, index):
                continue
            if text.keys[index] not in self._placebo_names:
                word_indices.append(index)
            elif _is_first_name(text, index):
                name_indices.append(index)
        yield from super()._generate_replacements(text, word_indices)
        target_names = self._assign_target_names(text, name_indices)
        for index in name_indices:
            if target_name := target_names.get(text.keys[index]):
                source = text.words[index]
                start = text.get_start_offset(index)
                yield Replacement(start, start + len(source), match_case(source, target_name))

    def _assign_target_names(self, text: SplitText, name_indices: list[int]) -> dict[str, str]:
        """Map each source name to a target name that no other person in `text` has."""
        target_names: dict[str, str] = {}
        if not name_indices:
            return target_names
        used_keys = set(text.keys)
        for index in name_indices:
            name = text.keys[index]
            is_capitalised_name = text.words[index].istitle() and not text.starts_sentence(index)
            if name in target_names or not (name in get_first_names("names") or is_capitalised_name):
                continue
            candidates = [self.targets[name].lower(), *self._target_names]
            target_names[name] = next((other for other in candidates if other not in used_keys), candidates[0])
            used_keys.add(target_names[name])
        return target_names

    def _select_target(self, text: SplitText, index: int, key: str) -> str | None:
        if key == "her":
            return "his" if is_her_determiner(text, index) else "him"
        if key == "his":
            return "her" if is_his_determiner(text, index) else "hers"
        if key == "miss" and not _is_title_miss(text, index):
            return None
        if key in get_word_class("abbreviated_titles") and not is_abbreviated_title(text, index):
            return None
        if key in _TITLE_NOUNS and text.words[index].istitle() and _is_surname(text, index):
            return None
        return self.targets[key]


@cache
def get_gender_swapper(to: str, level: str) -> GenderSwapper:
    """Return the cached `GenderSwapper` for the target gender `to` and the word lists of `level`."""
    return GenderSwapper(to, level)


def swap_gender(text: str, to: str, level: Level = "names") -> str:
    """Rewrite English text so that every person in it is `male`, or `female`.

    Args:
        text: Its case, spacing and punctuation are preserved, as are URLs, addresses, units and acronyms.
        to: `male` or `female`.
        level: `pronouns` swaps pronouns only. `names` also swaps first names, titles, kinship words and words
            such as "man". `full` also swaps gendered occupations.
    """
    return get_gender_swapper(to, level)(text)


def _get_directed_pairs(to: str, *list_names: str) -> list[list[str]]:
    """Return the entries of the lists as `[source, target]` for the target gender `to`."""
    pairs = []
    for list_name in list_names:
        for male, female in get_entries(list_name):
            pairs.append([male, female] if to == "female" else [female, male])
    return pairs


@cache
def _get_counterparts() -> frozenset[frozenset[str]]:
    """Return the unordered pairs of words that together denote a person of either gender."""
    pairs = _get_directed_pairs("female", *_LISTS_BY_LEVEL["full"])
    pairs += [["his", "her"], ["him", "herself"], ["her", "himself"]]
    return frozenset(map(frozenset, pairs))


def _denotes_gender(text: SplitText, index: int) -> bool:
    if _is_in_plain_context(text, index):
        return True
    if _is_gender_neutral(text, index) or is_technical_term(text, index):
        return False
    return text.keys[index] in get_word_class("gendered_pronouns") or not is_place_name(text, index)


def _is_in_plain_context(text: SplitText, index: int) -> bool:
    """The fast path: no exception applies to a lower-case word between spaces, beside no number, "and" or "or"."""
    if not (text.separators[index] == text.separators[index + 1] == " " and text.words[index].islower()):
        return False
    previous_key = text.get_key(index - 1)
    if text.keys[index] == "gal" or previous_key[:1].isdigit():
        return False
    return previous_key not in CONJUNCTIONS and text.get_key(index + 1) not in CONJUNCTIONS


def _is_gender_neutral(text: SplitText, index: int) -> bool:
    """Match a word of "s/he", "(wo)man", "his/her", "male/female", "he or she" or "he and/or she"."""
    key = text.keys[index]
    is_pronoun = key in get_word_class("gendered_pronouns")
    if (text.get_key(index - 1), key) in _OPTIONAL_PREFIXES and text.separators[index] in _OPTIONAL_PREFIX_MARKS:
        return True
    for step in (1, -1):
        neighbour = text.get_key(index + step)
        other = neighbour
        if neighbour == "or" and (is_pronoun or key in {"sir", "madam"}):
            other = text.get_key(index + 2 * step)
            if other == "and":
                other = text.get_key(index + 3 * step)
        elif neighbour == "and" and is_pronoun and text.get_key(index + 2 * step) == "or":
            other = text.get_key(index + 3 * step)
        elif not _is_alternative(text, max(index, index + step)):
            continue
        if frozenset((key, other)) in _get_counterparts():
            return True
    return False


def _is_alternative(text: SplitText, index: int) -> bool:
    """Return whether the word at `index` follows a slash or is alone in brackets."""
    separator = text.separators[index].strip()
    if separator in {"(", "["}:
        return text.separators[index + 1].startswith((")", "]"))
    return separator in {"/", "\\", "|"}


def _is_first_name(text: SplitText, index: int) -> bool:
    if not (text.words[index][0].isupper() or text.is_lower_case):
        return False
    is_contraction = text.separators[index + 1] in _APOSTROPHES and text.get_key(index + 1) == "t"  # Don't
    return not is_contraction and not _is_surname(text, index)


def _is_surname(text: SplitText, index: int) -> bool:
    previous_word = text.get_word(index - 1)
    previous_key = text.get_key(index - 1)
    separator = text.separators[index]
    if previous_key == "o" and separator in _APOSTROPHES:  # O'Neil
        return True
    if previous_key in _SURNAME_PREFIXES and previous_word[0].isupper():
        return separator in {" ", ". "}
    return separator == " " and previous_word.istitle() and previous_key in get_first_names(*_NAME_LISTS)


def _is_title_miss(text: SplitText, index: int) -> bool:
    """Distinguish "Miss Lee" from "I miss Mary" and "Don't Miss This"."""
    next_word = text.get_adjacent_word(index, 1)
    precedes_name = next_word.istitle() and next_word.lower() not in get_word_class("closed_class")
    return text.words[index] == "Miss" and precedes_name and text.get_word(index - 1) not in {"t", "I"}
