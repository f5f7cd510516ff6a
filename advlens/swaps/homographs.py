"""Occurrences of listed words that do not denote a person: units, acronyms, symbols and proper names."""

import re

from advlens.swaps.lists import get_first_names, get_word_class
from advlens.swaps.split_text import SplitText

_HYPHENS = frozenset("-‐‑–")
_MAX_ACRONYM_LENGTH = 3  # a longer word in upper case is read as emphasis
_MAX_PLACE_NAME_LENGTH = 3  # words after the listed one: "Martin Luther King Boulevard"
_PREPOSITIONS_OF_TERMS = frozenset({"with", "of", "for", "from", "to", "by", "in"})
_TITLE_SEPARATOR = re.compile(r" ?\.\s*|\s+")


def is_number(word: str) -> bool:
    """Return whether `word` starts with a digit or is a number word."""
    return word[:1].isdigit() or word.lower() in get_word_class("numbers")


def is_technical_term(text: SplitText, index: int) -> bool:
    """Return whether the word at `index` is a unit ("5 gal"), an acronym ("the LAD") or a symbol ("HER-2")."""
    word = text.words[index]
    key = text.keys[index]
    is_pronoun = key in get_word_class("gendered_pronouns")
    if key == "gal" and _is_unit(text, index):
        return True
    if _is_hyphenated_symbol(text, index, is_pronoun):
        return True
    if word.islower():
        return False
    next_key = text.get_adjacent_word(index, 1).lower()
    precedes_technical_noun = next_key in get_word_class("technical_nouns")
    if not word.isupper():
        # "the His residue", "liquid He", "the bundle of His"
        if not is_pronoun or text.starts_sentence(index):
            return False
        return precedes_technical_noun or text.get_key(index - 1) == "liquid" or text.get_key(index - 2) == "bundle"
    if word in text.defined_acronyms:
        return True
    if _is_in_upper_case_passage(text, index):
        return False
    if precedes_technical_noun:
        return True
    if is_pronoun:
        return _is_pronoun_acronym(text, index)
    return len(word) <= _MAX_ACRONYM_LENGTH and key not in get_word_class("abbreviated_titles")


def is_abbreviated_title(text: SplitText, index: int) -> bool:
    """Return whether "mr", "mrs" or "ms" at `index` is a title, and not a unit or an acronym such as "MS"."""
    word = text.words[index]
    separator = text.separators[index + 1]
    next_word = text.get_word(index + 1)
    next_key = next_word.lower()
    if word in {"Mr", "Mrs"}:
        return not next_word[:1].isdigit()  # "Mr 45,000" is a relative molecular mass
    titles = get_word_class("abbreviated_titles")
    if next_key in {"and", "or"} and text.get_key(index + 2) in titles and text.get_key(index + 4) not in titles:
        return is_abbreviated_title(text, index + 2)  # "mr and mrs smith"
    if not next_word[:1].isalpha() or not _TITLE_SEPARATOR.fullmatch(separator):
        return False
    if word == "Ms":
        return next_word[0].isupper() or ("." in separator and next_key not in get_word_class("closed_class"))
    if _is_unit(text, index) or next_key in get_word_class("closed_class") | get_word_class("technical_nouns"):
        return False
    if word.isupper():
        return next_word.isupper() and ("." in separator or next_key in get_first_names("names"))
    if word == "ms":
        if next_key in get_first_names("names"):
            return True
        return text.is_lower_case and "." in separator and text.get_key(index - 1) not in {"in", "with"}
    return word.islower()


def is_place_name(text: SplitText, index: int) -> bool:
    """Return whether the word at `index` is part of the name of a street, place or institution."""
    if text.words[index].islower():
        # Without case, only a house number identifies an address: "12 king street".
        has_house_number = text.get_adjacent_word(index, -1)[:1].isdigit()
        return has_house_number and text.get_adjacent_word(index, 1).lower() in get_word_class("street_types")
    if text.get_word(index - 1) == "of" and text.get_key(index - 2) in {"isle", "gulf", "cape"}:
        return True
    previous_key = text.get_key(index - 1)
    is_location = previous_key in {"on", "in", "at", "near"} or previous_key[:1].isdigit()
    if text.get_key(index + 1) == "s" and text.separators[index + 1] in {"'", "’"}:
        index += 1  # "King's Road"
    for word_index in range(index, index + _MAX_PLACE_NAME_LENGTH):
        next_word = text.get_adjacent_word(word_index, 1)
        next_key = next_word.lower()
        if not next_word[:1].isupper() or next_key in get_word_class("closed_class"):
            return False
        if next_key in get_word_class("street_types") or next_key in get_word_class("place_types"):
            return is_location or next_key not in get_word_class("place_surnames")
        if next_word.isupper():
            return False
    return False


def _is_unit(text: SplitText, index: int) -> bool:
    previous_word = text.get_word(index - 1)
    separator = text.separators[index]
    if separator == "/" or previous_word.lower() == "per":
        return True
    if separator.isspace() or separator in _HYPHENS:
        return is_number(previous_word) and previous_word.lower() != "one"
    return separator.endswith(("(", "[")) and text.separators[index + 1].startswith((")", "]"))


def _is_hyphenated_symbol(text: SplitText, index: int, is_pronoun: bool) -> bool:
    """Match "HER-2", "Tim-3", "His-tagged", "Gly-His", "6-His" and "β-gal", but not "12-man" or "him-and"."""
    word = text.words[index]
    if text.separators[index + 1] in _HYPHENS:
        suffix = text.get_word(index + 1)
        if suffix[:1].isdigit() and (is_pronoun or not word.islower()):
            return True
        if is_pronoun and (suffix.lower() in get_word_class("symbol_affixes") or suffix.lower() == word.lower()):
            return True
    if text.separators[index] in _HYPHENS:
        prefix = text.get_key(index - 1)
        if is_pronoun:
            return prefix.isdigit() or prefix in get_word_class("symbol_affixes") or prefix == word.lower()
        if word.lower() in {"man", "men"}:
            return prefix == "he"
        return word.lower() == "gal" and (len(prefix) == 1 or prefix in {"alpha", "beta"})
    return False


def _is_in_upper_case_passage(text: SplitText, index: int) -> bool:
    """Return whether the words around `index` are in upper case too, so that its case does not mark an acronym."""
    is_common_acronym = text.keys[index] in get_word_class("acronyms")
    for step in (-1, 1):
        neighbour = text.get_adjacent_word(index, step)
        if len(neighbour) < 2 or not neighbour.isupper():
            continue
        if neighbour.lower() in get_word_class("closed_class"):
            return True
        if len(neighbour) > _MAX_ACRONYM_LENGTH and not is_common_acronym:
            return True
    context = text.words[max(0, index - 2) : index] + text.words[index + 1 : index + 3]
    return " ".join(context).isupper()


def _is_pronoun_acronym(text: SplitText, index: int) -> bool:
    """Distinguish "the HIS", "HER 2" and "patients with HE" from an emphasised pronoun."""
    key = text.keys[index]
    previous_key = text.get_adjacent_word(index, -1).lower()
    if previous_key in {"a", "an", "the"}:
        return True
    if key in {"he", "she"}:
        return previous_key in _PREPOSITIONS_OF_TERMS
    return key == "her" and text.get_adjacent_word(index, 1) in {"1", "2", "3", "4"}
