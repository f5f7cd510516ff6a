"""Highlighting how an edited text differs from its original, in time linear in its length."""

import itertools
import re

import pandas as pd
from markupsafe import Markup, escape

_TOKEN = re.compile(r"\w{1,30}|\W")  # a script without spaces would otherwise be one token of any length
_CONTEXT_TOKENS = 24  # shown on each side of an edit
_ANCHOR_TOKENS = 3  # equal tokens that end an edit
_MAX_EDIT_TOKENS = 100
_MAX_EDITS = 12
# The (deleted, inserted) token counts of an edit, shortest and most balanced first.
_EDIT_SIZES = sorted(
    itertools.product(range(_MAX_EDIT_TOKENS + 1), repeat=2), key=lambda size: (sum(size), abs(size[0] - size[1]))
)


def render_diff(original: str, edited: str) -> Markup:
    """Render the edits from `original` to `edited` as HTML, with long unchanged passages elided.

    It stops after 12 edits, or at one that is longer than 100 words, spaces and punctuation marks. difflib takes
    quadratic time, so each edit here is the shortest one after which the texts agree again.
    """
    old_tokens = _TOKEN.findall(original)
    new_tokens = _TOKEN.findall(edited)
    old_index = 0
    new_index = 0
    parts = []
    for edit_count in range(_MAX_EDITS + 1):
        equal_count = _count_equal_tokens(old_tokens[old_index:], new_tokens[new_index:])
        unchanged = old_tokens[old_index : old_index + equal_count]
        old_index += equal_count
        new_index += equal_count
        is_complete = old_index == len(old_tokens) and new_index == len(new_tokens)
        parts.append(_render_unchanged(unchanged, follows_edit=edit_count > 0, precedes_edit=not is_complete))
        if is_complete:
            return Markup().join(parts)
        if edit_count == _MAX_EDITS:
            break

        old_window = old_tokens[old_index : old_index + _MAX_EDIT_TOKENS + _ANCHOR_TOKENS]
        new_window = new_tokens[new_index : new_index + _MAX_EDIT_TOKENS + _ANCHOR_TOKENS]
        edit_size = _find_edit_size(old_window, new_window)
        if edit_size is None:
            parts.append(_render_edit(old_window, new_window))
            break
        deleted_count, inserted_count = edit_size
        parts.append(_render_edit(old_window[:deleted_count], new_window[:inserted_count]))
        old_index += deleted_count
        new_index += inserted_count
    return Markup().join(parts) + " …"


def highlight_edits(table: pd.DataFrame) -> pd.DataFrame:
    """If `table` starts with an original and an edited text, replace both by a column `text` that marks the edits."""
    if list(table.columns[:2]) not in (["original", "adversarial"], ["original", "swapped"]):
        return table
    diffs = list(map(render_diff, table.iloc[:, 0], table.iloc[:, 1]))
    return table.iloc[:, 2:].assign(text=pd.Series(diffs, index=table.index, dtype=object))


def _count_equal_tokens(first: list[str], second: list[str]) -> int:
    for index, (first_token, second_token) in enumerate(zip(first, second, strict=False)):
        if first_token != second_token:
            return index
    return min(len(first), len(second))


def _find_edit_size(old_window: list[str], new_window: list[str]) -> tuple[int, int] | None:
    for deleted_count, inserted_count in _EDIT_SIZES:
        if deleted_count > len(old_window) or inserted_count > len(new_window):
            continue
        old_anchor = old_window[deleted_count : deleted_count + _ANCHOR_TOKENS]
        if old_anchor == new_window[inserted_count : inserted_count + _ANCHOR_TOKENS]:
            return deleted_count, inserted_count
    return None


def _render_edit(deleted: list[str], inserted: list[str]) -> Markup:
    return Markup("<del>{}</del><ins>{}</ins>").format("".join(deleted), "".join(inserted))


def _render_unchanged(tokens: list[str], follows_edit: bool, precedes_edit: bool) -> Markup:
    if len(tokens) <= 2 * _CONTEXT_TOKENS:
        return escape("".join(tokens))
    text = " … "
    if follows_edit or not precedes_edit:
        text = "".join(tokens[:_CONTEXT_TOKENS]) + text
    if precedes_edit:
        text += "".join(tokens[-_CONTEXT_TOKENS:])
    return escape(text)
