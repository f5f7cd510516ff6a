"""The `fit`, `validate`, `test`, `predict` and `attack` commands."""

__lazy_modules__ = ["advlens.predictions"]

import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from advlens.backends.precision import get_dtype_name
from advlens.data.description import describe_scoring
from advlens.distributed import ConnectionLost, StopRequested, configure_execution, get_stop_signal, track_progress
from advlens.errors import InputError, get_first_line, require
from advlens.io.atomic import write_atomically
from advlens.io.checkpoints import read_checkpoint
from advlens.io.serialization import compute_digest
from advlens.measurements.base import check_probes
from advlens.predictions import build_predictions_result
from advlens.runs.section import Section
from advlens_cli import recording
from advlens_cli.checkpoints import ResumeCheckpoint, can_continue_training, find_resume_checkpoint
from advlens_cli.options import convert_to_input_errors, create_output_directory, get_run_name
from advlens_cli.parser import ExperimentCLI
from advlens_cli.resuming import (
    format_resume_command,
    require_same_data,
    select_decisive_options,
    select_run_directory,
)
from advlens_cli.signals import SignalHandler
from advlens_cli.trainer import silence_lightning
from callbacks.evaluations import create_evaluation
from callbacks.recorder import Recorder
from lightning_modules.optimization import get_training_dtype
from lightning_modules.standard import DivergenceError

_SPLIT_BY_STAGE = {"fit": "val", "validate": "val", "test": "test", "predict": "predict"}
_SCORING_STAGES = ("validate", "test")


def run(command: str, arguments: list[str]) -> int:
    """Run one of the five commands and return its exit status."""
    silence_lightning()
    with convert_to_input_errors(ValueError, TypeError, MisconfigurationException):
        cli = ExperimentCLI(command, arguments)
    require(command != "attack" or cli.config.attack.recipe, "name a recipe, such as --config configs/attack/bae.yaml")
    return _Experiment(cli, arguments).run()


