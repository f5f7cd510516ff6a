"""A text split into words and separators, shared by every swapper that reads it."""

import re
import unicodedata
from bisect import bisect_right
from functools import cache, cached_property
from itertools import accumulate

from advlens.text.words import get_combining_marks

_ASCII_WORD = re.compile(r"(\w+)", re.ASCII)
_INVISIBLE_JOINERS = "\u00ad\u200c\u200d\u2060"  # soft hyphen, zero-width non-joiner and joiner, word joiner
_SENTENCE_BOUNDARY = re.compile(r'[.!?>"“:\n]')
_WHITESPACE = re.compile(r"\s")
# Suffixes that are also English words (.in, .it, .me) are absent: "I liked him.it was" lacks a space.
_DOMAIN_AND_FILE_SUFFIXES = (
    "com|org|net|edu|gov|mil|info|biz|io|ai|app|dev|tv|co|uk|de|fr|nl|ca|au|nz|ch|eu|ru|cn|jp|br|es|se|"
    "html?|php|aspx?|txt|pdf|docx?|xlsx?|pptx?|csv|json|xml|ya?ml|md|py|js|exe|zip|gz|jpe?g|png|gif|svg|mp[34]|avi|wav"
)
# Each alternative starts at a boundary and is possessive or bounded, so that a search takes linear time.
_IDENTIFIER = re.compile(
    rf"""
    \b (?: [a-z][a-z0-9+]{{1,15}}:// | www\. ) [^\s<>"]++                       # URL
    | (?<![\w.+-]) [\w.+-]++ @ \w [\w.-]*+                                      # email address
    | (?<!\w) [@\#] \w++                                                        # handle or hashtag
    | (?<![\w-]) (?: [\w-]{{1,63}}+ [./\\] ){{0,8}} [\w-]{{1,63}}+ \.
      (?: (?:{_DOMAIN_AND_FILE_SUFFIXES}) \b (?: [/?] [^\s<>"]*+ )?             # domain or file name
        | [a-z]{{2}} / [^\s<>"]++ )                                             # short link
    | (?<![^\s("']) (?: ~/ | \.\.?/ | /[\w.-]++/ | [a-z]:\\ ) [^\s<>"]++        # path
    """,
    re.VERBOSE | re.IGNORECASE,
)


@cache
def _compile_unicode_word_pattern() -> re.Pattern[str]:
    return re.compile(rf"(\w[\w{get_combining_marks()}{_INVISIBLE_JOINERS}]*)")


def normalize_phrase(phrase: str) -> str:
    """Return the lookup key of `phrase`: lower case and NFC, with single spaces and ASCII apostrophes."""
    return " ".join(unicodedata.normalize("NFC", phrase).lower().replace("’", "'").split())


class SplitText:
    """A text and its words.

    Attributes:
        text: The original string.
        words: Its words, as written.
        keys: Each word in lower case and NFC.
        separators: `separators[index]` precedes `words[index]`. The last one follows the last word.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        if text.isascii():
            self._fragments = _ASCII_WORD.split(text)
        else:
            self._fragments = _compile_unicode_word_pattern().split(text)
        self.words: list[str] = self._fragments[1::2]
        self.separators: list[str] = self._fragments[0::2]
        self.keys = unicodedata.normalize("NFC", " ".join(self.words)).lower().split()
        # The word indices and identifier offsets of the last chunk that was searched.
        self._chunk_indices = range(0)
        self._identifier_boundaries: list[int] = []

    def get_word(self, index: int) -> str:
        """Return the word at `index`, or an empty string if `index` is out of range."""
        return self.words[index] if 0 <= index < len(self.words) else ""

    def get_key(self, index: int) -> str:
        """Return the key of the word at `index`, or an empty string if `index` is out of range."""
        return self.keys[index] if 0 <= index < len(self.keys) else ""

    def get_adjacent_word(self, index: int, step: int) -> str:
        """Return the next (`step` 1) or previous (`step` -1) word if only whitespace separates it, else ""."""
        if 0 <= index < len(self.words) and self.separators[max(index, index + step)].isspace():
            return self.get_word(index + step)
        return ""

    def get_phrase(self, index: int, word_count: int) -> str:
        """Return `word_count` words from `index` on, with the separators between them."""
        return "".join(self._fragments[2 * index + 1 : 2 * (index + word_count)])

    def get_start_offset(self, index: int) -> int:
        """Return the character offset of the word at `index`."""
        return self._fragment_end_offsets[2 * index]

    def starts_sentence(self, index: int) -> bool:
        """Return whether the word at `index` starts the text, a sentence or a quotation."""
        return index == 0 or bool(_SENTENCE_BOUNDARY.search(self.separators[index]))

    def is_in_identifier(self, index: int) -> bool:
        """Return whether the word at `index` is part of a URL, email address, handle, hashtag, file name or path."""
        separator = self.separators[index]
        if (not separator or separator[-1].isspace()) and _WHITESPACE.search(self.separators[index + 1]):
            return False
        if index not in self._chunk_indices:
            self._search_chunk(index)
        # The boundaries alternate between start and end offsets.
        return bisect_right(self._identifier_boundaries, self.get_start_offset(index)) % 2 == 1

    @cached_property
    def is_lower_case(self) -> bool:
        """Whether the text has no capital letter, so that case says nothing about a word."""
        return self.text.islower()

    @cached_property
    def defined_acronyms(self) -> frozenset[str]:
        """The upper-case words that occur alone in parentheses, as in "hepatic encephalopathy (HE)"."""
        return frozenset(re.findall(r"\(([A-Z]{2,})\)", self.text))

    @cached_property
    def _fragment_end_offsets(self) -> list[int]:
        return list(accumulate(map(len, self._fragments)))

    def _search_chunk(self, index: int) -> None:
        """Find the identifiers in the whitespace-delimited chunk that contains the word at `index`."""
        first_index = index
        while first_index > 0 and not _WHITESPACE.search(self.separators[first_index]):
            first_index -= 1
        end_index = index + 1
        while end_index < len(self.words) and not _WHITESPACE.search(self.separators[end_index]):
            end_index += 1
        start = self.get_start_offset(first_index) - len(self.separators[first_index])
        self._chunk_indices = range(first_index, end_index)
        self._identifier_boundaries = []
        for match in _IDENTIFIER.finditer(self.text, start, self._fragment_end_offsets[2 * end_index]):
            self._identifier_boundaries.extend(match.span())
