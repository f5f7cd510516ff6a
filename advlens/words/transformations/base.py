"""The interface of transformations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from advlens.errors import require_minimum
from advlens.text.replacement import Replacement
from advlens.words.spans import EditableSpan, SpanContext


class Transformation(ABC):
    """Proposes substitutions, insertions and deletions of words.

    Args:
        limit: The maximum number of edits that are tried for one word, after the word-level constraints.

    Attributes:
        context: The number of words on each side that `propose_edits` reads. With 0, its results are cached by word.
        misspells: Whether substitutes are misspellings, which are exempt from the similarity and inflection of words.
    """

    context = 0
    misspells = False
    limit = 20

    def __init__(self, limit: int = 20) -> None:
        require_minimum("limit", limit, minimum=1)
        self.limit = limit

    @abstractmethod
    def propose_edits(self, spans: Sequence[SpanContext]) -> list[list[Replacement]]:
        """Return a list of edits for each of `spans`, best first. The spans come from many texts.

        Create the edits with `span.substitute`, `span.insert_before`, `span.insert_after` and `span.delete`.
        """

    def load_resources(self) -> None:  # noqa: B027 (optional)
        """Load any model or dictionary. It is called before each attack, so that a wrong path fails early."""

    def get_sieves(self) -> dict[str, Transformation]:
        """Return transformations by name. Each gets a separate search, and the most similar success is kept."""
        return {"": self}

    def find_special_spans(self, texts: Sequence[str]) -> list[list[EditableSpan]]:
        """Return each text's entities and numbers, which are edited as a whole."""
        return [[] for _ in texts]
