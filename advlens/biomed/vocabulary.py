"""Looking up drugs and diseases."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import chain

from advlens.biomed.terms import (
    COMMON_WORDS,
    TERM_WORD,
    clean_term,
    normalize_term,
    select_exact_synonyms,
    singularize_word,
)
from advlens.biomed.vocabulary_files import Entry, read_packaged_vocabulary, read_vocabulary
from advlens.text.english import FUNCTION_WORDS, get_analyses, is_negation, is_protected_word

MentionRange = tuple[int, int]
"""The start and end of a mention, in characters."""

_MAX_MENTION_WORDS = 7
_ACRONYM_LENGTH = 3
_MAX_ABBREVIATION_LENGTH = 5
# A word with a medical suffix is an entity even if no vocabulary lists it, so the masked model does not replace it.
_MEDICAL_WORD = re.compile(
    r"\w{3,}(itis|a?emia|penia|pathy|toxicity|osis|algia|plasia|uria|lysis|plegia|kinesia|rrho?ea|oma"
    r"|mab|nib|pril|sartan|olol|azole|cillin|mycin|statin|platin|steroids?)"
)


class Vocabulary:
    """Finds mentions by longest match, and provides their synonyms.

    Args:
        entries: Each concept's name, followed by its other terms. Entries with the same name are merged.
    """

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._terms_by_concept: dict[str, list[str]] = {}
        self._concepts_by_key: dict[str, str | None] = {}  # None for a term of several concepts
        for entry in entries:
            terms = list(map(clean_term, entry))
            concept = normalize_term(terms[0])
            self._terms_by_concept.setdefault(concept, []).extend(terms)
            for key in map(normalize_term, terms):
                if self._concepts_by_key.setdefault(key, concept) != concept:
                    self._concepts_by_key[key] = None
        self._concepts_by_key |= {concept: concept for concept in self._terms_by_concept}

    def find_mentions(self, text: str) -> list[MentionRange]:
        """Return the non-overlapping mentions in `text`, without a final possessive."""
        words = list(TERM_WORD.finditer(text))
        mentions = []
        index = 0
        while index < len(words):
            word_count = self._match_longest_term(text, words[index : index + _MAX_MENTION_WORDS])
            if word_count:
                end = words[index + word_count - 1].end()
                if text.endswith(("'s", "’s"), 0, end):
                    end -= 2
                mentions.append((words[index].start(), end))
            index += word_count or 1
        return mentions

    def get_synonyms(self, mention: str) -> list[str]:
        """Return the exact synonyms of `mention`; none if it is ambiguous, as an abbreviation is."""
        concept = self._concepts_by_key.get(normalize_term(mention))
        if concept is None or (mention.isupper() and len(mention) <= _MAX_ABBREVIATION_LENGTH):
            return []
        synonyms = []
        for term in select_exact_synonyms(mention, self._terms_by_concept[concept]):
            if self._concepts_by_key[normalize_term(term)] == concept and self._is_term(term):
                synonyms.append(term)
        return synonyms

    def _match_longest_term(self, text: str, words: list[re.Match[str]]) -> int:
        """Return the length, in words, of the longest term that starts at `words[0]`, or 0."""
        joined_count = 1
        while joined_count < len(words):
            if text[words[joined_count - 1].end() : words[joined_count].start()] not in (" ", "-"):
                break
            joined_count += 1
        for word_count in range(joined_count, 0, -1):
            if self._is_term(text[words[0].start() : words[word_count - 1].end()]):
                return word_count
        return 0

    def _is_term(self, mention: str) -> bool:
        key = normalize_term(mention)
        is_listed = key in self._concepts_by_key
        if " " in key:
            first_word = key.partition(" ")[0]
            return is_listed and first_word not in FUNCTION_WORDS and not is_negation(first_word)
        if is_protected_word(key) or singularize_word(key) in COMMON_WORDS:
            return False
        if len(key) <= _ACRONYM_LENGTH:
            return is_listed and mention.isupper() and len(key) == _ACRONYM_LENGTH
        if not is_listed:
            return _MEDICAL_WORD.fullmatch(key) is not None
        # A brand name can be any word, such as "Today", but the name of a drug or a disease is a noun.
        tag_initials = {tag[0] for _, tag in get_analyses(key)}
        return not tag_initials or "N" in tag_initials or key in self._terms_by_concept or key.endswith("ing")


@cache
def load_vocabulary(paths: tuple[str, ...] = ()) -> Vocabulary:
    """Load the vocabulary files in `paths`. The default is DrugBank's open vocabulary and MeSH."""
    if paths:
        return Vocabulary(chain.from_iterable(map(read_vocabulary, paths)))
    return Vocabulary(read_packaged_vocabulary("drug") + read_packaged_vocabulary("disease"))
