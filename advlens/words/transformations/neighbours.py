"""Substitution by neighbours in a lexicon or under a sentence encoder."""

import unicodedata
from collections.abc import Sequence

from advlens.text.replacement import Replacement
from advlens.words.constraints import DEFAULT_ENCODER
from advlens.words.lexicons import Lexicon, read_lexicon
from advlens.words.spans import SpanContext
from advlens.words.transformations.base import Transformation
from advlens.words.word_embeddings import load_word_embeddings

_OVERSAMPLING_FACTOR = 2  # the constraints reject many neighbours


class Neighbours(Transformation):
    """Substitute words of similar meaning.

    Args:
        path: A lexicon, such as counter-fitted neighbours in a JSON file of `{word: [neighbour, ...]}`. Its words match
            whatever their case. By default, the neighbours are the nearest words under `encoder`.
        encoder: A sentence encoder.
        limit: The maximum number of substitutes that are tried for one word.
    """

    def __init__(self, path: str | None = None, encoder: str = DEFAULT_ENCODER, limit: int = 20) -> None:
        super().__init__(limit)
        self.path = path
        self.encoder = encoder
        self.lexicon = _fold_case(read_lexicon(path)) if path else None

    def load_resources(self) -> None:
        if self.lexicon is None:
            load_word_embeddings(self.encoder)

    def propose_edits(self, spans: Sequence[SpanContext]) -> list[list[Replacement]]:
        words = [_normalize_key(span.word) for span in spans]
        if self.lexicon is None:
            neighbours = load_word_embeddings(self.encoder).find_neighbours(words, _OVERSAMPLING_FACTOR * self.limit)
        else:
            neighbours = [self.lexicon.get(word, []) for word in words]
        return [list(map(span.substitute, substitutes)) for span, substitutes in zip(spans, neighbours, strict=True)]


def _normalize_key(word: str) -> str:
    return unicodedata.normalize("NFKC", word).lower().removesuffix(".")


def _fold_case(lexicon: Lexicon) -> Lexicon:
    """Merge the entries of words that have the same key. A substitute takes its capitals from the edited word."""
    folded: Lexicon = {}
    for word, synonyms in lexicon.items():
        substitutes = folded.setdefault(_normalize_key(word), [])
        for synonym in synonyms:
            is_upper_case_entry = word.isupper() and synonym.isupper()
            substitutes.append(synonym.lower() if is_upper_case_entry or synonym == synonym.capitalize() else synonym)
    return folded
