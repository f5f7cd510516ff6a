"""Conversion of values to the types that `torch.load(weights_only=True)` reads, and hashes of values."""

import hashlib
import sys
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch

_SCALAR_TYPES = (type(None), bool, int, float, str, bytes)
_CLASS_KEY = "__advlens_class__"


class UnsupportedValue(TypeError):
    """`encode_value` has no encoding for a value."""


def _get_fields(value: Any) -> dict[str, Any] | None:
    """Return the constructor arguments of a dataclass or named tuple of advlens, and None for any other value."""
    if not type(value).__module__.startswith("advlens."):
        return None
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    return None


def encode_value(value: Any) -> Any:
    """Return a deep copy of `value` that consists of CPU tensors and built-in types.

    Raises:
        UnsupportedValue: A part is neither of those, nor a NumPy scalar, nor a dataclass or named tuple of advlens.
    """
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.Tensor) and value.is_cpu:
        return value.detach().clone()
    if type(value) in (list, tuple):
        return type(value)(map(encode_value, value))
    if type(value) is dict:
        return dict(map(encode_value, value.items()))
    arguments = _get_fields(value)
    if arguments is None:
        raise UnsupportedValue(f"cannot encode a value of type {type(value).__name__}")
    return {_CLASS_KEY: (type(value).__module__, type(value).__name__), **encode_value(arguments)}


def decode_value(encoded: Any) -> Any:
    """Return a new copy of the value that `encode_value` encoded. The modules of its classes must be imported."""
    if isinstance(encoded, torch.Tensor):
        return encoded.clone()
    if isinstance(encoded, list | tuple):
        return type(encoded)(map(decode_value, encoded))
    if not isinstance(encoded, dict):
        return encoded
    decoded = dict(map(decode_value, encoded.items()))
    if _CLASS_KEY not in decoded:
        return decoded
    module_name, class_name = decoded.pop(_CLASS_KEY)
    value_class = getattr(sys.modules[module_name], class_name)
    is_record_class = isinstance(value_class, type) and (is_dataclass(value_class) or issubclass(value_class, tuple))
    if not is_record_class or not value_class.__module__.startswith("advlens."):
        raise UnsupportedValue(f"{module_name}.{class_name} is not a dataclass or named tuple of advlens")
    return value_class(**decoded)


def is_plain(value: object) -> bool:
    """Return whether `value` consists of built-in scalars, lists, tuples and dictionaries only."""
    if isinstance(value, dict):
        return all(map(is_plain, value.items()))
    if isinstance(value, list | tuple):
        return type(value) in (list, tuple) and all(map(is_plain, value))
    return type(value) in _SCALAR_TYPES


def compute_digest(value: object) -> str:
    """Return a hash of `value` that is equal in every process.

    Tensors and built-in types are hashed by content, and any other object by the name of its class.
    """
    digest = hashlib.sha256()

    def add_part(part: object) -> None:
        if isinstance(part, torch.Tensor):
            digest.update(repr((part.dtype, part.shape)).encode())
            elements = part.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
            digest.update(elements.view(torch.uint8).numpy().tobytes())
        elif isinstance(part, dict):
            add_part(list(part.items()))
        elif isinstance(part, list | tuple):
            digest.update(f"[{len(part)}".encode())
            for element in part:
                add_part(element)
        elif isinstance(part, _SCALAR_TYPES):
            digest.update(f"{part!a},".encode())
        else:
            digest.update(type(part).__qualname__.encode())

    add_part(value)
    return digest.hexdigest()[:32]
