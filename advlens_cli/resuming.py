"""Deciding whether a command continues an existing run."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from advlens.errors import InputError, require
from advlens.io.configs import flatten_config
from advlens.io.files import read_json
from advlens.runs.reader import Run
from advlens.runs.writer import check_unused
from advlens_cli.options import RUNS_DIRECTORY

# Hardware, memory, logging and checkpoint frequency. A name also covers the options nested under it.
_NEUTRAL_OPTIONS = (
    "checkpoint_minutes",
    "model.batch_tokens",
    "batch_tokens",
    "run_dir",
    "trainer.accelerator",
    "trainer.barebones",
    "trainer.default_root_dir",
    "trainer.detect_anomaly",
    "trainer.devices",
    "trainer.enable_autolog_hparams",
    "trainer.enable_checkpointing",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.inference_mode",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.num_nodes",
    "trainer.num_sanity_val_steps",
    "trainer.profiler",
    "trainer.reload_dataloaders_every_n_epochs",
    "trainer.strategy",
    "trainer.use_distributed_sampler",
    "wandb",
)
# Lightning's callbacks and plugins that only observe or store, by the end of their class name.
_NEUTRAL_CLASSES = (
    "CheckpointIO",
    "DeviceStatsMonitor",
    "Environment",
    "LearningRateMonitor",
    "ModelSummary",
    "ProgressBar",
)


def select_decisive_options(config: dict[str, Any]) -> dict[str, Any]:
    """Return the options of a resolved `config` that can change the run's results, by dotted name."""
    trainer = dict(config.get("trainer", {}))
    for name in trainer.keys() & {"callbacks", "plugins"}:
        trainer[name] = _select_decisive_components(trainer[name])
    options = {}
    for name, value in flatten_config({**config, "trainer": trainer}).items():
        if not any(name == neutral or name.startswith(f"{neutral}.") for neutral in _NEUTRAL_OPTIONS):
            options[name] = value
    return options


def _select_decisive_components(components: Any) -> list[Any]:
    decisive_components = []
    for component in components if isinstance(components, list) else [components]:
        if component is None:
            continue
        class_path = component["class_path"]
        if class_path.startswith("lightning.") and class_path.endswith(".ModelCheckpoint"):
            arguments = component["init_args"]
            if arguments["monitor"] is not None:  # it selects the final weights
                decisive_components.append({**component, "init_args": {**arguments, "dirpath": None, "verbose": None}})
        elif not (class_path.startswith("lightning.") and class_path.endswith(_NEUTRAL_CLASSES)):
            decisive_components.append(component)
    return decisive_components


def find_option_change(run: Run, parser: ArgumentParser, config: str, ignored: Sequence[str] = ()) -> str | None:
    """Describe the first option that can change results and differs between `run` and `config`, if there is one.

    Args:
        run: The stored run. Options that its version of advlens lacked take their defaults.
        parser: The command's parser.
        config: The command's resolved options, as YAML.
        ignored: Names of further options that may differ.
    """
    try:
        stored_config = parser.dump(parser.parse_object(run.config), skip_unset=False)
    except ArgumentError as error:
        raise InputError(f"cannot read the options in {run.path / 'config.yaml'}: {error}") from error
    stored_options = select_decisive_options(yaml.safe_load(stored_config))
    options = select_decisive_options(yaml.safe_load(config))
    for name in {**options, **stored_options}:
        if name not in ignored and stored_options.get(name) != options.get(name):
            return f"{name} is {stored_options.get(name)!r}, not {options.get(name)!r}"
    return None


def _find_run_change(run: Run, command: str, parser: ArgumentParser, config: str) -> str | None:
    if run.info["command"] != command:
        return f"command is {run.info['command']!r}, not {command!r}"
    # The data may have moved: `require_same_data` compares its content.
    return find_option_change(run, parser, config, ignored=["data.source"])


def select_run_directory(run_dir: str | None, command: str, parser: ArgumentParser, config: str) -> Path | None:
    """Return the directory to write to or resume, or None if a new one is to be created under runs/.

    Args:
        run_dir: The option's value. It must be unused, or hold an unfinished run of the same command and options.
            Without it, a SLURM job that was requeued finds the directory that it created.
        command: The command's name.
        parser: Its parser.
        config: Its resolved options, as YAML.
    """
    if run_dir is None:
        return _find_requeued_run(command, parser, config)
    run_directory = Path(run_dir).expanduser()
    check_unused(run_directory)
    if (run_directory / "config.yaml").exists():
        change = _find_run_change(Run(run_directory), command, parser, config)
        require(
            change is None,
            f"{run_directory} holds an unfinished run whose {change}: "
            "repeat its options to resume it, or choose another --run_dir",
        )
    return run_directory


def get_slurm_job_id() -> str | None:
    """Return the id by which `scontrol` knows the current SLURM job, or None outside one."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def _find_requeued_run(command: str, parser: ArgumentParser, config: str) -> Path | None:
    job_id = get_slurm_job_id()
    if job_id is None:
        return None
    for path in sorted(RUNS_DIRECTORY.glob("*/config.yaml")):
        info = read_json(path.with_name("run.json"))
        if info.get("slurm_job_id") != job_id or info["state"] != "running":
            continue
        run = Run(path.parent)
        if run.info["command"] == command and find_option_change(run, parser, config) is None:
            return path.parent
    return None


def require_same_data(run_directory: Path | None, data_info: dict[str, Any] | None) -> None:
    """Raise `InputError` if `run_directory` holds a run on other texts, labels or groups than those of `data_info`."""
    if run_directory is None or data_info is None:
        return
    stored_info = read_json(run_directory / "run.json").get("data", data_info)
    require(
        all(stored_info.get(key) == data_info.get(key) for key in ("fingerprints", "group_fingerprint")),
        f"the data has changed since the run in {run_directory} began: "
        "restore data.source, or choose another --run_dir",
    )


def format_resume_command(command: str, arguments: Sequence[str], run_directory: Path) -> str:
    """Return the shell command that resumes the run of `command` with `arguments`."""
    program = ["advlens"]
    if sys.argv[1:2] == [command]:
        program = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    if not any(argument.startswith("--run_dir") for argument in arguments):
        arguments = [*arguments, "--run_dir", str(run_directory)]
    return shlex.join([*program, command, *arguments])
