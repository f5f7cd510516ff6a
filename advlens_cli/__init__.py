"""The command line. A command's module is imported only when it is called, so that `--help` returns at once."""

import os
import re
import sys
from argparse import ArgumentError
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from advlens.errors import InputError
from advlens.io.renamed_options import append_upgrade_step
from advlens_cli.startup import import_lightning

# For each command, its module in this package and its line in the usage.
_COMMANDS = {
    "fit": ("experiment", "fine-tune a classifier, probe it at each epoch's end, then test it"),
    "validate": ("experiment", "probe a trained classifier on the validation split"),
    "test": ("experiment", "probe a trained classifier on the test split"),
    "predict": ("experiment", "label texts with a trained classifier"),
    "attack": ("experiment", "attack a trained classifier by replacing words"),
    "table": ("table", "attack several classifiers with several recipes"),
    "sheet": ("sheet", "write a blinded sheet of adversarial texts for raters"),
    "ratings": ("ratings", "summarise the raters' completed sheets"),
    "flip": ("flip", "flip a causal language model's next token"),
    "features": ("features", "separate robust from non-robust features"),
    "swap": ("swap", "export a dataset with its gender or religion words swapped"),
    "study": ("study", "fit several configs under several seeds, then compare them"),
    "compare": ("compare", "write one report of several runs"),
    "view": ("view", "save a view of standard against robust runs in W&B"),
}
_LIGHTNING_COMMANDS = ("fit", "validate", "test", "predict", "attack", "table", "ratings", "flip", "features")
# The lines of jsonargparse's errors that list alternatives instead of the cause.
_IRRELEVANT_PARSER_LINE = re.compile(
    r"Known subclasses:|Subtype errors:|Source: command line|Expected a path but|Expected a <class 'NoneType'>"
)
_SUBTYPE_PREFIX = re.compile(r"^- (\S+: (?=Problem|Expected))?")


def _format_usage() -> str:
    lines = [
        "usage: advlens COMMAND [--config FILE] [--run_dir DIRECTORY] [--option.name VALUE ...]",
        "",
        "What do adversarial perturbations reveal about a text model?",
        "",
    ]
    for name, (_, description) in _COMMANDS.items():
        lines.append(f"  {name:10}{description}")
    lines += ["", "`advlens COMMAND --help` lists a command's options, and `--print_config` their values."]
    return "\n".join(lines)


def _format_error(error: Exception) -> str:
    """Return the message on one line. A parser's error repeats its cause for each type that the option accepts."""
    lines = []
    for line in str(error).splitlines():
        line = _SUBTYPE_PREFIX.sub("", line.strip())
        if line and line not in lines and not _IRRELEVANT_PARSER_LINE.match(line):
            lines.append(line)
    return append_upgrade_step(" ".join(lines))


def run(arguments: Sequence[str]) -> int:
    """Run one command.

    Args:
        arguments: The command line, from the command's name on.

    Returns:
        The exit status: 0 on success, 1 if a probe, a logger or a write failed, 2 if the input was wrong, and 128 plus
        the number of a signal that stopped the run.
    """
    command, *command_arguments = arguments or ["--help"]
    if command in {"-h", "--help"}:
        print(_format_usage())
        return 0
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # users name their own probes by module, as under `python -m`
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    try:
        if command not in _COMMANDS:
            raise InputError(f"{command!r} is not a command; choose from {', '.join(_COMMANDS)}")
        module_name, _ = _COMMANDS[command]
        return import_module(f"advlens_cli.{module_name}").run(command, command_arguments)
    except (InputError, ArgumentError) as error:
        print(f"error: {_format_error(error)}", file=sys.stderr)
        return 2
    except OSError as error:  # such as a full disk
        print(f"error: {error}", file=sys.stderr)
        return 1


def main() -> None:
    """The entry point of `advlens`, `python main.py` and `python -m advlens_cli`."""
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # not every console encodes ε
    arguments = sys.argv[1:]
    if arguments and arguments[0] in _LIGHTNING_COMMANDS:
        import_lightning()  # not in `run`, because it affects the whole process
    sys.exit(run(arguments))
