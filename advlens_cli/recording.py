"""A command's run directory and W&B run, from start to finish."""

__lazy_modules__ = ["advlens.reports.page", "advlens.reports.summary"]

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser

from advlens.distributed import configure_execution
from advlens.io.atomic import TEMPORARY_PREFIX
from advlens.io.files import read_json
from advlens.io.progress_store import DEFAULT_INTERVAL_SECONDS, ProgressStore, record_progress
from advlens.reports.page import write_report
from advlens.reports.summary import build_summary
from advlens.runs.reader import Run
from advlens.runs.writer import RunWriter
from advlens_cli.options import convert_to_input_errors, create_output_directory, get_run_name, resolve_config_paths
from advlens_cli.resuming import get_slurm_job_id, require_same_data, select_run_directory
from callbacks.recorder import Recorder
from callbacks.wandb_logger import RunLogger, WandbOptions


def start_run(
    recorder: Recorder, run_directory: Path, config: str, wandb: WandbOptions | None, group: str, **info: Any
) -> None:
    """Give `recorder` a writer for the new or unfinished run in `run_directory`, and a W&B logger.

    Args:
        recorder: Receives both.
        run_directory: As `select_run_directory` or `create_output_directory` returned it.
        config: The resolved options, as YAML.
        wandb: None starts no W&B run.
        group: The default W&B group.
        **info: Entries of `run.json`.
    """
    stored_info = read_json(run_directory / "run.json")
    run_id = stored_info.get("id") or os.environ.get("WANDB_RUN_ID") or secrets.token_hex(5)  # a sweep sets its own
    if job_id := get_slurm_job_id():
        info["slurm_job_id"] = job_id
    if stored_info.get("errors"):
        # A failure that persists is recorded again. One that does not must not fail the resumed run.
        info["errors_before_resuming"] = stored_info.get("errors_before_resuming", []) + stored_info["errors"]
        info["errors"] = []
    for temporary_directory in list(run_directory.rglob(f"{TEMPORARY_PREFIX}*")):
        shutil.rmtree(temporary_directory, ignore_errors=True)
    recorder.writer = RunWriter(run_directory, config, id=run_id, **info)
    if wandb is not None and wandb.resolve_mode() != "disabled":
        with recorder.capture_errors("W&B"):
            logger = RunLogger(wandb, run_directory, run_id, group, recorder.capture_errors)
            logger.log_hyperparams(yaml.safe_load(config))
            recorder.loggers = [logger]


def open_progress_store(recorder: Recorder, interval_seconds: float = DEFAULT_INTERVAL_SECONDS) -> ProgressStore:
    """Return the store in the run directory of `recorder`, or one in memory if it has no writer."""
    directory = None if recorder.writer is None else recorder.writer.scratch / "progress"
    return ProgressStore(directory, interval_seconds)


def finish_wandb_run(recorder: Recorder, exit_status: int) -> None:
    """Close the W&B run of `recorder`, if it has one. W&B marks it as failed unless `exit_status` is 0."""
    loggers = recorder.loggers
    recorder.loggers = []
    for logger in loggers:
        if isinstance(logger, RunLogger):
            with recorder.capture_errors("W&B"):
                logger.finish_run(exit_status)


def finish_run(recorder: Recorder) -> int:
    """Write the report, close the run and return the exit status: 1 if an error was recorded, else 0."""
    writer = recorder.writer
    if writer is None:
        return 0  # the first rank records every rank's errors, and its launcher kills it if another exits with one
    with recorder.capture_errors("The report"):
        run = Run(writer.path)
        run.info["state"] = "finished"  # run.json says so only once the report exists
        write_report([run], writer.path)
        print("", *build_summary([run]).lines(), sep="\n")
    finish_wandb_run(recorder, int(bool(writer.info["errors"])))
    writer.finish()
    print(f"Report: {(writer.path / 'report.html').resolve()}")
    return int(bool(writer.info["errors"]))


class CommandContext:
    """The options and the recording of a command that needs no trainer.

    Args:
        command: The command's name.
        parser: Its parser, to which the W&B options are added.
        arguments: The command line after the command's name.

    Attributes:
        options: The parsed and instantiated options.
        recorder: Publishes results, once `start` has been called.
    """

    def __init__(self, command: str, parser: ArgumentParser, arguments: list[str]) -> None:
        parser.add_class_arguments(WandbOptions, "wandb")
        config = parser.parse_args(resolve_config_paths(arguments))
        run_dir = config.run_dir
        config.run_dir = None
        self._command = command
        self._run_name = get_run_name(arguments, command)
        self._config_text = parser.dump(config, skip_unset=False)
        self._run_directory = select_run_directory(run_dir, command, parser, self._config_text)
        with convert_to_input_errors(ValueError):
            self.options = parser.instantiate(config)
        self.recorder = Recorder(upload_text=self.options.wandb.upload_text)

    def start(self, group: str, **info: Any) -> Path:
        """Open the run, once the input has been checked, and return its directory.

        Args:
            group: The default W&B group.
            **info: Entries of `run.json`.
        """
        require_same_data(self._run_directory, info.get("data"))
        run_directory = self._run_directory or create_output_directory(self._run_name)
        wandb = self.options.wandb
        start_run(self.recorder, run_directory, self._config_text, wandb, group, command=self._command, **info)
        self._progress_store = open_progress_store(self.recorder)
        return run_directory

    @contextmanager
    def run_job(self, name: object) -> Iterator[None]:
        """Display the block's progress, and save it so that a resumed command skips the finished items.

        Args:
            name: Plain values that identify the block's outputs, such as a model's name and fingerprint.
        """
        try:
            with configure_execution(sharded=False, progress=True), record_progress(self._progress_store, name):
                yield
        except BaseException:
            finish_wandb_run(self.recorder, 1)
            raise
        self._progress_store.save()
