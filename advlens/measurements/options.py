"""The options of a measurement, as the values of a run's `config.yaml`."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from advlens.attacks.base import EmbeddingAttack
from advlens.io.serialization import is_plain
from advlens.measurements.base import Measurement
from advlens.words.base import WordAttack


def describe_probes(callbacks: Iterable[object]) -> dict[str, dict[str, Any]]:
    """Return the options of each probe among `callbacks`, by its prefix and id.

    They are its attributes that have the name of a constructor parameter, and hold an attack or plain values.
    """
    descriptions = {}
    for probe in callbacks:
        if not isinstance(probe, Measurement):
            continue
        options = {}
        for name in inspect.signature(type(probe)).parameters:
            value = getattr(probe, name, NotImplemented)
            if is_plain(value) or isinstance(value, EmbeddingAttack | WordAttack | np.generic):
                options[name] = convert_to_plain(value)
        descriptions[probe.prefix + probe.id] = options
    return descriptions


def convert_to_plain(value: Any) -> Any:
    """Return an option's `value` in the types of YAML. An attack is spelled as in a config."""
    if isinstance(value, EmbeddingAttack | WordAttack):
        settings = value.get_settings()
        return {"class_path": settings.pop("class_path", None), "init_args": convert_to_plain(settings)}
    if isinstance(value, dict):
        return {key: convert_to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(convert_to_plain, value))
    if isinstance(value, np.generic):
        return value.item()
    return value if is_plain(value) else str(value)
