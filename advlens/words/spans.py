"""The spans of a text that a word attack may edit."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from advlens.text.english import is_negation, is_protected_word
from advlens.text.replacement import Replacement
from advlens.text.words import APOSTROPHES, HYPHENS, compile_word_pattern

_MAX_WORD_LENGTH = 100
_HYPHEN = re.compile(f"[{HYPHENS}]")

# An apostrophe as typed, escaped, spaced by a tokenizer, or decoded with the wrong encoding.
_WRITTEN_APOSTROPHE = rf"(?:&#?\w{{2,6}};|â€™|Â´| ?\\?[{APOSTROPHES}]{{1,2}} ?|[^\w\s])"
_PROTECTED_TEXT = re.compile(
    "|".join(
        [
            r"(?<![\w-])(?:[a-zA-Z][\w+.-]{0,15}://|(?i:www\.|mailto:))\S+",
            # A host or file name. A capital after the full stop usually starts a sentence instead.
            r"(?<![\w-])(?:[\w-]{1,63}\.){1,8}"
            r"(?:[a-z]{2}\w*|mp[34]|(?i:com|org|net|edu|gov|info|biz|io|tv|uk)\b|\w+(?=(?::\d+)?/\w))"
            r"(?::\d+)?(?:[/?#][^\s<]+)?",
            r"(?<![\w<])(?:~?/[\w.-]{1,64}/|/?[ru]/|[A-Za-z]:\\)[^\s<]+",  # a file path or a Reddit name
            r"<\w{1,12}\s[^<>=]{0,64}=[^<>]{0,500}>",  # an HTML tag with attributes
            r"\[[A-Z_]{2,32}\]|<\|\w{1,32}\|>|\{\w{1,64}\}|\$[A-Z]{2,6}\b|(?<!\w):[a-z_]{2,32}:",  # placeholders
            rf"\b\w{{1,8}} ?[nN](?:{_WRITTEN_APOSTROPHE}| )[tT]\b|\b\w{{2,8}} (?i:nt)\b",  # "doesn ' t", "ca n't"
        ]
    )
)


class EditableSpan(NamedTuple):
    """A range of characters that is edited at most once.

    Attributes:
        start: Offset of the first character.
        end: Offset after the last character.
        kind: Word-level constraints apply only to substitutions of a `word`.
        synonyms: For an entity, its other names.
        respellings: The same text with a number in it spelled another way.
    """

    start: int
    end: int
    kind: Literal["word", "entity", "number"] = "word"
    synonyms: tuple[str, ...] = ()
    respellings: tuple[str, ...] = ()


class SpanContext(NamedTuple):
    """The input of a transformation. The methods create replacements, whose offsets are relative to `word`.

    Attributes:
        word: The text of the span.
        span: Its kind, synonyms and respellings.
        before: The current text before it, `Transformation.context` words long.
        after: The current text after it.
    """

    word: str
    span: EditableSpan
    before: str = ""
    after: str = ""

    def substitute(self, text: str) -> Replacement:
        """Replace the word by `text`, which is given the word's capitalisation."""
        return Replacement(0, len(self.word), text)

    def insert_before(self, text: str) -> Replacement:
        """Insert `text` and a space before the word."""
        return Replacement(0, 0, f"{text} ")

    def insert_after(self, text: str) -> Replacement:
        """Insert a space and `text` after the word."""
        return Replacement(len(self.word), len(self.word), f" {text}")

    def delete(self) -> Replacement:
        """Delete the word and one adjacent space."""
        return Replacement(0, len(self.word), "")


class WordOffsets(NamedTuple):
    """The character offsets of a text's words, editable or not."""

    starts: list[int]
    ends: list[int]


@lru_cache(maxsize=2**16)
def _is_editable_word(word: str) -> bool:
    parts = _HYPHEN.split(word)
    if len(parts[0]) < 2 or "ʼ" in word:
        return False
    for character in "".join(parts):
        if unicodedata.category(character)[0] not in "LM":
            return False
    return not is_negation(word) and not any(map(is_protected_word, parts))


def _mark_range(mask: bytearray, start: int, end: int) -> None:
    mask[start:end] = b"\1" * (end - start)


def find_editable_spans(
    text: str, visible_range: tuple[int, int], special_spans: Sequence[EditableSpan] = ()
) -> tuple[list[EditableSpan], WordOffsets]:
    """Find the spans of `text` that are visible to the model and not protected.

    Args:
        text: The attacked segment.
        visible_range: The start and end, in characters, of the part that the model sees.
        special_spans: Entities and numbers. They replace the words that they overlap.

    Returns:
        The editable spans in text order, and the offsets of all visible words.
    """
    visible_start, visible_end = visible_range
    protected = bytearray(len(text))
    _mark_range(protected, 0, visible_start)
    _mark_range(protected, visible_end, len(text))
    for match in _PROTECTED_TEXT.finditer(text):
        _mark_range(protected, *match.span())

    words = WordOffsets([], [])
    word_spans = []
    for match in compile_word_pattern().finditer(text):
        start, end = match.span()
        if visible_start <= start and end <= visible_end:
            words.starts.append(start)
            words.ends.append(end)
        if match["opaque"]:
            _mark_range(protected, start, end)
        elif end - start <= _MAX_WORD_LENGTH and _is_editable_word(match[0]):
            word_spans.append(EditableSpan(start, end))

    spans = []
    for span in special_spans:
        if 1 not in protected[span.start : span.end]:
            spans.append(span)
        _mark_range(protected, span.start, span.end)
    for span in word_spans:
        if 1 not in protected[span.start : span.end]:
            spans.append(span)
    return sorted(spans), words
