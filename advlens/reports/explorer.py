"""The data of the explorer of texts, in the compact form that `assets/explorer.js` reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from advlens.reports.comparison import Group
from advlens.reports.subject import has_predicted_labels
from advlens.runs.reader import Run
from advlens.text.display import merge_overlapping_tokens

_LEVEL_COUNT = 50  # of each sign; attributions are stored as multiples of a text's largest one over this
_MAX_UNREAD_LENGTH = 300  # characters that are shown after the last token of a truncated text
_MAX_SIZE = 6_000_000  # characters of text plus stored numbers, which compress to about 4 MB
_NUMBERS_PER_TEXT = 40  # the size of one run's other values for a text

Record = dict[str, Any]


@dataclass(frozen=True)
class Explorer:
    """The explorer's JSON-compatible `data`, and the number of attributed texts that it omits for their size."""

    data: Record
    omitted_count: int


def build_explorer(groups: Sequence[Group]) -> Explorer | None:
    """Join the attributed texts of each group's first run. The result is None if no run has any."""
    runs = [group.first for group in groups if group.first.has_table("attributed_texts")]
    entries: dict[tuple[int, tuple[str, ...]], Record] = {}
    for run_index, run in enumerate(runs):
        for row, segments, result in _read_results(run):
            entry = entries.setdefault((row, segments), {"row": row, "results": [None] * len(runs)})
            entry["results"][run_index] = result
    if not entries:
        return None

    texts = []
    for (_, segments), entry in entries.items():
        texts.append(entry | {"segments": _cut_segments(segments, list(filter(None, entry["results"])))})
    shown_count = min(len(texts), math.ceil(len(texts) * _MAX_SIZE / sum(map(_measure_size, texts))))
    indices = np.linspace(0, len(texts) - 1, shown_count).round().astype(int)
    run_records = [{"name": run.name, "hasLabels": not has_predicted_labels(run)} for run in runs]
    data = {"runs": run_records, "levelCount": _LEVEL_COUNT, "texts": [texts[index] for index in indices]}
    return Explorer(data, len(texts) - shown_count)


def _read_results(run: Run) -> list[tuple[int, tuple[str, ...], Record]]:
    """Return the row, the segments and the result of each attributed text."""
    texts = run.table("attributed_texts")
    tokens = run.table("token_attributions")
    if "segment" not in tokens:
        tokens["segment"] = 0
    token_indices = tokens.groupby(["row", "segment"]).indices
    ranges = tokens[["start", "end"]].to_numpy(int)
    attributions = np.nan_to_num(tokens["attribution"].to_numpy(float), posinf=0, neginf=0)
    has_input_radii = any("radii" in section.tables and not section.layer for section in run.sections.values())
    radii = run.table("radii").set_index("row")["radius"].to_dict() if has_input_radii else {}
    class_names = dict(enumerate(run.label_names))

    results: list[tuple[int, tuple[str, ...], Record]] = []
    for text in texts.to_dict("records"):
        segments = (text["text"], text["text_pair"]) if "text_pair" in text else (text["text"],)
        merged_segments = []
        for segment_index in range(len(segments)):
            indices = token_indices.get((text["row"], segment_index), [])
            merged_segments.append(merge_overlapping_tokens(ranges[indices], attributions[indices]))
        scale = max(float(np.abs(values).max(initial=0)) for _, values in merged_segments)
        result = {
            "margin": _serialize_number(text["margin"]),
            "attackedMargin": _serialize_number(text["attacked_margin"]),
            "radius": _serialize_number(radii.get(text["row"], math.nan)),
            "scale": _serialize_number(scale),
            "tokens": [_encode_tokens(*segment, scale) for segment in merged_segments],
        }
        for key, column in {"label": "label", "before": "prediction", "after": "attacked_prediction"}.items():
            result[key] = str(class_names.get(text[column], text[column]))
        results.append((int(text["row"]), segments, result))
    return results


def _encode_tokens(ranges: np.ndarray, attributions: np.ndarray, scale: float) -> Record:
    """`steps` alternates the distance to a token and its length, in code points. Small integers compress well."""
    levels = np.round(attributions * _LEVEL_COUNT / (scale or 1)).astype(int)
    return {"steps": np.diff(ranges.ravel(), prepend=0).tolist(), "levels": levels.tolist()}


def _cut_segments(segments: Sequence[str], results: Sequence[Record]) -> list[str]:
    cut_segments = []
    for index, segment in enumerate(segments):
        length = max(sum(result["tokens"][index]["steps"]) for result in results) + _MAX_UNREAD_LENGTH
        cut_segments.append(segment if len(segment) <= length else segment[:length] + "…")
    return cut_segments


def _measure_size(text: Record) -> int:
    size = sum(map(len, text["segments"]))
    for result in filter(None, text["results"]):
        size += _NUMBERS_PER_TEXT + 3 * sum(len(tokens["levels"]) for tokens in result["tokens"])
    return size


def _serialize_number(value: float) -> float | str | None:
    """JavaScript's `Number` parses "Infinity", which JSON lacks."""
    if pd.isna(value):
        return None
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return float(f"{value:.4g}")
