"""Attributions as coloured text in HTML."""

import html
from collections.abc import Sequence

import pandas as pd

from advlens.attribution.tables import iterate_segments
from advlens.text.display import merge_overlapping_tokens

# Translucent, so that the text keeps its theme's colour on a light and on a dark background.
_POSITIVE_COLOR = "230,85,13"
_NEGATIVE_COLOR = "49,130,189"
_MAX_OPACITY = 0.7
_MAX_TRUNCATED_CHARACTERS = 80  # shown on either side of what the model sees
_LEGEND = "Orange tokens lower the margin and blue ones raise it, relative to the strongest token of their text."


def render_attributions(token_table: pd.DataFrame, text_table: pd.DataFrame, label_names: Sequence[str]) -> str:
    """Return a legend, and for each row of `text_table` a caption and its coloured text. All text is escaped."""
    tokens = token_table[token_table["row"].isin(text_table["row"])].sort_values(["row", "position"])
    scales = tokens["attribution"].abs().groupby(tokens["row"]).max()
    rendered_segments = {}
    for row, segment_index, segment, indices in iterate_segments(tokens, text_table):
        rendered_segments[row, segment_index] = _render_segment(segment, tokens.iloc[indices], scales[row])

    blocks = [f"<p>{_LEGEND}</p>"]
    for text in text_table.to_dict("records"):
        label, before, after = (label_names[text[name]] for name in ("label", "prediction", "attacked_prediction"))
        caption = f"{text['row']}. Label {label}, prediction {before} → {after}"
        caption += f", margin {text['margin']:.2f} → {text['attacked_margin']:.2f}"
        lines = [f'<div style="opacity:.7;font-size:90%">{html.escape(caption)}</div>']
        for segment_index, column in enumerate(("text", "text_pair")):
            fallback = html.escape(text.get(column, "")[:_MAX_TRUNCATED_CHARACTERS])
            content = rendered_segments.get((text["row"], segment_index), fallback)
            lines.append(f'<div dir="auto" style="white-space:pre-wrap;overflow-wrap:anywhere">{content}</div>')
        blocks.append(f'<div style="margin:.7em 0">{"".join(lines)}</div>')
    return "".join(blocks)


def _render_segment(segment: str, tokens: pd.DataFrame, scale: float) -> str:
    ranges, attributions = merge_overlapping_tokens(
        tokens[["start", "end"]].to_numpy(), tokens["attribution"].to_numpy()
    )
    offset = ranges[0, 0]
    parts = [_render_truncated_text(segment[:offset], keep_end=True)]
    for (start, end), attribution in zip(ranges, attributions, strict=True):
        color = _POSITIVE_COLOR if attribution > 0 else _NEGATIVE_COLOR
        opacity = _MAX_OPACITY * min(1, abs(attribution) / scale) if scale else 0
        attributes = f'title="{attribution:+.3g}" style="background:rgba({color},{opacity:.2f})"'
        parts.append(f"{html.escape(segment[offset:start])}<span {attributes}>{html.escape(segment[start:end])}</span>")
        offset = end
    parts.append(_render_truncated_text(segment[offset:], keep_end=False))
    return "".join(parts)


def _render_truncated_text(text: str, *, keep_end: bool) -> str:
    if not text:
        return ""
    if len(text) > _MAX_TRUNCATED_CHARACTERS:
        text = "…" + text[-_MAX_TRUNCATED_CHARACTERS:] if keep_end else text[:_MAX_TRUNCATED_CHARACTERS] + "…"
    return f'<span title="not seen by the model" style="opacity:.45">{html.escape(text)}</span>'
