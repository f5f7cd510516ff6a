"""A run directory and its report for probes in a user's own trainer."""

__lazy_modules__ = ["advlens.reports.page"]

import os
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info

from advlens.data.description import compute_split_fingerprint, describe_scoring
from advlens.distributed import configure_execution, synchronize_errors
from advlens.errors import require
from advlens.io.atomic import write_json
from advlens.io.files import read_json
from advlens.measurements.options import describe_probes
from advlens.reports.page import write_report
from advlens.results.result import Result
from advlens.runs.reader import Run
from advlens.runs.section import Section
from advlens.runs.writer import RunWriter, check_unused
from callbacks.module_adapter import get_probed_data, get_probed_module
from callbacks.recorder import Recorder


class RunRecorder(Recorder):
    """Writes the probes' results to a run directory, and its `report.html` after each `fit`, `validate` and `test`.

    Args:
        run_dir: A new or empty directory, or that of the unfinished run whose checkpoint `fit` resumes.
        upload_text: Let tables with dataset text go to W&B.
        continue_on_error: Print and record a probe's failure and continue, instead of raising it.
    """

    def __init__(self, run_dir: str | Path, upload_text: bool = False, continue_on_error: bool = True) -> None:
        super().__init__(upload_text=upload_text, continue_on_error=continue_on_error)
        self.run_directory = Path(run_dir).expanduser()
        self._run_id = secrets.token_hex(5)  # identifies the directory as this callback's, in spawned processes too
        self._epoch_results: dict[str, tuple[Section, Result, str, int]] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        recorders = [callback for callback in trainer.callbacks if isinstance(callback, Recorder)]  # type: ignore[attr-defined]
        require(len(recorders) == 1, "the trainer already writes a run directory: remove the RunRecorder")
        self.writer = None
        self.loggers = trainer.loggers if trainer.is_global_zero else ()
        self._epoch_results.clear()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_usable_directory(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._require_usable_directory(trainer)

    on_test_start = on_validation_start

    def _require_usable_directory(self, trainer: Trainer) -> None:
        with configure_execution(sharded=True, progress=False), synchronize_errors():
            stored_id = read_json(self.run_directory / "run.json").get("id") if trainer.is_global_zero else self._run_id
            if stored_id == self._run_id:
                return
            check_unused(self.run_directory)
            require(
                stored_id is None or (trainer.state.fn == "fit" and trainer.ckpt_path),
                f"{self.run_directory} holds an unfinished run: resume it with ckpt_path, or choose another run_dir",
            )

    def prepare_writer(self, trainer: Trainer) -> None:
        """Open the directory only for the first result, so that a module that fails its checks leaves none behind."""
        if self.writer is not None or not trainer.is_global_zero:
            return
        stored_info = read_json(self.run_directory / "run.json")
        if stored_info.get("id") == self._run_id:
            write_json(self.run_directory / "run.json", stored_info | {"state": "running"})
            # If a probe fails in this stage, its earlier result must not pass for one on this stage's texts.
            (self.run_directory / "results" / "index.json").unlink(missing_ok=True)
        config = _describe_options(trainer)
        is_test_of_fit = trainer.state.fn == "test" and stored_info.get("command") == "fit"
        self.writer = RunWriter(
            self.run_directory,
            yaml.safe_dump(config),
            id=self._run_id,
            command="fit" if is_test_of_fit else str(trainer.state.fn and trainer.state.fn.value),
            seed=config["seed_everything"],
            model=config["model"]["init_args"]["name"],
            data=_describe_data(trainer),
        )

    def publish_result(
        self, heading: Section, result: Result, prefix: str = "", epoch: int | None = None, step: int | None = None
    ) -> None:
        super().publish_result(heading, result, prefix, epoch, step)
        if epoch is not None and self.writer is not None and any(vars(result).values()):
            self._epoch_results[heading.id] = (heading, result, prefix, epoch)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        writer, self.writer = self.writer, None
        if writer is None:
            return
        # A `fit` may have no `test` after it, so each probe's last result is the final one until a test replaces it.
        for heading, result, prefix, epoch in self._epoch_results.values():
            note = f"Measured after epoch {epoch}, with the validation texts as the held-out ones."
            writer.write_result(heading, replace(result, notes=[*result.notes, note]), prefix)
        self._epoch_results.clear()
        writer.update(data=_describe_data(trainer), scored_split="test" if stage == "test" else "val")
        writer.finish()
        report_path = write_report([Run(writer.path)], writer.path)
        rank_zero_info(f"Report: {report_path.resolve()}")


def _describe_options(trainer: Any) -> dict[str, Any]:
    """Return the options by which `compare` tells experiments apart, and recognises the seeds of one."""
    module = trainer.lightning_module
    arguments = {}
    for name, value in module.hparams.items():
        if isinstance(value, str | bool | int | float) and type(value).__module__ == "builtins" and name != "seed":
            arguments[name] = value
    arguments["name"] = get_probed_module(trainer).classifier.hf.name_or_path or type(module).__name__
    seed = os.environ.get("PL_GLOBAL_SEED")
    return {
        "seed_everything": None if seed is None else int(seed),
        "model": {"class_path": f"{type(module).__module__}.{type(module).__qualname__}", "init_args": arguments},
        "trainer": {"max_epochs": trainer.max_epochs, "max_steps": trainer.max_steps, "precision": trainer.precision},
        "probes": describe_probes(trainer.callbacks),
    }


def _describe_data(trainer: Any) -> dict[str, Any]:
    data = get_probed_data(trainer)
    sizes = {}
    fingerprints = {}
    labels_are_predictions = False
    for split in ("val", "test"):  # of the training texts, probes keep only a sample
        examples = data.examples(split)
        if examples is not None:
            sizes[split] = len(examples)
            fingerprints[split] = compute_split_fingerprint(examples.texts, examples.labels.tolist())
            labels_are_predictions = examples.labels_are_predictions
    return {
        "source": "data loaders" if trainer.datamodule is None else type(trainer.datamodule).__name__,
        "classes": get_probed_module(trainer).classifier.label_names,
        "sizes": sizes,
        "fingerprints": fingerprints,
        **describe_scoring(labels_are_predictions, "folds" if data.examples("train") is None else "train"),
    }
