"""Converting a caller's texts, labels and groups to examples."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from advlens.data.classes import NULL_MARKERS, Classes, is_integer, normalize_label
from advlens.data.columns import convert_columns
from advlens.data.description import compute_json_digest, compute_split_fingerprint
from advlens.data.examples import Examples
from advlens.data.groups import normalize_groups
from advlens.data.training_hashes import hash_text
from advlens.errors import InputError, require
from advlens.models.classifier import Classifier
from advlens.models.labels import convert_labels
from advlens.text.segments import Text, get_segments, make_text

_CLASS_LABEL_NULL = "-1"


@dataclass(frozen=True, eq=False)
class AuditInputs:
    """The usable rows of a caller's columns.

    Attributes:
        examples: Their `rows` are indices in the caller's columns.
        fingerprint: Equals that of `test` on a file with the same rows, if none is left out.
        omitted_counts: The rows that are left out, by the key of the reason in `run.json`.
    """

    examples: Examples
    fingerprint: str
    omitted_counts: dict[str, int]


def convert_inputs(
    model: Classifier,
    texts: Iterable[Any],
    labels: Iterable[Any] | None,
    groups: Iterable[Any] | None = None,
    *,
    excluded_hashes: Set[str] = frozenset(),
    argument_prefix: str = "",
) -> AuditInputs:
    """Tokenise the texts that are not empty, not excluded, and labelled if any text is.

    Args:
        model: Provides the tokenizer and the class names.
        texts: Strings or pairs of strings, as any ordered column.
        labels: One class index, class name or null for each text.
        groups: One group or null for each text.
        excluded_hashes: The `hash_text` values of texts to leave out.
        argument_prefix: Precedes `texts` and `labels` in error messages.
    """
    texts_name = f"{argument_prefix}texts"
    labels_name = f"{argument_prefix}labels"
    columns = convert_columns({texts_name: texts, labels_name: labels, "groups": groups})
    text_list = _convert_texts(columns[texts_name], texts_name)
    label_list = columns.get(labels_name, [None] * len(text_list))
    class_indices = _match_labels(labels, label_list, model.label_names, labels_name)
    has_labels = bool((class_indices >= 0).any())

    rows = []
    omitted_counts = {"empty_texts": 0, "unlabelled": 0, "excluded_training_texts": 0}
    for row, (text, class_index) in enumerate(zip(text_list, class_indices.tolist(), strict=True)):
        if not all(get_segments(text)):
            omitted_counts["empty_texts"] += 1
        elif has_labels and class_index < 0:
            omitted_counts["unlabelled"] += 1
        elif excluded_hashes and hash_text(text) in excluded_hashes:
            omitted_counts["excluded_training_texts"] += 1
        else:
            rows.append(row)
    require(
        rows or not omitted_counts["excluded_training_texts"],
        f"the model was trained on all of {texts_name}: pass texts that it has not seen",
    )
    require(rows, f"{texts_name} has no {'labelled ' if has_labels else ''}text that is not empty")

    kept_texts = [text_list[row] for row in rows]
    examples = Examples(
        kept_texts,
        labels=class_indices[rows],
        tokens=model.tokenize(kept_texts),
        rows=torch.tensor(rows),
        labels_are_predictions=not has_labels,
    )
    if groups is not None:
        group_names = normalize_groups(columns["groups"], "groups")
        require(any(group_names), "groups has only missing values")
        examples = replace(examples, groups=[group_names[row] for row in rows])
    fingerprint = compute_split_fingerprint(kept_texts, [label_list[row] if has_labels else "" for row in rows])
    if len(rows) < len(text_list):  # `compare` joins on `row`, which the commands number without gaps
        fingerprint = compute_json_digest(fingerprint, rows)
    return AuditInputs(examples, fingerprint, omitted_counts)


def _convert_texts(values: list[Any], name: str) -> list[Text]:
    """Strip each text, as the file readers do. A null becomes an empty text."""
    texts = []
    for index, value in enumerate(values):
        is_pair = isinstance(value, tuple | list | np.ndarray) and len(value) == 2
        segments = []
        for segment in value if is_pair else [value]:
            if isinstance(segment, str):
                segments.append(str(segment).strip())
            elif pd.isna(segment) is True:
                segments.append("")
            else:
                raise InputError(f"{name}[{index}] is {value!r:.60}, not a string or a pair of strings")
        texts.append(make_text(segments))
    text_types = {type(text) for text in texts if text}
    require(len(text_types) < 2, f"{name} has both single texts and sentence pairs")
    return texts


def _match_labels(column: Any, labels: list[Any], label_names: list[str], name: str) -> torch.Tensor:
    """Return the class index of each of `labels`, the values of `column`, or -1 for a null. Shape (labels,)."""
    for index, label in enumerate(labels):
        if torch.is_tensor(label):
            labels[index] = label.tolist()
        if not pd.api.types.is_scalar(labels[index]):
            raise InputError(f"{name}[{index}] is {label!r:.60}, but each text needs one class index or name")
    keys = list(map(normalize_label, labels))
    null_keys = set(NULL_MARKERS)
    if len(set(keys) - null_keys) != len(label_names):  # otherwise -1 may be a class
        null_keys.add(_CLASS_LABEL_NULL)
    class_names = getattr(getattr(column, "features", None), "names", None)  # of a `datasets.ClassLabel` column
    if class_names is not None:
        null_keys.add(_CLASS_LABEL_NULL)
    null_keys -= set(map(normalize_label, label_names))
    rows = [row for row, key in enumerate(keys) if key not in null_keys]
    values = [labels[row] for row in rows]

    class_indices = torch.full((len(labels),), -1)
    if class_names is not None:
        outputs = _match_classes(Classes(class_names, ordered=True), label_names)
        require(outputs, f"the classes {class_names} of {name} are not the model's {label_names}: pass its indices")
        class_indices[rows] = torch.tensor([outputs[class_names[value]] for value in values], dtype=torch.int64)
    else:
        class_indices[rows] = _convert_label_values(values, label_names, is_tensor=torch.is_tensor(column))
    return class_indices


def _convert_label_values(values: list[Any], label_names: list[str], is_tensor: bool) -> torch.Tensor:
    """Read indices and exact names as the rest of the library does, and other labels as the commands do."""
    try:
        return convert_labels(torch.tensor(values) if is_tensor else values, label_names)
    except InputError:
        keys = list(map(normalize_label, values))
        names = sorted(set(keys))
        if all(map(is_integer, names)):
            names.sort(key=int)
        outputs = _match_classes(Classes(names, ordered=False), label_names)
        if not outputs or _CLASS_LABEL_NULL in names:
            raise
        return torch.tensor([outputs[key] for key in keys])


def _match_classes(classes: Classes, label_names: list[str]) -> dict[str, int]:
    try:
        return classes.match_outputs(label_names, by_position=False)
    except InputError:  # its remedy names an option of the commands
        return {}
