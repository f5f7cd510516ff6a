"""Normalising labels, and matching a dataset's classes to a model's outputs."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from advlens.errors import InputError

MAX_CLASS_COUNT = 1000
NULL_MARKERS = frozenset({"", "nan", "n/a", "#n/a", "null", "<na>", "\\n"})
# These are nulls among numbers. Among words they can be classes: "None" for no offence, "NA" for North America.
AMBIGUOUS_MARKERS = frozenset({"na", "n.a.", "none", "nil", "missing", "unlabelled", "unlabeled", "?"})
DASHES = frozenset({"-", "--", "\N{EN DASH}", "\N{EM DASH}", "."})
_INTEGER = re.compile(r"-?\d+")
_FORMATTED_INTEGER = re.compile(r"\+?(-?\d+)(\.0*|,00?)?")
_SCIENTIFIC_NUMBER = re.compile(r"[-+]?\d(\.\d+)?[eE]\+\d\d")  # as numpy.savetxt and spreadsheets write
_MIN_PREFIX_LENGTH = 3


def format_label(value: Any) -> str:
    """Return a cell as a label, in its original case: " HUM" is "HUM", 1.0 is "1" and a null is ""."""
    if pd.isna(value) is True:
        return ""
    label = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    if match := _FORMATTED_INTEGER.fullmatch(label.replace("\N{MINUS SIGN}", "-")):
        return match[1]
    if _SCIENTIFIC_NUMBER.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    return label


def normalize_label(value: Any) -> str:
    """Return the form in which labels are compared, and which the data fingerprints hash."""
    return format_label(value).casefold()


def is_integer(label: str) -> bool:
    """Return whether a formatted `label` is a whole number."""
    return _INTEGER.fullmatch(label) is not None


def format_class_list(names: Iterable[str]) -> str:
    """Return `names` as a value for `data.classes`, with quotes where YAML would misread a name."""
    items = []
    for name in names:
        is_keyword = name.casefold() in {"null", "true", "false", "yes", "no", "on", "off"}
        if is_integer(name) or (name.isidentifier() and not is_keyword):
            items.append(name)
        else:
            items.append(json.dumps(name, ensure_ascii=False))
    return f"[{','.join(items)}]"


@dataclass(frozen=True)
class Classes:
    """A dataset's classes.

    Attributes:
        names: The class names, in the order of a new model's outputs.
        ordered: The source or the user declared this order.
        ambiguity: The error message for a label that may not be a class. It is raised unless a trained model has a
            class of that name.
    """

    names: list[str]
    ordered: bool
    ambiguity: str | None = None

    def match_outputs(self, model_names: Sequence[str], by_position: bool) -> dict[str, int]:
        """Map each class name to the index of a model's output.

        Args:
            model_names: The model's label names, in output order.
            by_position: `names` comes from `data.classes`, which lists the labels in the model's order.
        """
        model_keys = list(map(normalize_label, model_names))
        keys = list(map(normalize_label, self.names))
        if self.ambiguity is not None and not set(keys) <= set(model_keys):
            raise InputError(self.ambiguity)
        positions = {name: index for index, name in enumerate(self.names)}
        name_matches = {}
        for name, key in zip(self.names, keys, strict=True):
            indices = _find_matching_outputs(key, model_keys)
            if len(indices) == 1:
                name_matches[name] = indices[0]

        has_same_count = len(keys) == len(model_keys)
        if by_position and has_same_count:
            _require_consistent_order(positions, name_matches, model_names)
            return positions
        if len(set(name_matches.values())) == len(keys):
            return name_matches
        if has_same_count and all(map(is_integer, keys)):
            return positions
        if has_same_count and self.ordered and _are_placeholders(model_keys):
            return positions
        remedy = "list the data's labels in the model's order in data.classes"
        if len(keys) < len(model_keys):
            remedy += ", with the model's name for each class that the data lacks"
        elif len(keys) > len(model_keys):
            remedy = f"the model has {len(model_keys)} classes, so data.classes cannot match {len(keys)} labels to them"
        raise InputError(f"the data's labels {self.names} do not match the model's {list(model_names)}: {remedy}")


def _are_placeholders(model_keys: list[str]) -> bool:
    """Return whether each of a model's label names only repeats its index, as `LABEL_0` does."""
    return all(key.removeprefix("label_") == str(index) for index, key in enumerate(model_keys))


def _require_consistent_order(
    positions: dict[str, int], name_matches: dict[str, int], model_names: Sequence[str]
) -> None:
    """Reject a `data.classes` that would map a word to one output while another output has that name."""
    for name, model_index in name_matches.items():
        if model_index != positions[name] and not is_integer(name):
            raise InputError(
                f"data.classes has {name!r} at index {positions[name]}, but it is output {model_index} of the model's "
                f"{list(model_names)}: list data.classes in the model's order, or correct the data's labels"
            )


def _find_matching_outputs(key: str, model_keys: list[str]) -> list[int]:
    """Return the outputs named `key`, or else those where one word abbreviates the other, as "neg" does "negative"."""
    exact_indices = [index for index, model_key in enumerate(model_keys) if model_key == key]
    if exact_indices:
        return exact_indices
    indices = []
    for index, model_key in enumerate(model_keys):
        shorter, longer = sorted((key, model_key), key=len)
        if len(shorter) >= _MIN_PREFIX_LENGTH and longer.isalpha() and longer.startswith(shorter):
            indices.append(index)
    return indices
