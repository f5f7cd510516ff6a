"""Single texts and sentence pairs."""

from collections.abc import Iterable

Text = str | tuple[str, str]
"""One text, or a sentence pair."""


def get_segments(text: Text) -> tuple[str, ...]:
    """Return the one segment of a single text, or the two segments of a sentence pair."""
    if isinstance(text, str):
        return (text,)
    return text


def make_text(segments: Iterable[str]) -> Text:
    """Build a `Text` from one or two `segments`. This is the inverse of `get_segments`."""
    first, *remaining = segments
    if remaining:
        return first, remaining[0]
    return first


def join_segments(text: Text) -> str:
    """Return `text` as one string, with a line break between the segments of a sentence pair."""
    return "\n".join(get_segments(text))
