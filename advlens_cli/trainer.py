"""Building the trainer, and refusing the trainer options that advlens cannot honour."""

import logging
import os
import signal
import warnings
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.environments import ClusterEnvironment, SLURMEnvironment
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from advlens.errors import require, require_choice
from advlens_cli.checkpoints import AtomicCheckpointIO
from callbacks import Probe
from callbacks.progress_bar import TrainingProgress
from lightning_modules.standard import PRECISIONS

_STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_false", "ddp_find_unused_parameters_true", "single_device")
_SAMPLE_OPTION_BY_BATCH_LIMIT = {
    "limit_val_batches": "data.max_val",
    "limit_test_batches": "data.max_test",
    "limit_predict_batches": "data.max_test",
}
# Batches are slices of tensors, results are joined by row, and a run resumes in its own directory.
_IRRELEVANT_WARNINGS = (
    "does not have many workers",
    "LightningCLI's args parameter",
    "is smaller than the logging interval",
    "exists and is not empty",
    "Using `DistributedSampler` with the dataloaders",
    "callbacks used to create the checkpoint need to be provided",
    r"isinstance\(treespec, LeafSpec\)",
)


class RunTrainer(Trainer):
    """A trainer whose root directory is the run directory.

    Under SLURM, Lightning loads any `hpc_ckpt_N.ckpt` in its root directory, in every stage. By default that is the
    working directory, which runs share.

    Attributes:
        run_directory: None until the run has one, and on ranks that write nothing.
        requeue_signal: The signal on which the SLURM job is to be requeued, if any.
    """

    callbacks: list[Callback]
    run_directory: Path | None = None
    requeue_signal: signal.Signals | None = None

    @property
    def default_root_dir(self) -> str:
        return str(self.run_directory or os.devnull)


def silence_lightning() -> None:
    """Switch off Lightning's informational messages, and its warnings that do not apply to advlens."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in _IRRELEVANT_WARNINGS:
        warnings.filterwarnings("ignore", f".*{message}")


def as_list(value: Any) -> list[Any]:
    """Return the value of an option that takes None, one object or a list, as a list."""
    if isinstance(value, list):
        return list(value)
    return [] if value is None else [value]


def check_trainer_options(command: str, options: dict[str, Any]) -> None:
    """Raise `InputError` for a trainer option under which `command` would fail or report a wrong result.

    Args:
        command: The command's name.
        options: The `trainer` section of the resolved config, before instantiation.
    """
    strategy = options["strategy"]
    if isinstance(strategy, str):
        require_choice("trainer.strategy", strategy, _STRATEGIES)
    else:
        start_method = strategy.get("init_args", {}).get("start_method", "popen")
        require(start_method == "popen", f"trainer.strategy.start_method must be 'popen', got {start_method!r}")
    for name, sample_option in _SAMPLE_OPTION_BY_BATCH_LIMIT.items():
        limit = options[name]
        is_whole_split = limit is None or (isinstance(limit, float) and limit == 1)
        disables_validation = name == "limit_val_batches" and limit == 0 and command != "validate"
        require(
            is_whole_split or disables_validation,
            f"trainer.{name} is {limit}, but batches are sorted by length, so a part of them is a biased sample: "
            f"set {sample_option} instead",
        )
    if command != "fit":
        return
    for name in ("max_epochs", "max_steps", "limit_train_batches"):
        require(options[name] != 0, f"trainer.{name} is 0, so `fit` would train nothing: raise it, or run `test`")
    require(
        options["max_epochs"] != -1 or options["max_steps"] > 0,
        "trainer.max_epochs is -1, but the learning rate schedule needs an end: set trainer.max_steps",
    )
    for callback in as_list(options["callbacks"]):
        _check_monitor(callback.get("init_args", {}), options)


def _check_monitor(arguments: dict[str, Any], options: dict[str, Any]) -> None:
    """Refuse a callback that would pair a validation metric with other weights than those it was measured on."""
    monitor = arguments.get("monitor") or ""
    require(not monitor.startswith("test/"), f"monitor is {monitor!r}, but the test split never selects weights")
    if not monitor.startswith("val/"):
        return
    for name in ("every_n_train_steps", "train_time_interval"):
        require(
            not arguments.get(name),
            f"{name} would pair {monitor} with later weights: remove it and set trainer.val_check_interval",
        )
    validates_at_epoch_end = options["check_val_every_n_epoch"] == 1 and options["val_check_interval"] in (None, 1)
    for name in ("save_on_train_epoch_end", "check_on_train_epoch_end"):
        require(
            validates_at_epoch_end or not arguments.get(name),
            f"{name} would pair {monitor} with later weights, as validation does not end every epoch: remove it",
        )


def create_trainer(options: dict[str, Any], built_in_probes: list[Probe]) -> RunTrainer:
    """Return the trainer. It writes nothing until it runs.

    Args:
        options: The instantiated `trainer` section of the config.
        built_in_probes: They run before the user's callbacks. One that the user lists again is replaced by that.
    """
    user_callbacks = as_list(options["callbacks"])
    user_probe_keys = {callback.key for callback in user_callbacks if isinstance(callback, Probe)}
    callbacks = [probe for probe in built_in_probes if probe.key not in user_probe_keys] + user_callbacks
    has_progress_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if options["enable_progress_bar"] is not False and not has_progress_bar:
        callbacks.append(TrainingProgress())
    plugins = as_list(options["plugins"])
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(AtomicCheckpointIO())

    overrides: dict[str, Any] = {"callbacks": callbacks, "plugins": plugins}
    if not any(isinstance(callback, Checkpoint) for callback in callbacks):
        overrides["enable_checkpointing"] = False  # `ResumeCheckpoint` replaces Lightning's default callback
    if options["logger"] in (None, True):
        overrides["logger"] = False  # W&B's logger is added once the run has a directory
    trainer = RunTrainer(**options | overrides)
    require_choice("trainer.precision", trainer.precision, PRECISIONS)
    strategy = trainer.strategy
    require(
        isinstance(strategy, SingleDeviceStrategy | DDPStrategy) and not isinstance(strategy, DeepSpeedStrategy),
        f"trainer.strategy is {type(strategy).__name__}, but probes need the whole model on every rank: use ddp",
    )
    trainer.requeue_signal = _get_requeue_signal(plugins)
    return trainer


def _get_requeue_signal(plugins: list[Any]) -> signal.Signals | None:
    environments = [plugin for plugin in plugins if isinstance(plugin, ClusterEnvironment)]
    if not environments and SLURMEnvironment.detect():
        environments.append(SLURMEnvironment())
    if environments and isinstance(environments[0], SLURMEnvironment) and environments[0].auto_requeue:
        return environments[0].requeue_signal
    return None
