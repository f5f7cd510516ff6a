"""Finding the inputs and the labels in a batch of a user's data loader."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from advlens.data.classes import format_label
from advlens.errors import InputError, require
from advlens.models.classifier import Classifier
from advlens.models.labels import convert_labels

UNLABELLED = -1
_LABEL_KEYS = ("labels", "label", "label_ids", "targets", "target", "y")
_METADATA_KEYS = (".id", ".idx", ".index", ".length")
_TEXT_KEYS = (
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question1", "question2"),
    ("text",),
    ("texts",),
    ("sentence",),
)
READ_BATCH_ADVICE = (
    "define read_probe_batch(self, batch) on the module, returning a dict with `labels` and either `input_ids` and "
    "`attention_mask`, or `text`"
)


class TokenRow(NamedTuple):
    """One text's unpadded token ids (int32) and type ids (int8), as bytes, which can be hashed and sorted."""

    ids: bytes
    type_ids: bytes


class Record(NamedTuple):
    """One example: its `TokenRow` or its one or two text segments, its class index or `UNLABELLED`, and its group."""

    inputs: TokenRow | tuple[str, ...]
    label: int
    group: str = ""


@dataclass(frozen=True, eq=False)
class Batch:
    """Copies of the fields of a batch, on the batch's device.

    Attributes:
        labels: Class indices, names or probabilities. None if the batch has none.
        segments: One list of strings, or two for sentence pairs. Empty if the batch is tokenised.
        token_fields: `input_ids`, and `attention_mask` and `token_type_ids` if present, each of shape (texts, length).
        groups: Each text's group, as a list or a tensor. None if the batch has none.
    """

    labels: Any
    segments: list[list[str]] = field(default_factory=list)
    token_fields: dict[str, Tensor] = field(default_factory=dict)
    groups: Any = None

    def __len__(self) -> int:
        return len(self.segments[0] if self.segments else self.token_fields["input_ids"])

    def convert_to_records(self, classifier: Classifier) -> list[Record]:
        """Return one record per text. This waits for the device."""
        inputs: Sequence[Any] = list(zip(*self.segments, strict=True))
        if self.token_fields:
            inputs = remove_padding(self.token_fields, classifier.tokenizer.pretrained.pad_token_id)
        groups = self.groups.flatten().tolist() if isinstance(self.groups, Tensor) else self.groups or [""] * len(self)
        return list(map(Record, inputs, self._convert_labels(classifier.label_names), map(format_label, groups)))

    def _convert_labels(self, label_names: list[str]) -> list[int]:
        if self.labels is None:
            return [UNLABELLED] * len(self)
        if _is_text_column(self.labels):
            return convert_labels(self.labels, label_names).tolist()
        labels = self.labels.cpu().reshape(len(self), -1)
        if labels.shape[1] > 1:
            is_distribution = labels.shape[1] == len(label_names) and (labels.sum(1) - 1).abs().max() < 0.02
            require(
                is_distribution, f"probes need one class per text, but the labels have the shape {tuple(labels.shape)}"
            )
            return labels.argmax(1).tolist()
        is_labelled = labels[:, 0] >= 0  # GLUE marks a missing label with -1, and PyTorch with -100
        class_indices = torch.full((len(self),), UNLABELLED)
        class_indices[is_labelled] = convert_labels(labels[is_labelled, 0], label_names)
        return class_indices.tolist()


def remove_padding(token_fields: Mapping[str, Any], pad_id: int | None) -> list[TokenRow]:
    """Return each text's tokens. Without an `attention_mask` in `token_fields`, those equal to `pad_id` are dropped."""
    ids = token_fields["input_ids"].cpu().numpy().astype(np.int32)
    mask = ids != pad_id
    if token_fields.get("attention_mask") is not None:
        mask = token_fields["attention_mask"].bool().cpu().numpy()
    type_ids = np.zeros_like(ids, dtype=np.int8)
    if token_fields.get("token_type_ids") is not None:
        type_ids = token_fields["token_type_ids"].cpu().numpy().astype(np.int8)
    rows = []
    for row_ids, row_type_ids, row_mask in zip(ids, type_ids, mask, strict=True):
        rows.append(TokenRow(row_ids[row_mask].tobytes(), row_type_ids[row_mask].tobytes()))
    return rows


def read_batch(batch: Any, label_names: Sequence[str]) -> Batch:
    """Find the fields of `batch` by their keys, or else by their types and shapes. This does not wait for the device.

    Args:
        batch: Any nesting of dicts, tuples and dataclasses.
        label_names: The model's class names, by which a column of strings is recognised as labels.

    Raises:
        InputError: If the inputs are missing, or if several fields could be the inputs or the labels.
    """
    columns = dict(_flatten_columns(batch, ""))
    description = f"the batch ({_describe_columns(columns) or type(batch).__name__})"
    groups = columns.pop(_find_path(columns, "group", description) or ".group", None)
    labels = _pop_labels(columns, label_names, description)
    token_fields = _find_token_fields(columns, description)
    segments = [] if token_fields else _find_segments(columns, description)
    parsed = Batch(labels, segments, token_fields, groups)
    found_columns: list[Any] = [*segments, *token_fields.values(), labels, groups]
    for column in found_columns:
        has_equal_length = column is None or len(column) == len(parsed)
        require(has_equal_length, f"the fields of {description} differ in length: {READ_BATCH_ADVICE}")
    return parsed


