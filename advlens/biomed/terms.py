"""Normalising and comparing the names of drugs and diseases."""

import re
from collections.abc import Iterable

from advlens.io.word_lists import load_packaged_lists

_WORD_LISTS = load_packaged_lists("advlens.biomed", "words.yaml")
COMMON_WORDS = frozenset(_WORD_LISTS["common_words"])
UNITS = frozenset(_WORD_LISTS["units"])
NUMBERED_NOUNS = frozenset(_WORD_LISTS["numbered_nouns"])
_ROMAN_NUMERALS = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x", "xi", "xii", "xiii")
ROMAN_VALUES = {numeral: value for value, numeral in enumerate(_ROMAN_NUMERALS, start=1)}
TERM_WORD = re.compile(r"[^\W_]+(?:['’]s\b)?")

_QUALIFIERS = frozenset(_WORD_LISTS["qualifiers"])
_SALTS = frozenset(_WORD_LISTS["salts"])
_EQUIVALENT_WORDS = dict(entry.split("/") for entry in _WORD_LISTS["equivalents"])
_ANNOTATION = re.compile(r"\s*(\([a-z ]{4,}\)$|\[[^\]]*\]|,? \bNOS\b|, unspecified\b)")
_POSSESSIVE = re.compile("['’]s$")
_NUMBERED_ROMAN = re.compile(rf"\b({'|'.join(NUMBERED_NOUNS)}) ({'|'.join(ROMAN_VALUES)})\b")
_READABLE_TERM = re.compile(r"[A-Za-z][A-Za-z0-9' -]{4,40}")
_FOREIGN_SUFFIXES = ("um", "a", "o")
_PLURAL_SUFFIXES = (("itides", "itis"), ("oses", "osis"), ("ies", "y"), ("shes", "sh"), ("sses", "ss"))

WordSet = frozenset[str]


def clean_term(term: str) -> str:
    """Return `term` as it is written in a sentence: "Failure, Renal NOS" becomes "Renal Failure"."""
    if "(" in term or "[" in term or "NOS" in term or "," in term:
        term = " ".join(reversed(_ANNOTATION.sub("", term).split(", ")))
    return term.strip()


def normalize_term(term: str) -> str:
    """Return a key that is equal for spellings of one term, such as "Type-I diabetes" and "type 1 diabetes"."""
    key = term.lower()
    if not key.replace(" ", "").isalnum():
        key = " ".join(_POSSESSIVE.sub("", word) for word in TERM_WORD.findall(key))
    if " " not in key:
        return key
    return _NUMBERED_ROMAN.sub(lambda match: f"{match[1]} {ROMAN_VALUES[match[2]]}", key)


def singularize_word(word: str) -> str:
    """Return the singular of a lower-case medical noun."""
    for plural_suffix, singular_suffix in _PLURAL_SUFFIXES:
        if word.endswith(plural_suffix):
            return word.removesuffix(plural_suffix) + singular_suffix
    if len(word) <= 3 or word.endswith(("is", "us", "ss", "etes")):
        return word
    return word.removesuffix("s")


def select_exact_synonyms(mention: str, terms: Iterable[str]) -> list[str]:
    """Return those of a concept's `terms` that are neither narrower nor broader than `mention`.

    MeSH lists narrower concepts under a heading, such as "ocular headache" under "headache". If two or more terms look
    narrower than another, only rewordings of the mention are returned.
    """
    word_sets = {term: _get_word_set(term) for term in terms if normalize_term(term)}
    narrower_sets = _find_narrower_sets(set(word_sets.values()))
    foreign_spellings = _get_foreign_spellings(word_sets)
    mention_key = normalize_term(mention)
    mention_words = _get_word_set(mention)
    synonyms = {}
    for term, words in word_sets.items():
        key = normalize_term(term)
        is_readable = _READABLE_TERM.fullmatch(term) and term.count("-") < 2 and key not in foreign_spellings
        if not is_readable or key == mention_key or _is_plural(term) != _is_plural(mention):
            continue
        is_reliable = len(narrower_sets) < 2 and narrower_sets.isdisjoint([words, mention_words])
        if words == mention_words or (is_reliable and _are_equally_specific(words, mention_words)):
            synonyms[key] = term
    return list(synonyms.values())


def _get_word_set(term: str) -> WordSet:
    words = map(singularize_word, normalize_term(term).split())
    return frozenset(_EQUIVALENT_WORDS.get(word, word) for word in words) - {"of", "the"}


def _find_narrower_sets(word_sets: set[WordSet]) -> set[WordSet]:
    """Return the word sets that strictly contain another, except those of a drug's salts."""
    narrower_sets = set()
    for words in word_sets:
        if words.isdisjoint(_SALTS) and any(other_words < words for other_words in word_sets):
            narrower_sets.add(words)
    return narrower_sets


def _get_foreign_spellings(word_sets: dict[str, WordSet]) -> set[str]:
    """Return Latin and Romance forms of the one-word terms, such as "warfarina" for "warfarin"."""
    spellings: set[str] = set()
    for term, words in word_sets.items():
        if len(words) == 1:
            stem = normalize_term(term).rstrip("e")
            spellings.update(stem + suffix for suffix in _FOREIGN_SUFFIXES)
    return spellings


def _are_equally_specific(words: WordSet, other_words: WordSet) -> bool:
    # A longer name is usually more specific.
    if len(words) != len(other_words) or _get_qualifiers(words) != _get_qualifiers(other_words):
        return False
    # So is a prefixed word: "polyarthritis" is a kind of arthritis.
    for word in words - other_words:
        for other_word in other_words - words:
            if word.endswith(other_word) or other_word.endswith(word):
                return False
    return True


def _get_qualifiers(words: WordSet) -> set[str]:
    return {word for word in words if word in _QUALIFIERS or word in _SALTS or len(word) == 1 or not word.isalpha()}


def _is_plural(term: str) -> bool:
    head_noun = normalize_term(term.partition(" of ")[0]).split()[-1]
    return singularize_word(head_noun) != head_noun
