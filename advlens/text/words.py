"""The words of a text in any script, and the tokens that they consist of."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from advlens.text.segments import Text, get_segments

HYPHENS = "-‐‑"
APOSTROPHES = "'’‘‛ʼ´`′＇"
_INVISIBLE_CHARACTERS = "\u00ad\u200b\u200c\u200d\u2060"
_MAX_COUNTED_CHARACTERS = 2000  # of each segment

# Each of these counts as one word. They are matched first, so that their parts do not.
_OPAQUE_WORD = r"(?:https?://|www\.)\S+|[\w.+-]{0,64}[@#]\w[\w.]*|</?\w{1,12} ?/?>|&\w+;"
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces between words.
UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_ASCII_LETTERS = re.compile("[A-Za-z]+")
_PICTOGRAPH = "[\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff][\ufe0f\U0001f3fb-\U0001f3ff]*"
_EMOJI = re.compile(f"[\U0001f1e6-\U0001f1ff]{{2}}|{_PICTOGRAPH}(?:\u200d{_PICTOGRAPH})*")


class TokenizedWord(NamedTuple):
    """A word's character offsets, and the indices of its tokens."""

    start: int
    end: int
    token_indices: list[int]


@cache
def get_combining_marks() -> str:
    r"""Return the marks, which `\w` does not match: it would split "Hélène" in NFD, and most Indic words."""
    marks = []
    for character in map(chr, range(0x300, 0x10000)):
        if unicodedata.category(character).startswith("M"):
            marks.append(character)
    return "".join(marks)


@cache
def compile_word_pattern() -> re.Pattern[str]:
    """Return the pattern of a word. A URL, an address, a hashtag or an HTML tag is one word, in the group `opaque`."""
    letters = rf"\w[\w{get_combining_marks()}]*"
    joiner = f"[{HYPHENS}{APOSTROPHES}{_INVISIBLE_CHARACTERS}]"
    return re.compile(rf"(?P<opaque>{_OPAQUE_WORD})|{letters}(?:{joiner}{letters})*")


@cache
def _compile_unspaced_pattern() -> re.Pattern[str]:
    return re.compile(f"[{UNSPACED_SCRIPTS}][{get_combining_marks()}]*|[^{UNSPACED_SCRIPTS}]+")


@cache
def _compile_letter_pattern() -> re.Pattern[str]:
    marks = f"[{get_combining_marks()}]*"
    return re.compile(rf"[{UNSPACED_SCRIPTS}]{marks}|(?:[^\W\d_{UNSPACED_SCRIPTS}]+{marks})+")


def find_letter_runs(text: str) -> list[str]:
    """Return the runs of letters, which word lists are matched against: "he's" gives "he" and "s".

    In a script without spaces, each letter is a run.
    """
    return (_ASCII_LETTERS if text.isascii() else _compile_letter_pattern()).findall(text)


def find_words(segment: str) -> list[tuple[int, int]]:
    """Return the sorted `(start, end)` offsets of words and emoji, without HTML tags and entities.

    In a script without spaces, each letter is a word.
    """
    spans = [match.span() for match in _EMOJI.finditer(segment)]
    is_ascii = segment.isascii()
    for match in compile_word_pattern().finditer(_EMOJI.sub(lambda emoji: " " * len(emoji[0]), segment)):
        if match[0].startswith(("<", "&")):
            continue
        if is_ascii:
            spans.append(match.span())
        else:
            spans += map(re.Match.span, _compile_unspaced_pattern().finditer(segment, *match.span()))
    return sorted(spans)


def group_tokens_by_word(segment: str, token_ranges: Sequence[Sequence[int]]) -> list[TokenizedWord]:
    """Return the words of `segment` that its tokens cover. Words that share a token are joined.

    Args:
        segment: The text.
        token_ranges: The `(start, end)` offsets of the tokens that the model sees, in order. A word that truncation
            cuts is left out.
    """
    if not token_ranges:
        return []
    spans = find_words(segment)
    starts = [start for start, _ in spans]
    ends = [end for _, end in spans]
    words: list[TokenizedWord] = []
    for index, (token_start, token_end) in enumerate(token_ranges):
        first, last = bisect_right(ends, token_start), bisect_left(starts, token_end) - 1
        if first > last:
            continue
        if words and starts[first] < words[-1].end:
            words[-1].token_indices.append(index)
            words[-1] = words[-1]._replace(end=max(ends[last], words[-1].end))
        else:
            words.append(TokenizedWord(starts[first], ends[last], [index]))

    # A tokenizer may drop a word's last accent, which is no truncation.
    if words and any(map(str.isalnum, segment[token_ranges[-1][1] : words[-1].end])):
        words.pop()
    if words and words[0].start < token_ranges[0][0]:
        words.pop(0)
    return words


def count_words(texts: Iterable[Text]) -> Counter[str]:
    """Count the words with a letter, and the emoji, in the first 2,000 characters of each segment of `texts`.

    Spellings that differ only in case are counted together, under the most frequent one.
    """
    spelling_counts: Counter[str] = Counter()
    for text in texts:
        for segment in get_segments(text):
            spans = find_words(segment[:_MAX_COUNTED_CHARACTERS])
            if len(segment) > _MAX_COUNTED_CHARACTERS:
                spans = spans[:-1]
            spelling_counts.update(segment[start:end] for start, end in spans)
    spellings: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for spelling, count in spelling_counts.most_common():
        if spelling[0].isalpha() or _EMOJI.fullmatch(spelling):
            counts[spellings.setdefault(spelling.lower(), spelling)] += count
    return counts
