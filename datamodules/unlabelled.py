"""Telling data without labels from data whose label column has an unconventional name."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

from advlens.data.classes import normalize_label
from advlens.errors import require
from advlens.io.tables import normalize_column_name
from datamodules.columns import LABEL_COLUMNS, Split

_MIN_NAME_SIMILARITY = 0.8


def require_no_label_column(splits: Iterable[Split], label_names: Sequence[str]) -> None:
    """Raise `InputError` if one of the `unused_columns` of `splits` could label a model with these `label_names`."""
    for split in splits:
        for name, values in split.unused_columns.items():
            require(
                not values or not (_has_label_name(name) or _has_label_values(values, label_names)),
                f"{split.location} has no label column, but {name!r:.40} may be one: set data.label_column to it, or "
                "set data.ignore_labels to true to start from the model's predictions",
            )


def _has_label_name(column_name: str) -> bool:
    name = normalize_column_name(column_name)
    return "label" in name or bool(get_close_matches(name, LABEL_COLUMNS, cutoff=_MIN_NAME_SIMILARITY))


def _has_label_values(values: Collection[str], label_names: Sequence[str]) -> bool:
    class_names = set(map(normalize_label, label_names))
    if any(value in class_names and not value.isdecimal() for value in values):
        return True
    if len(values) == 1:
        return set(values) <= set(map(str, range(len(label_names))))
    return len(values) <= len(label_names) + 1  # one more for a marker of unlabelled rows, or a neutral class
