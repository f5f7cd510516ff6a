"""Finding and flattening config files."""

from pathlib import Path
from typing import Any

from advlens.errors import InputError

_PACKAGE_DIRECTORY = Path(__file__).parent.parent


def find_config(name: str) -> Path:
    """Return the config file `name`: a path from the working directory, or else one of the packaged configs."""
    relative_path = name.removeprefix("./").removeprefix("configs/")
    candidates = [
        Path(name).expanduser(),
        _PACKAGE_DIRECTORY / "configs" / relative_path,  # in a wheel
        _PACKAGE_DIRECTORY.parent / "configs" / relative_path,  # in a checkout
    ]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise InputError(f"there is no config file {name}")


def flatten_config(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Key a nested config's values by their dotted command-line names.

    Args:
        config: The parsed config. `init_args` levels do not appear in the names.
        prefix: Prepended to every name.
    """
    options: dict[str, Any] = {}
    for name, value in config.items():
        if not isinstance(value, dict):
            options[prefix + name] = value
        elif name == "init_args":
            options |= flatten_config(value, prefix)
        else:
            options |= flatten_config(value, f"{prefix}{name}.")
    return options
