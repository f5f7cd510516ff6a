"""Choosing between an `attack` option and the options of the default attack beside it."""

from collections.abc import Mapping
from typing import Any

from advlens.attacks.base import EmbeddingAttack
from advlens.errors import require


def select_attack(
    attack: EmbeddingAttack | None, default_attack: EmbeddingAttack, option_defaults: Mapping[str, Any]
) -> EmbeddingAttack:
    """Return `attack` if it is given, and else `default_attack`.

    Args:
        attack: The value of the `attack` option.
        default_attack: The attack that the other options describe.
        option_defaults: The default of each of those options, by its name in `default_attack`.

    Raises:
        InputError: If `attack` is given beside one of those options with another value, which it would override.
    """
    if attack is None:
        return default_attack
    for name, default in option_defaults.items():
        value = getattr(default_attack, name)
        is_compatible = value == default or value == getattr(attack, name, default)
        require(is_compatible, f"{name} is {value!r}, but `attack` is given too: set attack.{name} instead")
    return attack
