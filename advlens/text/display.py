"""Users' texts in tables and in a notebook's HTML."""

from collections.abc import Sequence

import numpy as np

from advlens.text.segments import Text, get_segments

MAX_DISPLAYED_TEXTS = 20


def create_text_columns(texts: Sequence[Text]) -> dict[str, list[str]]:
    """Return the column `text`, and `text_pair` if there is a pair. Character offsets stay valid."""
    columns: dict[str, list[str]] = {"text": [], "text_pair": []}
    for text in texts:
        for column, segment in zip(columns.values(), (*get_segments(text), ""), strict=False):
            column.append(segment.encode(errors="replace").decode())  # Arrow strings cannot hold a lone surrogate
    if all(isinstance(text, str) for text in texts):
        del columns["text_pair"]
    return columns


def merge_overlapping_tokens(ranges: np.ndarray, attributions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the tokens whose `ranges`, shape (tokens, 2), overlap, as one character's bytes do. Sum their values."""
    if not len(ranges):
        return ranges, attributions
    order = np.argsort(ranges[:, 0], kind="stable")
    starts = ranges[order, 0]
    ends = np.maximum.accumulate(ranges[order, 1])
    first_indices = np.flatnonzero(np.concatenate([[True], starts[1:] >= ends[:-1]]))
    merged_ranges = np.stack([starts[first_indices], np.maximum.reduceat(ends, first_indices)], axis=1)
    return merged_ranges, np.add.reduceat(attributions[order], first_indices)


def wrap_html(body: str) -> str:
    """Return `body` in an element that Jupyter's MathJax skips, so that text between two dollar signs stays text."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
