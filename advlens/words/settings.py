"""The options of an attack's components, for comparing runs."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

_PUBLIC_PACKAGES = ("advlens.words", "advlens.biomed")
_MAX_COLLECTION_LENGTH = 100


def describe_component(component: Any) -> Any:
    """Return a JSON-compatible description of `component`, spelled as in a config.

    An object becomes its `class_path` and `init_args`. The latter are the attributes that have the name of a
    constructor parameter, with or without a leading underscore.
    """
    if component is None or isinstance(component, str | int | float):
        return component
    if isinstance(component, PurePath):
        return str(component)
    if isinstance(component, Mapping):
        return _shorten_collection({str(key): describe_component(value) for key, value in component.items()})
    if isinstance(component, set | frozenset):
        return _shorten_collection(sorted(map(describe_component, component), key=str))
    if isinstance(component, list | tuple):
        return _shorten_collection(list(map(describe_component, component)))
    if inspect.isclass(component) or inspect.isroutine(component):
        return _get_import_path(component)

    init_args = {}
    for base_class in type(component).__mro__[:-1]:
        for name in inspect.signature(base_class.__init__).parameters:  # type: ignore[misc]
            for attribute in (name, f"_{name}"):
                if attribute in getattr(component, "__dict__", ()) and name not in init_args:
                    init_args[name] = describe_component(getattr(component, attribute))
    return {"class_path": _get_import_path(type(component)), "init_args": init_args}


def _shorten_collection(description: list[Any] | dict[str, Any]) -> Any:
    if len(description) <= _MAX_COLLECTION_LENGTH:
        return description
    digest = hashlib.sha256(json.dumps(description).encode()).hexdigest()
    return f"{len(description)} entries with SHA-256 {digest}"


def _get_import_path(definition: Any) -> str:
    module = definition.__module__
    for package in _PUBLIC_PACKAGES:
        if module.startswith(f"{package}."):
            module = package
    return f"{module}.{definition.__qualname__}"
