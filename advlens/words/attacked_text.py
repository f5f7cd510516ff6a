"""A text under attack: its editable spans and the edits applied to them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from advlens.errors import InputError
from advlens.text.replacement import Replacement, apply_replacements
from advlens.text.segments import Text, get_segments, make_text
from advlens.words.spans import EditableSpan, SpanContext, WordOffsets, find_editable_spans

_MARGIN = 1000  # truncated characters that become visible if edits shorten the text


class CroppedText(NamedTuple):
    """A text without the characters that no edit can make visible. Of a pair, only the second segment is attacked.

    Attributes:
        premise: The cropped first segment of a pair; empty for a single text.
        segment: The cropped attacked segment.
        visible_range: The start and end, in characters, of the part of `segment` that the model sees.
        original: The whole text.
        offset: Where `segment` starts in the last segment of `original`.
    """

    premise: tuple[str, ...]
    segment: str
    visible_range: tuple[int, int]
    original: Text
    offset: int


def crop_text(text: Text, visible_ranges: Sequence[tuple[int, int]]) -> CroppedText:
    """Crop each segment of `text` to its (start, end) in `visible_ranges`, in characters, plus a margin."""
    segments = []
    for segment, (start, end) in zip(get_segments(text), visible_ranges, strict=True):
        segments.append(segment[max(0, start - _MARGIN) : end + _MARGIN])
    start, end = visible_ranges[-1]
    offset = max(0, start - _MARGIN)
    return CroppedText(tuple(segments[:-1]), segments[-1], (start - offset, end - offset), text, offset)


class Edit(NamedTuple):
    """A substitution, insertion or deletion at one span.

    Attributes:
        span_index: Index into `AttackedText.spans`.
        text: The new text of the span. It is empty for a deletion, and includes the original word for an insertion.
        word_count: The number of words that the edit changes, inserts or deletes.
    """

    span_index: int
    text: str
    word_count: int = 1


@dataclass(frozen=True, eq=False)
class _Layout:
    """What all edited versions of one text have in common."""

    cropped: CroppedText
    spans: list[EditableSpan]
    words: WordOffsets
    part_offsets: list[int]  # where each part starts in `cropped.segment`, then the segment's length
    parts: list[str]
    correct_articles: bool


class AttackedText:
    """An immutable version of a text. `apply_edit` returns a new version.

    Use `create` for the unedited version: `layout` and `parts` are the internal form of the text.

    Attributes:
        spans: The editable spans, in text order. Their offsets refer to the unedited text.
        edits: The edits applied so far, oldest first.
        parent: The version before the last edit, or None for the unedited text.
        changed_word_count: The sum of the edits' word counts.
    """

    __slots__ = ("_layout", "_parts", "changed_word_count", "edits", "parent", "spans")

    def __init__(
        self, layout: _Layout, parts: list[str], edits: tuple[Edit, ...] = (), parent: AttackedText | None = None
    ) -> None:
        self._layout = layout
        # Gaps and spans alternate: span i is part 2i + 1. An edit rewrites a few parts, however long the text is.
        self._parts = parts
        self.spans = layout.spans
        self.edits = edits
        self.parent = parent
        self.changed_word_count: int = 0 if parent is None else parent.changed_word_count + edits[-1].word_count

    @classmethod
    def create(
        cls, cropped: CroppedText, special_spans: Sequence[EditableSpan] = (), correct_articles: bool = True
    ) -> AttackedText:
        """Create the unedited version of a text.

        Args:
            cropped: The text, from `crop_text`.
            special_spans: Entities and numbers, with offsets into `cropped.segment`.
            correct_articles: Whether edits adapt a preceding "a" or "an".
        """
        spans, words = find_editable_spans(cropped.segment, cropped.visible_range, special_spans)
        part_offsets = [0]
        for span in spans:
            part_offsets += [span.start, span.end]
        part_offsets.append(len(cropped.segment))
        parts = [cropped.segment[start:end] for start, end in pairwise(part_offsets)]
        return cls(_Layout(cropped, spans, words, part_offsets, parts, correct_articles), parts)

    @property
    def word_count(self) -> int:
        """The number of words that the model sees in the unedited text, protected ones included."""
        return len(self._layout.words.starts)

    def get_word(self, span_index: int) -> str:
        """Return the unedited text of a span."""
        return self._layout.parts[2 * span_index + 1]

    def is_edited(self, span_index: int) -> bool:
        """Return whether a span differs from the unedited text."""
        return self._parts[2 * span_index + 1] != self._layout.parts[2 * span_index + 1]

    def get_span_offsets(self) -> list[tuple[int, int]]:
        """Return the (start, end) of each span in `render_segment()`, in characters."""
        part_ends = list(accumulate(map(len, self._parts)))
        return list(zip(part_ends[:-1:2], part_ends[1::2], strict=True))

    def apply_edit(self, edit: Edit) -> AttackedText:
        """Return a new version with `edit` applied. Its span must be unedited."""
        if self.is_edited(edit.span_index):
            raise InputError(f"span {edit.span_index} is already edited; SearchContext.filter_edits drops such edits")
        parts = self._parts.copy()
        part_index = 2 * edit.span_index + 1
        parts[part_index] = edit.text
        following_text = edit.text or _remove_adjacent_space(parts, part_index)
        if self._layout.correct_articles and following_text:
            _correct_article(parts, part_index, self.get_word(edit.span_index), following_text)
        return AttackedText(self._layout, parts, (*self.edits, edit), self)

    def render_segment(self) -> str:
        """Return the cropped attacked segment with the edits applied."""
        return "".join(self._parts)

    def render_model_input(self) -> Text:
        """Return as much of the edited text as can affect the model."""
        return self._prepend_premise("".join(self._parts))

    def render_masked_input(self, span_indices: Sequence[int], placeholder: str) -> Text:
        """Return the model input with `placeholder` for each span in `span_indices`, and no other change."""
        parts = self._parts.copy()
        for span_index in span_indices:
            parts[2 * span_index + 1] = placeholder
        return self._prepend_premise("".join(parts))

    def render_full_text(self) -> Text:
        """Return the whole text with the edits applied, truncated characters included."""
        cropped = self._layout.cropped
        *premise, segment = get_segments(cropped.original)
        suffix = segment[cropped.offset + len(cropped.segment) :]
        return make_text([*premise, segment[: cropped.offset] + self.render_segment() + suffix])

    def render_from_visible_start(self) -> str:
        """Return `render_segment()` without the characters that left truncation removes."""
        cropped = self._layout.cropped
        return self._render_range(cropped.visible_range[0], len(cropped.segment))

    def render_window(self, span_index: int, window_size: int) -> str:
        """Return the edited text within `window_size` words of a span."""
        return self._render_range(*self._get_window_range(span_index, window_size))

    def get_span_context(self, span_index: int, window_size: int) -> SpanContext:
        """Return a span with `window_size` words of the edited text on each side."""
        span = self.spans[span_index]
        if not window_size:
            return SpanContext(self.get_word(span_index), span)
        start, end = self._get_window_range(span_index, window_size)
        before = self._render_range(start, span.start)
        after = self._render_range(span.end, end)
        return SpanContext(self.get_word(span_index), span, before, after)

    def _prepend_premise(self, segment: str) -> Text:
        premise = self._layout.cropped.premise
        return (premise[0], segment) if premise else segment

    def _get_window_range(self, span_index: int, window_size: int) -> tuple[int, int]:
        cropped = self._layout.cropped
        words = self._layout.words
        span = self.spans[span_index]
        word_index = bisect_left(words.starts, span.start)
        start = cropped.visible_range[0]
        if word_index > window_size:
            start = words.starts[word_index - window_size]
        if word_index + window_size < self.word_count:
            end = words.ends[word_index + window_size]
        else:
            end = min(len(cropped.segment), words.ends[-1] + 2)  # with the final punctuation
        return start, max(end, span.end)

    def _render_range(self, start: int, end: int) -> str:
        """Return the edited text between two offsets of the unedited segment."""
        offsets = self._layout.part_offsets
        segment = self._layout.cropped.segment
        first_part = bisect_left(offsets, start)
        end_part = bisect_right(offsets, end) - 1
        if first_part > end_part:
            return segment[start:end]
        head = segment[start : offsets[first_part]]
        if head and first_part % 2:
            head = self._parts[first_part - 1][start - offsets[first_part - 1] :]  # a gap, whose article may differ
        return head + "".join(self._parts[first_part:end_part]) + segment[offsets[end_part] : end]


def _find_previous_part(parts: list[str], part_index: int) -> int:
    """Return the index of the last non-empty part before `part_index`, or 0."""
    previous_index = part_index - 1
    while previous_index > 0 and not parts[previous_index]:
        previous_index -= 1
    return previous_index


def _remove_adjacent_space(parts: list[str], part_index: int) -> str:
    """Remove one space beside a deleted span. Return the text that takes its position, if a space followed it."""
    next_index = part_index + 1
    while next_index < len(parts) - 1 and not parts[next_index]:
        next_index += 1
    if parts[next_index].startswith(" "):
        parts[next_index] = parts[next_index][1:]
        return "".join(parts[next_index:])
    previous_index = _find_previous_part(parts, part_index)
    parts[previous_index] = parts[previous_index].removesuffix(" ")
    return ""


def _correct_article(parts: list[str], part_index: int, old_text: str, new_text: str) -> None:
    """Adapt an "a" or "an" before `part_index` to `new_text`."""
    gap_index = _find_previous_part(parts, part_index)
    if not parts[gap_index].rstrip().endswith(("a", "an", "A", "An", "AN")):
        return
    # The preceding word distinguishes an article from the letter in "vitamin A".
    preceding_word = parts[gap_index - 1] if gap_index else ""
    prefix = preceding_word + parts[gap_index]
    replacement = Replacement(len(prefix), len(prefix) + len(old_text), new_text)
    parts[gap_index] = apply_replacements(prefix + old_text, [replacement])[len(preceding_word) : -len(new_text)]
