"""Deciding which values of a label column are classes, and which mark unlabelled rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from advlens.data.classes import (
    AMBIGUOUS_MARKERS,
    DASHES,
    MAX_CLASS_COUNT,
    NULL_MARKERS,
    Classes,
    format_class_list,
    format_label,
    is_integer,
    normalize_label,
)
from advlens.errors import InputError, require
from datamodules.columns import Split

_UNLABELLED_KEYS = NULL_MARKERS | AMBIGUOUS_MARKERS | DASHES | {"-1"}
_YAML_BOOLEANS = {False: ("false", "no", "off"), True: ("true", "yes", "on")}
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?")
_LIST = re.compile(r"\[\s*\]|[\[({]\s*(['\"\d].*|.*,.*)[\])}]")
_COMMON_CLASS_SIZE = 10  # beside a class of this many rows, a label that occurs once may be a typo
_MAX_LISTED_CLASS_COUNT = 100


def infer_classes(splits: Collection[Split], declared_names: Sequence[Any] | None) -> Classes:
    """Determine a source's classes.

    Args:
        splits: The source's splits.
        declared_names: `data.classes` or a `ClassLabel`'s names. Each one is a class, even if it is "N/A".
    """
    if declared_names is not None:
        return _validate_declared_classes(splits, declared_names)
    spelling_counts: Counter[str] = Counter()
    for split in splits:
        if not _is_placeholder_split(split):
            spelling_counts.update(split.table.label)
    names: dict[str, str] = {}  # each normalised label's most frequent spelling
    counts: Counter[str] = Counter()
    for spelling, count in spelling_counts.most_common():
        key = normalize_label(spelling)
        names.setdefault(key, spelling)
        counts[key] += count

    keys = set(names) - NULL_MARKERS
    if "+" not in keys:
        keys -= DASHES
    if all(map(is_integer, keys - AMBIGUOUS_MARKERS)) and len(keys - AMBIGUOUS_MARKERS) > 1:
        sorted_keys = sorted(keys - AMBIGUOUS_MARKERS, key=int)
    elif all(map(is_integer, keys)):
        sorted_keys = list(keys)
    else:
        sorted_keys = sorted(keys - {"-1"})
    require(
        len(sorted_keys) <= MAX_CLASS_COUNT,
        f"there are {len(sorted_keys)} distinct labels, and the limit is {MAX_CLASS_COUNT}: check data.label_column",
    )
    class_names = [names[key] for key in sorted_keys]
    return Classes(class_names, ordered=False, ambiguity=_describe_ambiguity(splits, class_names, counts))


def select_labelled_rows(split: Split, classes: Classes) -> pd.DataFrame:
    """Return the rows of `split` whose label is one of `classes`, with each label spelled as its class name."""
    if not classes.ordered and _is_placeholder_split(split):
        return split.table.iloc[:0]
    names_by_key = {normalize_label(name): name for name in classes.names}
    class_names = {label: names_by_key.get(normalize_label(label), "") for label in split.table.label.unique()}
    table = split.table.assign(label=split.table.label.map(class_names))
    return table[table.label != ""]


def _is_placeholder_split(split: Split) -> bool:
    """Return whether every label is -1, as in GLUE's test splits."""
    return bool((split.table.label == "-1").all())


def _resolve_declared_name(name: Any, splits: Collection[Split]) -> str:
    """Format a name from `data.classes`. YAML parses `[no,yes]` as booleans, which take the data's spelling."""
    if isinstance(name, bool):
        for split in splits:
            for label in split.table.label.unique():
                if label.casefold() in _YAML_BOOLEANS[name]:
                    return str(label)
    return format_label(name)


def _validate_declared_classes(splits: Collection[Split], declared_names: Sequence[Any]) -> Classes:
    names = [_resolve_declared_name(name, splits) for name in declared_names]
    keys = set(map(normalize_label, names))
    require(len(keys) == len(names), f"data.classes names a class twice, ignoring case: {names}")
    require("" not in keys, f"data.classes has an empty name: {names}")
    valid_keys = keys | _UNLABELLED_KEYS
    for split in splits:
        for row_number, label in split.table.label.drop_duplicates().items():
            if normalize_label(label) not in valid_keys:
                raise InputError(
                    f"{split.location}, row {row_number}: the label {label!r:.40} is not one of {names}; "
                    "correct it, or add it to data.classes"
                )
    return Classes(names, ordered=True)


def _describe_ambiguity(splits: Collection[Split], class_names: list[str], counts: Counter[str]) -> str | None:
    """Return an error message for the first label that would add a doubtful output to a new model."""
    causes = _find_doubtful_labels(list(map(normalize_label, class_names)), counts)
    for split in splits:
        for row_number, label in split.table.label.drop_duplicates().items():
            key = normalize_label(label)
            if key not in causes:
                continue
            message = f"{split.location}, row {row_number}: the label {label!r:.40} {causes[key]}"
            if key in _UNLABELLED_KEYS:
                other_names = [name for name in class_names if normalize_label(name) != key]
                choices = f"{format_class_list(class_names)} or {format_class_list(other_names)}"
                return f"{message}: set data.classes to {choices}"
            message += "; correct it, or list every class in data.classes"
            if len(class_names) <= _MAX_LISTED_CLASS_COUNT:
                message += f": {format_class_list(class_names)}"
            return message
    return None


def _find_doubtful_labels(keys: list[str], counts: Counter[str]) -> dict[str, str]:
    """Map each normalised label that may not be a class to the reason."""
    key_set = set(keys)
    integers = set(filter(is_integer, keys))
    has_common_class = len(keys) > 2 and max(counts[key] for key in keys) >= _COMMON_CLASS_SIZE
    commonest_keys: dict[str, str] = {}  # by their form without punctuation
    for key in sorted(keys, key=counts.__getitem__, reverse=True):
        commonest_keys.setdefault(_remove_punctuation(key), key)
    causes = {}
    for key in keys:
        commonest_key = commonest_keys[_remove_punctuation(key)]
        parts = re.split(r"\s*[,;|]\s*", key)
        if key in AMBIGUOUS_MARKERS or (key == "-1" and len(keys) > 2):
            causes[key] = "may be a class or mark unlabelled rows"
        elif _LIST.fullmatch(key) or (len(parts) > 1 and key_set.issuperset(parts)):
            causes[key] = "is a list, but each text needs exactly one label"
        elif _FRACTION.fullmatch(key):
            causes[key] = "is not a whole number"
        elif has_common_class and counts[key] == 1:
            causes[key] = "occurs once"
        elif len(integers) > 1 and key not in integers:
            causes[key] = "is a word among numbers"
        elif key != commonest_key:
            causes[key] = f"may be another spelling of {commonest_key!r}"
    return causes


def _remove_punctuation(key: str) -> str:
    """Remove what rarely distinguishes classes: outer punctuation, word separators and leading zeros. "A-" is kept."""
    if is_integer(key):
        return str(int(key))
    return re.sub(r"(?<=\w)[ _-](?=\w)", "", key.strip(".,;:!*'\" "))
