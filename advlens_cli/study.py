"""The `study` command."""

__lazy_modules__ = [
    "advlens_cli.compare",
    "advlens_cli.parser",
    "advlens_cli.resuming",
    "advlens_cli.trainer",
    "datamodules",
]

import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from jsonargparse import ArgumentError

from advlens.errors import InputError, require
from advlens.io.configs import find_config
from advlens.io.files import read_json
from advlens.runs.reader import Run
from advlens_cli.compare import compare_runs
from advlens_cli.grid import expand_grid
from advlens_cli.options import (
    convert_to_input_errors,
    create_command_parser,
    create_output_directory,
    resolve_config_paths,
)
from advlens_cli.parser import ExperimentCLI
from advlens_cli.resuming import find_option_change, format_resume_command, require_same_data
from advlens_cli.trainer import silence_lightning
from datamodules import TextDataModule

_FORWARDED_SIGNALS = ("SIGTERM", "SIGUSR1")
_GRID_HELP = "A list of values for each option, such as '{model.eps: [0.02, 0.05]}'. Every combination is fitted."


def run(command: str, arguments: list[str]) -> int:
    """Run `study` and return its exit status."""
    parser = create_command_parser(command, "Fit each config, grid point and seed, skip finished runs, and compare.")
    parser.add_argument("--configs", type=list[str], required=True, help="The others are compared with the first.")
    parser.add_argument("--seeds", type=list[int], default=[0, 1, 2], help="Training seeds. The data stays the same.")
    parser.add_argument("--grid", type=dict[str, Any] | None, help=_GRID_HELP)
    parser.add_argument(
        "--baseline", type=str | None, help="A config that comes first, and is fitted without the grid."
    )
    parser.add_argument("--options", type=str, default="", help="Further options of every `fit`, in one string.")
    parser.add_argument("--data.source", type=str | None, help="Replaces the data source of every config.")
    options = parser.parse_args(resolve_config_paths(arguments))
    require(options.seeds, "seeds must name at least one seed")
    require(len(set(options.seeds)) == len(options.seeds), f"seeds must be distinct, got {options.seeds}")
    with convert_to_input_errors(ValueError):
        shared_arguments = shlex.split(options.options)
    if options.data.source:
        shared_arguments.append(f"--data.source={options.data.source}")

    experiments = _list_experiments(options.configs, options.baseline, options.grid or {}, shared_arguments)
    if options.grid:
        _require_valid_options(experiments)

    study_directory = Path(options.run_dir).expanduser() if options.run_dir else create_output_directory("study")
    arguments_by_run = {}
    for name, fit_arguments in experiments.items():
        for seed in options.seeds:
            arguments_by_run[study_directory / f"{name}-seed{seed}"] = [*fit_arguments, f"--seed_everything={seed}"]
    _require_same_inputs(arguments_by_run)

    for run_directory, fit_arguments in arguments_by_run.items():
        if _is_finished(run_directory):
            continue
        exit_status = _run_fit([*fit_arguments, f"--run_dir={run_directory}"])
        if exit_status > 128:
            resume_command = format_resume_command(command, arguments, study_directory)
            print(f"Resume the study with: {resume_command}", file=sys.stderr)
        if exit_status > 128 or not _is_finished(run_directory):
            return exit_status or 1
    print(compare_runs(list(map(str, arguments_by_run)), str(study_directory)).resolve())
    return int(any(read_json(run_directory / "run.json")["errors"] for run_directory in arguments_by_run))


def _list_experiments(
    configs: list[str], baseline: str | None, grid: dict[str, Any], shared_arguments: list[str]
) -> dict[str, list[str]]:
    """Return the `fit` arguments of each experiment, without a seed, by its name. The baseline is the first."""
    require(configs, "configs must name at least one file")
    require(
        len({Path(name).stem for name in configs}) == len(configs),
        f"configs must have distinct file names, got {configs}",
    )
    experiments = {}
    if baseline is not None:
        experiments[Path(baseline).stem] = [f"--config={find_config(baseline)}", *shared_arguments]
    combinations = expand_grid(grid)
    for config in configs:
        for suffix, grid_arguments in combinations.items():
            name = Path(config).stem + suffix
            require(name not in experiments, f"baseline {baseline} has the same file name as {config} in configs")
            experiments[name] = [f"--config={find_config(config)}", *shared_arguments, *grid_arguments]
    return experiments


def _require_valid_options(experiments: dict[str, list[str]]) -> None:
    """Raise `InputError` for a wrong grid point now, and not after the hours that the points before it may take."""
    silence_lightning()
    for name, fit_arguments in experiments.items():
        try:
            with convert_to_input_errors(ArgumentError, ValueError, TypeError):
                ExperimentCLI("fit", fit_arguments)
        except InputError as error:
            raise InputError(f"cannot fit {name}: {error}") from error


def _require_same_inputs(arguments_by_run: dict[Path, list[str]]) -> None:
    """Raise `InputError` if a run that exists has other options or data than the study would give it."""
    data_infos = {}  # by the options that determine them, which most runs share
    for run_directory, fit_arguments in arguments_by_run.items():
        if not (run_directory / "config.yaml").exists():
            continue
        silence_lightning()
        cli = ExperimentCLI("fit", fit_arguments, instantiate=False)
        change = find_option_change(Run(run_directory), cli.parser, cli.config_text)
        require(
            change is None,
            f"{run_directory} holds a run whose {change}: repeat the study's options, or choose another --run_dir",
        )
        config = cli.resolved_config
        model_sources = list(filter(None, [config["model"]["init_args"].get("name"), config["ckpt_path"]]))
        key = repr((config["data"], model_sources))
        if key not in data_infos:
            data = TextDataModule(**config["data"])
            data.exclude_training_texts(model_sources)
            data.setup("fit")
            data_infos[key] = data.describe()
        require_same_data(run_directory, data_infos[key])


def _run_fit(arguments: list[str]) -> int:
    """Run `fit` in a new process, as DDP needs. Return its exit status, or 128 plus a signal that was passed on."""
    received_signals = []
    with subprocess.Popen([sys.executable, "-m", "advlens_cli", "fit", *arguments]) as process:

        def forward_signal(signal_number: int, _: FrameType | None) -> None:
            received_signals.append(signal_number)
            process.send_signal(signal_number)

        previous_handlers = {}
        for number in signal.Signals:
            if number.name in _FORWARDED_SIGNALS:
                previous_handlers[number] = signal.signal(number, forward_signal)
        try:
            return_code = process.wait()
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
    if received_signals:
        return 128 + received_signals[0]
    return return_code if return_code >= 0 else 128 - return_code


def _is_finished(run_directory: Path) -> bool:
    return read_json(run_directory / "run.json").get("state", "").startswith("finished")