def _flatten_columns(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield copies of the tensors and lists of strings in `value`, with paths such as `.0.input_ids`."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)

    if isinstance(value, Tensor):
        if value.ndim:  # a tokenizer that is called on each text leaves a dimension of size 1
            yield path, (value[:, 0] if value.ndim == 3 and value.shape[1] == 1 else value).detach().clone()
    elif isinstance(value, Mapping):
        for key, member in value.items():
            yield from _flatten_columns(member, f"{path}.{key}")
    elif _is_text_column(value) or (isinstance(value, list | tuple) and path.endswith(".group")):
        yield path, list(value)
    elif isinstance(value, list | tuple) and value and isinstance(value[0], Number):
        yield path, torch.tensor(value)
    elif isinstance(value, list | tuple):
        for index, member in enumerate(value):
            yield from _flatten_columns(member, f"{path}.{index}")


def _is_text_column(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(isinstance(member, str) for member in value)


def _is_matrix(column: Any) -> bool:
    return isinstance(column, Tensor) and column.ndim == 2


def _describe_columns(columns: dict[str, Any]) -> str:
    descriptions = []
    for path, column in list(columns.items())[:8]:
        content = f"shape {tuple(column.shape)}" if isinstance(column, Tensor) else f"{len(column)} strings"
        descriptions.append(f"{path[1:]}: {content}".removeprefix(": "))
    return ", ".join(descriptions)


def _find_path(columns: dict[str, Any], key: str, description: str) -> str | None:
    paths = [path for path in columns if path.endswith(f".{key}")]
    require(len(paths) < 2, f"{description} has several fields {key!r}: {READ_BATCH_ADVICE}")
    return paths[0] if paths else None


def _may_hold_labels(column: Any, label_names: Sequence[str]) -> bool:
    if not isinstance(column, Tensor):
        return set(column) <= set(label_names)
    return column.shape[1:] in ((), (1,)) or (column.is_floating_point() and column.shape[1:] == (len(label_names),))


def _pop_labels(columns: dict[str, Any], label_names: Sequence[str], description: str) -> Any:
    for key in _LABEL_KEYS:
        if path := _find_path(columns, key, description):
            return columns.pop(path)
    paths = []
    for path, column in columns.items():
        if _may_hold_labels(column, label_names) and len(columns) > 1 and not path.endswith(_METADATA_KEYS):
            paths.append(path)
    # A field with an unknown name may be the labels or not, and either guess could be wrong.
    is_identified = not paths or (len(paths) == 1 and paths[0].rpartition(".")[2].isdigit())
    require(is_identified, f"probes cannot identify the labels in {description}: {READ_BATCH_ADVICE}")
    return columns.pop(paths[0]) if paths else None


def _find_token_fields(columns: dict[str, Any], description: str) -> dict[str, Tensor]:
    token_fields = {}
    for key in ("input_ids", "attention_mask", "token_type_ids"):
        if path := _find_path(columns, key, description):
            token_fields[key] = columns[path]
    if "input_ids" not in token_fields:
        matrices = list(filter(_is_matrix, columns.values()))
        token_fields = dict(zip(("input_ids", "attention_mask", "token_type_ids"), matrices, strict=False))
    if not token_fields:
        return {}

    ids = token_fields["input_ids"]
    has_equal_shapes = all(_is_matrix(matrix) and matrix.shape == ids.shape for matrix in token_fields.values())
    require(
        has_equal_shapes and not ids.is_floating_point(),
        f"probes cannot identify the token ids in {description}: {READ_BATCH_ADVICE}",
    )
    if len(token_fields) == 3:
        # A tuple has the two in either order. The mask is 1 at every token, so its sum is the larger one.
        mask, type_ids = token_fields["attention_mask"], token_fields["token_type_ids"]
        is_swapped = (mask == 1).sum() < (type_ids == 1).sum()
        token_fields["attention_mask"] = torch.where(is_swapped, type_ids, mask)
        token_fields["token_type_ids"] = torch.where(is_swapped, mask, type_ids)
    return token_fields


def _find_segments(columns: dict[str, Any], description: str) -> list[list[str]]:
    text_columns = {}
    for path, column in columns.items():
        if isinstance(column, list) and not path.endswith(_METADATA_KEYS):
            text_columns[path] = column
    for keys in _TEXT_KEYS:
        paths = [_find_path(text_columns, key, description) or "" for key in keys]
        if all(paths):
            return [text_columns[path] for path in paths]
    if len(text_columns) in (1, 2):
        return list(text_columns.values())
    raise InputError(f"probes cannot identify the token ids or the texts in {description}: {READ_BATCH_ADVICE}")
