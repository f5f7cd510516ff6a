"""Cropping a very long text before tokenisation, without changing the tokens that truncation keeps."""

import re
from collections.abc import Callable

from advlens.text.segments import Text, get_segments

CharacterRange = tuple[int, int]
"""`(start, end)` offsets, so that `segment[start:end]` is the range's text."""

# A crop changes only tokens near it. The longest affected run is one WordPiece word, of at most 100 tokens.
_MARGIN_TOKENS = 128
_CHARACTERS_PER_TOKEN = 8  # the first estimate, which doubles until the crop has enough tokens
_WORD_END = re.compile(r"\w\W")


class TextCropper:
    """Finds the part of a text that determines its truncated tokens.

    Args:
        count_tokens: Returns the number of tokens in a string, without truncation or special tokens.
        max_length: Tokens that truncation keeps.
        truncation_side: `right` keeps the start of each segment, and `left` keeps its end.

    Attributes:
        min_characters: Segments up to this length are not cropped, because counting would cost more than it saves.
    """

    def __init__(self, count_tokens: Callable[[str], int], max_length: int, truncation_side: str) -> None:
        self._count_tokens = count_tokens
        self._max_length = max_length
        self._truncation_side = truncation_side
        self.min_characters = 4 * _CHARACTERS_PER_TOKEN * (max_length + _MARGIN_TOKENS)

    def find_ranges(self, text: Text) -> list[CharacterRange]:
        """Return the character range to tokenise in each segment of `text`."""
        segments = get_segments(text)
        ranges = [(0, len(segment)) for segment in segments]
        sizes = [len(segment) for segment in segments]
        if max(sizes) <= self.min_characters:
            return ranges
        # Truncation gives an odd token to the segment with more tokens, so cropping must preserve that order.
        if len(segments) > 1 and min(sizes) > self.min_characters:
            sizes = [self._count_tokens(segment) for segment in segments]
        required_count = self._max_length
        for index in sorted(range(len(segments)), key=sizes.__getitem__):
            ranges[index], token_count = self._crop_segment(segments[index], required_count + _MARGIN_TOKENS)
            required_count = max(required_count, token_count)
        return ranges

    def _crop_segment(self, segment: str, required_count: int) -> tuple[CharacterRange, int]:
        """Return a range with at least `required_count` tokens, or else the whole segment, and its token count."""
        character_count = _CHARACTERS_PER_TOKEN * required_count
        if len(segment) <= self.min_characters:
            character_count = len(segment)
        while True:
            start, end = self._align_range(segment, character_count)
            token_count = self._count_tokens(segment[start:end])
            if token_count >= required_count or end - start == len(segment):
                return (start, end), token_count
            character_count = 2 * max(character_count, end - start)

    def _align_range(self, segment: str, character_count: int) -> CharacterRange:
        """Return a range of about `character_count` characters that ends at a word boundary."""
        if character_count >= len(segment):
            return 0, len(segment)
        if self._truncation_side == "left":
            match = _WORD_END.search(segment, len(segment) - character_count)
            if match:
                return match.start() + 1, len(segment)
        else:
            match = _WORD_END.search(segment, character_count)
            if match:
                return 0, match.start() + 1
        return 0, len(segment)
