"""Reading the `config.yaml` of a format-1 run under the current option names."""

from pathlib import Path
from typing import Any

from advlens.io.files import FilePath, read_json

_RECIPE_PARAMETERS = {"candidates", "ranking", "constraints", "max_words"}
_PGD_PARAMETERS = ("norm", "eps", "steps", "eps_unit", "restarts")
_ROBUSTNESS_PARAMETERS = {"other_eps", *_PGD_PARAMETERS}


def is_format_1_config(path: FilePath) -> bool:
    """Return whether `path` is the `config.yaml` of a run directory in format 1."""
    path = Path(path).expanduser()
    return path.name == "config.yaml" and read_json(path.with_name("run.json")).get("format") == 1


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of the parsed `config.yaml` of a format-1 run, with the current option names."""
    return {key: _migrate_value(value) for key, value in config.items()}


def _migrate_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_migrate_value(member) for member in value]
    if not isinstance(value, dict):
        return value
    migrated = migrate_config(value)
    # A stored config lists every parameter, so these identify `Recipe` and the subclasses that inherit its signature.
    if migrated.keys() >= _RECIPE_PARAMETERS:
        migrated["max_word_fraction"] = migrated.pop("max_words")
    if migrated.keys() >= _ROBUSTNESS_PARAMETERS:  # in format 1 these options described PGD, and not the ensemble
        init_args = {name: migrated[name] for name in _PGD_PARAMETERS}
        migrated["attack"] = {"class_path": "advlens.PGD", "init_args": init_args | {"seed": 0, "targets": 0}}
    return migrated
