"""Substitution by misspellings."""

import random
import string
import unicodedata
from collections.abc import Sequence
from typing import Literal, get_args

from advlens.errors import require, require_choice
from advlens.text.replacement import Replacement
from advlens.words.spans import SpanContext
from advlens.words.transformations.base import Transformation

CharacterEdit = Literal["swap", "substitute", "delete", "insert", "rotate", "symbol"]
_MIN_WORD_LENGTH = 4
_OVERSAMPLING_FACTOR = 2  # some misspellings are duplicates or dictionary words


class Characters(Transformation):
    """Make one character edit inside a word of four or more letters. The first and last letters are preserved.

    Args:
        edits: The kinds of edit. `rotate` moves a letter two positions right, and `symbol` inserts a punctuation mark.
        seed: Seeds the edits, together with the word.
        limit: The maximum number of misspellings that are tried for one word.
    """

    misspells = True

    def __init__(
        self,
        edits: tuple[CharacterEdit, ...] = ("swap", "substitute", "delete", "insert"),
        seed: int = 0,
        limit: int = 8,
    ) -> None:
        super().__init__(limit)
        require(edits, "edits is empty; name at least one kind of character edit")
        for edit in edits:
            require_choice("an entry of edits", edit, get_args(CharacterEdit))
        self.edits = edits
        self.seed = seed

    def propose_edits(self, spans: Sequence[SpanContext]) -> list[list[Replacement]]:
        return [self._propose_misspellings(span) for span in spans]

    def _propose_misspellings(self, span: SpanContext) -> list[Replacement]:
        word = unicodedata.normalize("NFC", span.word)
        if span.span.kind != "word" or len(word) < _MIN_WORD_LENGTH:
            return []
        generator = random.Random(f"{self.seed} {word.lower()}")
        replacements = []
        for index in range(_OVERSAMPLING_FACTOR * self.limit):
            replacements.append(span.substitute(_misspell_word(word, self.edits[index % len(self.edits)], generator)))
        return replacements


def _misspell_word(word: str, edit: CharacterEdit, generator: random.Random) -> str:
    # Every kind of edit draws the same random values, so one kind does not change the edits of the others.
    offset = generator.randrange(1, len(word) - 2)
    letter = generator.choice(string.ascii_lowercase if word.isascii() else word)
    symbol = generator.choice("-*_'.")
    head = word[:offset]
    tail = word[offset:]
    match edit:
        case "swap":
            return head + tail[1] + tail[0] + tail[2:]
        case "substitute":
            return head + letter + tail[1:]
        case "delete":
            return head + tail[1:]
        case "insert":
            return head + letter + tail
        case "symbol":
            return head + symbol + tail
        case "rotate" if len(tail) > 3:
            return head + tail[1:3] + tail[0] + tail[3:]
    return word
