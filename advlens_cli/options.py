"""Option handling that the commands share."""

__lazy_modules__ = ["advlens.runs.config_migration", "yaml"]

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, pairwise
from pathlib import Path

import yaml
from jsonargparse import ArgumentParser

from advlens.errors import InputError, get_first_line, require
from advlens.io.configs import find_config
from advlens.io.files import read_structure
from advlens.runs.config_migration import is_format_1_config, migrate_config

RUNS_DIRECTORY = Path("runs")
RUN_DIR_HELP = "The run directory. The default is a new one under runs/. An unfinished run in it is resumed."
CONFIG_FLAGS = ("--config", "-c")


def create_command_parser(command: str, description: str) -> ArgumentParser:
    """Return a parser for `advlens COMMAND` that has `--config` and `--run_dir`."""
    parser = ArgumentParser(prog=f"advlens {command}", description=description, exit_on_error=False)
    parser.add_argument("--config", action="config", help="A YAML file of these options.")
    parser.add_argument("--run_dir", type=str | None, help="The output directory. The default is a new one in runs/.")
    return parser


def separate_config_values(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with each `--config=FILE` as two arguments."""
    separated: list[str] = []
    for argument in arguments:
        flag, separator, value = argument.partition("=")
        if separator and flag in CONFIG_FLAGS:
            separated += [flag, value]
        else:
            separated.append(argument)
    return separated


def resolve_config_paths(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with each `--config` value resolved.

    A name that is no local file selects the shipped config of that name. The `config.yaml` of a format-1 run is
    replaced by its migrated content. A file with a repeated key raises `InputError`.
    """
    resolved = []
    for flag, argument in pairwise(["", *separate_config_values(arguments)]):
        if flag not in CONFIG_FLAGS:
            resolved.append(argument)
            continue
        path = find_config(argument)
        config = read_structure(path, typed=True)
        if is_format_1_config(path):
            resolved.append(yaml.safe_dump(migrate_config(config), sort_keys=False))
        else:
            resolved.append(str(path))
    return resolved


def get_run_name(arguments: Sequence[str], default: str) -> str:
    """Return the stem of the first `--config` file in the unresolved `arguments`, or else `default`."""
    for flag, argument in pairwise(separate_config_values(arguments)):
        if flag in CONFIG_FLAGS:
            stem = Path(argument).stem
            return default if stem == "config" else stem
    return default


def create_output_directory(name: str) -> Path:
    """Create runs/NAME, or runs/NAME-2 if that exists, and so on."""
    for number in count(1):
        directory = RUNS_DIRECTORY / (name if number == 1 else f"{name}-{number}")
        try:
            directory.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return directory


def get_empty_output_directory(run_dir: str | None, name: str) -> Path:
    """Return the output directory of a command that records no run: `run_dir` if it is empty, or else a new one."""
    if run_dir is None:
        return create_output_directory(name)
    directory = Path(run_dir)
    is_empty = not directory.is_file() and not any(directory.glob("*"))
    require(is_empty, f"{run_dir} is not empty: choose another --run_dir")
    return directory


@contextmanager
def convert_to_input_errors(*error_types: type[Exception]) -> Iterator[None]:
    """Raise `InputError` for these errors, which a wrong option causes. The parser wraps them in several layers."""
    try:
        yield
    except error_types as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        raise InputError(get_first_line(cause) if cause else str(error)) from error
