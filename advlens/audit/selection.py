"""Creating an audit's measurements from the caller's options."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from advlens.errors import require, require_choice
from advlens.measurements.base import Measurement
from advlens.measurements.defaults import DEFAULT_MEASUREMENTS
from advlens.measurements.options import convert_to_plain, describe_probes

ProbeOptions = Mapping[str, Mapping[str, Any]]
"""Constructor arguments by probe name, as in `--probes.NAME.OPTION`."""


def create_measurements(options: ProbeOptions, extra_probes: Iterable[Measurement]) -> list[Measurement]:
    """Return the default measurements with `options`, then `extra_probes`. One with a default's id replaces it."""
    require(isinstance(options, Mapping), "options must be a dictionary, such as {'robustness': {'eps': 0.02}}")
    for name, values in options.items():
        require_choice("a key of options", name, DEFAULT_MEASUREMENTS)
        require(isinstance(values, Mapping), f"options[{name!r}] must be a dictionary, such as {{'samples': 0}}")
        for option in values:
            require_choice(f"a key of options[{name!r}]", option, _get_default_options(name))
    measurements = []
    for name, measurement_class in DEFAULT_MEASUREMENTS.items():
        measurements.append(measurement_class(**options.get(name, {})))
    default_indices = {measurement.prefix + measurement.id: index for index, measurement in enumerate(measurements)}
    for probe in extra_probes:
        require(isinstance(probe, Measurement), f"probes must hold instances of advlens.Measurement, got {probe!r:.60}")
        index = default_indices.pop(probe.prefix + probe.id, None)
        if index is None:
            measurements.append(probe)
        else:
            measurements[index] = probe
    return measurements


def describe_options(options: ProbeOptions, extra_probes: Iterable[Measurement]) -> dict[str, dict[str, Any]]:
    """Return the options of every default probe and of `extra_probes`, as the values of `probes` in `config.yaml`."""
    resolved_options = {}
    for name in DEFAULT_MEASUREMENTS:
        values = _get_default_options(name) | dict(options.get(name, {}))
        resolved_options[name] = {option: convert_to_plain(value) for option, value in values.items()}
    return resolved_options | describe_probes(extra_probes)


def _get_default_options(name: str) -> dict[str, Any]:
    parameters = inspect.signature(DEFAULT_MEASUREMENTS[name]).parameters
    return {option: parameter.default for option, parameter in parameters.items()}
