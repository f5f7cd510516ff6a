"""The options and the settings in which two runs differ."""

from typing import Any

from advlens.io.configs import flatten_config
from advlens.runs.outcomes import Outcome

_ABSENT = "not set"
# What a run did before these options existed. Any other option that only one run has is ignored.
IMPLICIT_DEFAULTS = {"layer": 0}


def have_same_options(first: Any, second: Any) -> bool:
    """Return whether two configs, or parts of them, agree, even if one predates some options of the other."""
    if isinstance(first, dict) and isinstance(second, dict):
        first = IMPLICIT_DEFAULTS | first
        second = IMPLICIT_DEFAULTS | second
        return all(have_same_options(first[name], second[name]) for name in first.keys() & second.keys())
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(have_same_options, first, second))
    return first == second


def describe_setting_differences(outcome: Outcome, baseline: Outcome) -> list[str]:
    """Return one phrase, such as "restarts is 5 against 0", per setting that differs from `baseline`'s.

    A format-1 run records only the options that existed then, so only the options that both runs have are compared.
    """
    settings = _flatten_settings(outcome)
    baseline_settings = _flatten_settings(baseline)
    names = list(settings | baseline_settings)
    if outcome.is_migrated or baseline.is_migrated:
        names = [name for name in settings if name in baseline_settings]
        if settings and baseline_settings and not names:
            return ["a format-1 run does not record its settings"]

    differences = []
    for name in names:
        value = settings.get(name, _ABSENT)
        baseline_value = baseline_settings.get(name, _ABSENT)
        if value != baseline_value:
            differences.append(f"{name} is {_format_setting(value)} against {_format_setting(baseline_value)}")
    return differences


def _flatten_settings(outcome: Outcome) -> dict[str, Any]:
    settings = {}
    recorded_settings = {**IMPLICIT_DEFAULTS, **outcome.settings} if "eps" in outcome.settings else outcome.settings
    for name, value in flatten_config(dict(recorded_settings)).items():
        if name.endswith("class_path"):
            # The class is the value of the option that holds it. One class has several import paths.
            settings[name.removesuffix(".class_path")] = str(value).rpartition(".")[2]
        else:
            settings[name] = value
    return settings


def _format_setting(value: Any) -> str:
    return "null" if value is None else str(value)
