"""Converting a caller's labels to a model's class indices."""

from collections.abc import Hashable, Sequence
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from advlens.data.examples import Labels
from advlens.errors import InputError


def convert_labels(labels: Labels, label_names: Sequence[str]) -> Tensor:
    """Return the class index of each label, shape (label_count,).

    Args:
        labels: Class indices or names. A name matches exactly, or else whatever its case. A tensor holds indices.
        label_names: The model's class names, by index.

    Raises:
        InputError: If a label matches no class, or more than one.
    """
    if isinstance(labels, str):
        raise InputError(f"labels must be a list of labels, got the string {labels!r}")
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    indices_by_label: dict[Hashable, int] = {}
    for label in values:
        if not isinstance(label, Hashable):
            raise InputError(f"each text needs one class index or name as its label, got {label!r}")
        if label not in indices_by_label:
            indices_by_label[label] = _find_class_index(label, label_names, match_names=not torch.is_tensor(labels))
    return torch.tensor([indices_by_label[label] for label in values], dtype=torch.int64)


def _find_class_index(label: Hashable, label_names: Sequence[str], *, match_names: bool) -> int:
    if isinstance(label, Tensor):
        return _find_class_index(label.item(), label_names, match_names=False)
    name_indices = _match_name(str(label), label_names) if match_names else []
    if isinstance(label, str):
        if len(name_indices) == 1:
            return name_indices[0]
        if name_indices:
            raise InputError(f"the label {label!r} matches the classes {name_indices} of {label_names}: pass its index")
    elif isinstance(label, Real | np.bool_) and label in range(len(label_names)):
        index = int(float(label))
        if name_indices and index not in name_indices:
            raise InputError(
                f"the label {label!r} is both an index and the name of class {name_indices[0]} in {label_names}: "
                "pass names as strings, or indices as a tensor"
            )
        return index
    raise InputError(f"the label {label!r} is not one of the model's: 0 to {len(label_names) - 1}, {label_names}")


def _match_name(name: str, label_names: Sequence[str]) -> list[int]:
    """Return the indices of the exact matches of `name`, or else of those that differ only in case."""
    exact_indices = [index for index, label_name in enumerate(label_names) if label_name == name]
    if exact_indices:
        return exact_indices
    return [index for index, label_name in enumerate(label_names) if label_name.casefold() == name.casefold()]
