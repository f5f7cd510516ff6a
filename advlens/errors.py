"""The errors that users are meant to read."""

import math
from collections.abc import Iterable


class InputError(ValueError):
    """An option, file or value is wrong. The message names it and fits on one line."""


class NotApplicable(InputError):
    """A measurement makes no sense for this model or data. A probe reports the reason and the run goes on."""


class CrossFittingRequired(NotApplicable):
    """A probe asked for texts to fit on, but the held-out texts are the only ones."""


def require(condition: object, message: str) -> None:
    """Raise `InputError` with `message` unless `condition` is true."""
    if not condition:
        raise InputError(message)


def require_choice(option: str, value: object, choices: Iterable[object]) -> None:
    """Raise `InputError`, naming `option`, unless `value` is one of `choices`."""
    valid_choices = list(choices)
    require(value in valid_choices, f"{option} is {value!r}; choose from {', '.join(map(str, valid_choices))}")


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its class name if it has none."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def require_minimum(option: str, value: float, minimum: float) -> None:
    """Raise `InputError` unless `value` is finite and at least `minimum`."""
    require(math.isfinite(value), f"{option} must be finite, got {value}")
    require(value >= minimum, f"{option} must be >= {minimum}, got {value}")


def require_positive(option: str, value: float) -> None:
    """Raise `InputError` unless `value` is finite and above zero."""
    require(math.isfinite(value), f"{option} must be finite, got {value}")
    require(value > 0, f"{option} must be positive, got {value}")
