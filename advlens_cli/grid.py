"""The combinations of a study's grid of option values."""

import itertools
import json
import re
import zlib
from collections.abc import Mapping
from typing import Any

from advlens.errors import require
from advlens.io.configs import flatten_config

_MAX_LABEL_LENGTH = 48  # characters of one value in a directory name
_RESERVED_OPTIONS = {"seed_everything": "seeds", "run_dir": "run_dir", "config": "configs"}


def expand_grid(grid: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the `fit` arguments of each combination of values, by the suffix of its run directory's name.

    Args:
        grid: A list of values for each option, under dotted or nested names. An empty grid has one combination.

    Returns:
        For `{"model.eps": [0.1]}`, `{",eps=0.1": ["--model.eps=0.1"]}`.
    """
    values_by_option = flatten_config(dict(grid))
    short_names = [option.rpartition(".")[2] for option in values_by_option]
    axes = []
    for (option, values), short_name in zip(values_by_option.items(), short_names, strict=True):
        require(option not in _RESERVED_OPTIONS, f"grid cannot set {option}: use --{_RESERVED_OPTIONS.get(option)}")
        require(isinstance(values, list) and values, f"grid.{option} must be a list of values, got {values!r}")
        name = short_name if short_names.count(short_name) == 1 else option
        arguments_by_suffix = {}
        for value in values:
            text = value if isinstance(value, str) else json.dumps(value)
            arguments_by_suffix[f",{name}={_format_label(text)}"] = f"--{option}={text}"
        require(len(arguments_by_suffix) == len(values), f"grid.{option} must have distinct values, got {values}")
        axes.append(arguments_by_suffix.items())

    combinations = {}
    for members in itertools.product(*axes):
        arguments_by_suffix = dict(members)
        combinations["".join(arguments_by_suffix)] = list(arguments_by_suffix.values())
    return combinations


def _format_label(value: str) -> str:
    """Return `value` as part of a file name. A long one ends in its checksum."""
    label = re.sub(r"[^\w.+-]+", "_", value).strip("_")
    if len(label) <= _MAX_LABEL_LENGTH:
        return label
    return f"{label[: _MAX_LABEL_LENGTH - 9]}_{zlib.crc32(value.encode()):08x}"
