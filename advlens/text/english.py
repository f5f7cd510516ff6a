"""English word classes, inflection and antonyms, for the constraints of word attacks."""

import re
import unicodedata
from collections import defaultdict
from functools import cache, lru_cache

from advlens.io.word_lists import load_packaged_lists

_WORD_LISTS = load_packaged_lists("advlens.text", "english.yaml")
FUNCTION_WORDS = frozenset(_WORD_LISTS["function_words"])

_CACHE_SIZE = 2**17
_TAG_PREFIXES_BY_PRIORITY = ("JJ", "RB", ("VBG", "VBD", "VBN"), "NN", "VB")
_NEGATING_PREFIXES = ("un", "in", "im", "il", "ir", "dis", "non", "non-", "anti", "mis", "a", "ab", "de")
_CONTRASTING_AFFIXES = (
    ("hyper", "hypo"),
    ("over", "under"),
    ("pre", "post"),
    ("tachy", "brady"),
    ("ful", "less"),
    ("macro", "micro"),
)


def _join_alternatives(list_name: str) -> str:
    return "|".join(_WORD_LISTS[list_name])


_NEGATION = re.compile(rf"{_join_alternatives('negations')}|(?:{_join_alternatives('negatable_verbs')})no?t")
_CARDINAL = f"(?:{_join_alternatives('cardinals')})"
_NUMBER_WORD = re.compile(
    rf"{_CARDINAL}*(?:{_CARDINAL}(?:th)?|{_join_alternatives('irregular_number_words')})(?:s|ly|fold|ish)?"
    r"|(?:twen|thir|fou?r|fif|six|seven|eigh|nine?)tie(?:s|ths?)|sixes|zeroes"
    rf"|{_join_alternatives('multipliers')}"
    r"|(?=[ivx]{2})x{0,3}(?:ix|iv|v?i{0,3})"
)
_ELONGATION = re.compile(r"(.)\1{2,}")


def _fold_spelling(word: str) -> str:
    """Return `word` in lower case, without accents, apostrophes or full-width forms."""
    characters = []
    for character in unicodedata.normalize("NFKD", word.casefold()):
        # U+02BC, a common apostrophe, is a modifier letter.
        if character.isalnum() and unicodedata.category(character) != "Lm":
            characters.append(character)
    return "".join(characters)


@lru_cache(maxsize=_CACHE_SIZE)
def is_negation(word: str) -> bool:
    """Return whether `word` is a negation in any spelling, such as "Not", "arent", "doesn´t" or "neverrr"."""
    folded = _fold_spelling(word)
    spellings = (folded, _ELONGATION.sub(r"\1", folded), _ELONGATION.sub(r"\1\1", folded))
    return any(map(_NEGATION.fullmatch, spellings))


@lru_cache(maxsize=_CACHE_SIZE)
def is_number_word(word: str) -> bool:
    """Return whether `word` is a number, an ordinal, a fraction or a Roman numeral of two or more letters."""
    folded = _fold_spelling(word)
    return folded.isdigit() or _NUMBER_WORD.fullmatch(folded) is not None


def is_protected_word(word: str) -> bool:
    """Return whether `word` is a function word, a negation or a number word, whatever its case."""
    return word.lower() in FUNCTION_WORDS or is_negation(word) or is_number_word(word)


@lru_cache(maxsize=_CACHE_SIZE)
def get_analyses(word: str) -> frozenset[tuple[str, str]]:
    """Return each (lemma, Penn Treebank tag) of the lower-case `word`; none if the dictionary lacks it."""
    import lemminflect  # it imports spaCy where that is installed, which takes seconds

    analyses = set()
    for part_of_speech, lemmas in lemminflect.getAllLemmas(word).items():
        for lemma in lemmas:
            for tag, forms in lemminflect.getAllInflections(lemma, part_of_speech).items():
                # The dictionary lists a mass noun as its own plural.
                is_mass_plural = tag == "NNS" and word == lemma and len(forms) > 1
                if word in forms and not is_mass_plural:
                    analyses.add((lemma, "VB" if tag == "VBP" else tag))
    return frozenset(analyses)


def inflect_lemma(lemma: str, tag: str) -> str | None:
    """Return the form of `lemma` for the Penn Treebank `tag`, or None if the dictionary has none."""
    import lemminflect

    return next(iter(lemminflect.getInflection(lemma, tag, inflect_oov=False)), None)


@lru_cache(maxsize=_CACHE_SIZE)
def _get_lemmas(word: str) -> frozenset[str]:
    return frozenset(lemma for lemma, _ in get_analyses(word)) | {word}


@lru_cache(maxsize=_CACHE_SIZE)
def _select_pos_tags(word: str) -> frozenset[str]:
    """Without a tagger, prefer adjective tags, then adverb, participle, noun and verb tags."""
    analyses = get_analyses(word)
    word_tags = {tag for _, tag in analyses}
    if word.endswith("s") and any(tag == "NNS" and lemma != word for lemma, tag in analyses):
        word_tags.discard("NN")  # the dictionary also lists "movies" and "things" as singular nouns
    for prefix in _TAG_PREFIXES_BY_PRIORITY:
        matching_tags = frozenset(tag for tag in word_tags if tag.startswith(prefix))
        if matching_tags:
            return matching_tags
    return frozenset()


def have_same_inflection(word: str, other_word: str) -> bool:
    """Return whether two lower-case words have the same part of speech, number and tense, and different lemmas."""
    if _select_pos_tags(word).isdisjoint(_select_pos_tags(other_word)):
        return False
    return _get_lemmas(word).isdisjoint(_get_lemmas(other_word))


@cache
def _load_antonyms() -> dict[str, set[str]]:
    antonyms = defaultdict(set)
    for entry in _WORD_LISTS["antonyms"]:
        left_side, right_side = entry.split("/")
        for left_word in left_side.split(","):
            for right_word in right_side.split(","):
                antonyms[left_word].add(right_word)
                antonyms[right_word].add(left_word)
    return dict(antonyms)


def _is_negated_by_affix(word: str, other_word: str) -> bool:
    if word.endswith(other_word) and word.removesuffix(other_word) in _NEGATING_PREFIXES:
        return True
    for affix, contrasting_affix in _CONTRASTING_AFFIXES:
        if affix in word and word.replace(affix, contrasting_affix) == other_word:
            return True
    return False


def are_antonyms(word: str, other_word: str) -> bool:
    """Return whether two lower-case words are listed antonyms, or differ by a negating or contrasting affix."""
    for lemma in _get_lemmas(word):
        if not _get_lemmas(other_word).isdisjoint(_load_antonyms().get(lemma, ())):
            return True
    return _is_negated_by_affix(word, other_word) or _is_negated_by_affix(other_word, word)