class _PrecisionRecorder(Callback):
    """Records the dtypes in `run.json`. They depend on the device, which the model reaches only inside the trainer."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        precision = trainer.precision
        if pl_module.trains_in_compute_dtype and get_training_dtype(pl_module.classifier) == torch.bfloat16:
            precision = "bf16-mixed"
        if self._recorder.writer is not None:
            self._recorder.writer.update(training_precision=precision)

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        dtype_name = get_dtype_name(pl_module.classifier.get_compute_dtype())
        writer = self._recorder.writer
        if writer is not None and writer.info.get("compute_dtype") != dtype_name:
            writer.update(compute_dtype=dtype_name)

    on_validation_start = on_predict_start = on_test_start


class _Experiment:
    """One process's part in a command: loading, running the stages, and closing the run however they end."""

    def __init__(self, cli: ExperimentCLI, arguments: list[str]) -> None:
        self.cli = cli
        self.arguments = arguments
        self.stage = "test" if cli.command == "attack" else cli.command
        self.trainer = cli.trainer
        self.module: Any = cli.model
        self.data: Any = cli.datamodule
        self.recorder = Recorder(upload_text=cli.config.wandb.upload_text)
        self.run_directory = select_run_directory(cli.config.run_dir, cli.command, cli.parser, cli.config_text)
        self.signal_handler = SignalHandler(self.trainer, self._get_resume_command)
        self.resume_path: Path | None = None

    def run(self) -> int:
        with self.signal_handler.handle_signals():
            exit_status = 1
            try:
                exit_status = self._run_and_handle_errors()
            finally:
                recording.finish_wandb_run(self.recorder, exit_status)
            return exit_status

    def _run_and_handle_errors(self) -> int:
        try:
            self._load_inputs()
            self._start_run()
            with convert_to_input_errors(MisconfigurationException):
                self._run_stages()
            return recording.finish_run(self.recorder)
        except (StopRequested, SIGTERMException):
            return self.signal_handler.report_stop()
        except DivergenceError as error:
            if not self.trainer.is_global_zero:
                return 0
            self._discard_results(error)
            raise
        except (ConnectionLost, RuntimeError) as error:
            if get_stop_signal() is not None:  # another rank has stopped first
                return self.signal_handler.report_stop()
            if isinstance(error, ConnectionLost):
                print(f"error: {error}", file=sys.stderr)
                return 1
            if str(error).startswith("Early stopping conditioned on metric"):
                raise InputError(str(error)) from error
            raise

    def _get_resume_command(self) -> str | None:
        if self.run_directory is None:
            return None
        return format_resume_command(self.cli.command, self.arguments, self.run_directory)

    def _load_inputs(self) -> None:
        """Load the data, then the model, so that a fault in either shows before anything is written."""
        checkpoint_path = self.cli.config.ckpt_path
        model_sources = [self.module.name, checkpoint_path] if checkpoint_path else [self.module.name]
        self.data.exclude_training_texts(model_sources, use_whole_file=self.stage in _SCORING_STAGES)
        if self.stage in _SCORING_STAGES:
            self.data.allow_unlabelled_data()
        self.data.setup(self.stage)
        self.data_info = self.data.describe()
        require_same_data(self.run_directory, self.data_info)
        self.training_id = self._compute_training_id()

        if self.stage == "fit":
            self.resume_path = find_resume_checkpoint(self.run_directory)
        checkpoint = None
        if self.resume_path or checkpoint_path:
            checkpoint = read_checkpoint(self.resume_path or checkpoint_path)
        self.module.load(self.data, trainable=self.stage == "fit", checkpoint=checkpoint)
        if checkpoint is not None and self.resume_path is None:
            self._load_weights(checkpoint, checkpoint_path)
            if self.stage == "fit" and can_continue_training(checkpoint, self.training_id):
                self.resume_path = Path(checkpoint_path).expanduser()
        self._tokenize_splits()
        check_probes(self.trainer.callbacks, create_evaluation(self.module, self.data, _SPLIT_BY_STAGE[self.stage]))
        if self.stage in _SCORING_STAGES:
            self._describe_scoring()

    def _describe_scoring(self) -> None:
        split = _SPLIT_BY_STAGE[self.stage]
        labels_are_predictions = self.data.examples(split).labels_are_predictions
        fit_data = None if self.cli.command == "attack" else self.data.get_fit_data(split)
        self.data_info |= describe_scoring(labels_are_predictions, fit_data)
        if labels_are_predictions:
            self.data_info["classes"] = self.module.classifier.label_names

    def _tokenize_splits(self) -> None:
        splits = [_SPLIT_BY_STAGE[self.stage]]
        if self.stage == "fit" and self.data.stored is None:
            splits.append("train")
        show_progress = self.trainer.is_global_zero and self.trainer.progress_bar_callback is not None
        with configure_execution(sharded=False, progress=show_progress), track_progress("Tokenising"):
            for split in splits:
                self.data.examples(split)

    def _compute_training_id(self) -> str:
        sections = {name: self.cli.resolved_config[name] for name in ("seed_everything", "trainer", "model", "data")}
        options = select_decisive_options(sections)
        del options["data.source"]
        return compute_digest((options, self.data_info["fingerprints"]))

    def _load_weights(self, checkpoint: dict[str, Any], path: str) -> None:
        try:
            self.module.load_state_dict(checkpoint["state_dict"])
        except RuntimeError as error:
            trained_name = checkpoint.get("hyper_parameters", {}).get("name")
            raise InputError(
                f"the weights in {path} do not fit model.name {self.module.name}: set that to {trained_name}"
            ) from error
        try:
            self.module.require_finite_weights()
        except DivergenceError as error:
            raise InputError(f"the weights in {path} are not finite") from error

    def _start_run(self) -> None:
        config = self.cli.config
        interval_seconds = 60 * config.checkpoint_minutes
        is_checkpointing = config.trainer.enable_checkpointing is not False and not config.trainer.fast_dev_run
        self.trainer.callbacks[:0] = [
            self.signal_handler,
            ResumeCheckpoint(interval_seconds, self.training_id, enabled=is_checkpointing),
            _PrecisionRecorder(self.recorder),
            self.recorder,
        ]
        if self.trainer.is_global_zero:
            self._open_run_directory()
        self.module.progress_store = recording.open_progress_store(self.recorder, interval_seconds)

    def _open_run_directory(self) -> None:
        cli = self.cli
        if self.run_directory is None:
            self.run_directory = create_output_directory(get_run_name(self.arguments, cli.command))
        is_resumed = (self.run_directory / "run.json").exists()
        self.recorder.loggers = self.trainer.loggers
        for logger in self.trainer.loggers:
            logger.log_hyperparams(cli.resolved_config)
        wandb = cli.config_init.wandb if cli.config.trainer.logger in (None, True) else None
        info = {"command": cli.command, "seed": cli.config.seed_everything, "data": self.data_info}
        info["label_names"] = self.module.classifier.label_names
        recording.start_run(self.recorder, self.run_directory, cli.config_text, wandb, self.data_info["source"], **info)
        self.trainer.loggers = list(self.recorder.loggers)
        self.trainer.run_directory = self.run_directory.resolve()
        for callback in self.trainer.checkpoint_callbacks:
            callback.dirpath = callback.dirpath or str(self.trainer.run_directory / "checkpoints")  # type: ignore[attr-defined]

        print(f"{'Resuming' if is_resumed else 'Writing to'} {self.run_directory}")
        if self.stage == "fit" and cli.config.ckpt_path and not is_resumed:
            action = "Continuing the training in" if self.resume_path else "Starting from the weights in"
            print(f"{action} {cli.config.ckpt_path}")
        for message in self.data.get_messages() + self.data_info.get("notes", []):
            print(message)
        sys.stdout.flush()

    def _run_stages(self) -> None:
        if self.stage == "fit":
            self.trainer.fit(self.module, self.data, ckpt_path=self.resume_path, weights_only=True)
            self._save_model()
            self.trainer.test(self.module, self.data, verbose=False)
        elif self.stage == "validate":
            self.trainer.validate(self.module, self.data, verbose=False)
        elif self.stage == "test":
            self.trainer.test(self.module, self.data, verbose=False)
        else:
            self.trainer.predict(self.module, self.data, return_predictions=False)
            texts = self.data.tables["predict"].text
            result = build_predictions_result(texts, self.module.logits, self.module.classifier.label_names)
            self.recorder.publish_result(Section("Predictions", id="predictions"), result)

    def _save_model(self) -> None:
        """Save the last weights, or the best ones if a checkpoint callback monitors a metric."""
        for callback in self.trainer.checkpoint_callbacks:
            if getattr(callback, "monitor", None) and (best_path := getattr(callback, "best_model_path", None)):
                self.trainer.strategy.barrier()
                self.module.load_state_dict(read_checkpoint(best_path)["state_dict"])
                break
        if self.recorder.writer is not None:
            with write_atomically(self.recorder.writer.path / "model") as temporary_path:
                self.module.classifier.save(temporary_path)
                self.data.save_training_hashes(temporary_path)

    def _discard_results(self, error: DivergenceError) -> None:
        """Mark the run as failed, and remove what could be taken for its result. The epochs' results stay."""
        writer = self.recorder.writer
        if writer is None:
            return
        (writer.path / "metrics.json").unlink(missing_ok=True)
        (writer.path / "subspace.safetensors").unlink(missing_ok=True)
        shutil.rmtree(writer.path / "model", ignore_errors=True)
        writer.update(state="failed", errors=[*writer.info["errors"], get_first_line(error)])
