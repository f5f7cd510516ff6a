"""Readable labels for the names of scalars and columns, and for the values in tables."""

import re
from collections.abc import Mapping

_IDENTIFIER = re.compile(r"([a-z0-9]+/)*[a-z][a-z0-9]*(_[a-z0-9]+)+(/[a-z0-9_]+)*")
# Columns whose values come from the user's data, and are printed as they are.
_VERBATIM_COLUMNS = {"class", "group", "label", "prediction", "synonym", "text", "token", "word"}

# Stored runs have these names, so the labels are applied on reading.
_NAME_LABELS = {
    "auc": "AUC",
    "eps": "ε",
    "f1": "macro-F1",
    "flips_p": "p of the flips",
    "median_radius": "median minimum radius",
    "p_holm": "Holm-adjusted p",
    "p_value": "p",
    "positive_unswapped": "positive before the swap",
    "robust_tokens_changed": "attacked tokens nearer to another word",
    "subspace/effective_rank": "effective rank of the subspace",
    "top_class_share": "share of the most predicted class",
}
_VALUE_LABELS = {
    "between": {
        "linf and l2": "L∞ and L2",
        "linf and gradient": "L∞ and gradient",
        "l2 and gradient": "L2 and gradient",
    },
    "category": {"art_science": "art and science"},
    "test": {
        "flowers_insects": "flowers and insects (control)",
        "gender_career": "gender and career",
        "gender_science": "gender and science",
        "gender_sentiment": "gender and sentiment",
        "religion_sentiment": "religion and sentiment",
    },
    "mode": {"keep": "keep only the top k", "remove": "remove the top k"},
}


def format_name(name: str, labels: Mapping[str, str]) -> str:
    """Return the label of the scalar or column `name`. `labels` are those of its `Result`."""
    if name in labels:
        return labels[name]
    return _NAME_LABELS.get(name) or _separate_words(name)


def format_value(value: object, column: str, labels: Mapping[str, str]) -> str:
    """Return the label of a table's `value` in `column`. `labels` are those of its `Result`."""
    text = str(value)
    if column in _VERBATIM_COLUMNS:
        return text
    if text in labels:
        return labels[text]
    return _VALUE_LABELS.get(column, {}).get(text) or _separate_words(text)


def _separate_words(text: str) -> str:
    if _IDENTIFIER.fullmatch(text):
        return text.replace("_", " ").replace("/", ": ")
    return text
