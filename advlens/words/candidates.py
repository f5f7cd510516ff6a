"""A transformation's proposals, after the word-level constraints."""

from collections.abc import Hashable
from itertools import islice

from advlens.errors import InputError, require
from advlens.text.replacement import Replacement, match_case
from advlens.words.constraints import Constraints, contains_negation_or_number
from advlens.words.spans import SpanContext
from advlens.words.transformations.base import Transformation

Candidate = tuple[str, int]
"""A span's new text, and the number of words that it changes."""


class CandidateSource:
    """Filters a transformation's edits. It calls a transformation that reads no context once for each word.

    Args:
        name: The sieve's name, or "" if the recipe has one sieve.
        transformation: Proposes the edits.
        constraints: Filters them.
    """

    def __init__(self, name: str, transformation: Transformation, constraints: Constraints) -> None:
        self.name = name
        self.transformation = transformation
        self._method = f"{type(transformation).__name__}.propose_edits"
        self._constraints = constraints
        self._cache: dict[Hashable, list[Candidate]] = {}

    def get_candidates(self, spans: list[SpanContext]) -> list[list[Candidate]]:
        """Return at most `transformation.limit` allowed candidates for each span, best first."""
        cache = {} if self.transformation.context else self._cache
        keys = [(span.word, span.span[2:], span.before, span.after) for span in spans]  # everything but the offsets
        new_spans = {key: span for key, span in zip(keys, spans, strict=True) if key not in cache}
        if new_spans:
            cache.update(zip(new_spans, self._compute_candidates(list(new_spans.values())), strict=True))
        return [cache[key] for key in keys]

    def _compute_candidates(self, spans: list[SpanContext]) -> list[list[Candidate]]:
        proposals = self.transformation.propose_edits(spans)
        require(len(proposals) == len(spans), f"{self._method} returned {len(proposals)} lists for {len(spans)} spans")
        # Each candidate maps to the (word, substitute) that the constraints must allow, if it is a substitution.
        unchecked_candidates: list[dict[Candidate, tuple[str, str] | None]] = []
        substitutions: dict[tuple[str, str], None] = {}
        for span, replacements in zip(spans, proposals, strict=True):
            candidates = self._convert_replacements(span, replacements)
            unchecked_candidates.append(candidates)
            substitutions |= dict.fromkeys(filter(None, candidates.values()))

        verdicts = self._constraints.check_substitutions(list(substitutions), self.transformation.misspells)
        is_allowed = dict(zip(substitutions, verdicts, strict=True))
        allowed_candidates = []
        for candidates in unchecked_candidates:
            allowed = (candidate for candidate, pair in candidates.items() if pair is None or is_allowed[pair])
            allowed_candidates.append(list(islice(allowed, self.transformation.limit)))
        return allowed_candidates

    def _convert_replacements(
        self, span: SpanContext, replacements: list[Replacement]
    ) -> dict[Candidate, tuple[str, str] | None]:
        word = span.word
        word_count = len(word.split())
        candidates: dict[Candidate, tuple[str, str] | None] = {}
        for replacement in replacements:
            if not isinstance(replacement, Replacement) or not 0 <= replacement.start <= replacement.end <= len(word):
                raise InputError(
                    f"{self._method} returned {replacement!r} for {word!r}; expected a Replacement within the word, "
                    "as from span.substitute, insert_before, insert_after or delete"
                )
            new_text = word[: replacement.start] + replacement.text + word[replacement.end :]
            if not new_text.strip():
                candidates["", word_count] = None
            elif _is_insertion(word, replacement):
                if replacement.text.strip() and not contains_negation_or_number(replacement.text):
                    candidates[new_text, len(replacement.text.split())] = None
            elif span.span.kind == "word":
                candidates[match_case(word, new_text), word_count] = (word.lower(), new_text.lower())
            elif new_text != word:
                candidates[new_text, word_count] = None
        return candidates


def _is_insertion(word: str, replacement: Replacement) -> bool:
    if replacement.end == 0:
        return replacement.text[-1:].isspace()
    return replacement.start == len(word) and replacement.text[:1].isspace()
