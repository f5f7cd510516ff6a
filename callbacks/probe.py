"""The base class of probes."""

import math
from copy import copy
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from advlens.distributed import RankError, configure_execution, gather_objects, track_progress
from advlens.errors import NotApplicable
from advlens.io.serialization import compute_digest
from advlens.measurements.base import Measurement
from advlens.results.result import Result
from callbacks.evaluations import assert_weights_unchanged, discard_shared_evaluation, get_shared_evaluation
from callbacks.module_adapter import get_adapter, get_probed_data, get_probed_module, install_adapter
from callbacks.monitors import get_monitored_metrics
from callbacks.recorder import get_recorder


class Probe(Measurement, Callback):
    """Measures the model at an epoch's end, and in `validate` and `test`. Subclasses implement `measure`.

    Args:
        samples: The budget of examples. 0 switches the probe off, and null takes all.
        every_n_epochs: How often it runs during `fit`. With 0 it runs only in the final test.
        prefix: Prepended to the names of its results, to distinguish two probes of one class. A probe uses the
            subspace of the subspace probe with its prefix, if there is one.
    """

    _published_step: int | None = None  # the training step of the last result that a validation published

    @property
    def state_key(self) -> str:
        if self.prefix:
            return self.key
        return super().state_key

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "predict":
            install_adapter(trainer, pl_module)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "validate":
            self._log_scalars(trainer, self._run(trainer, "val"))
        elif not trainer.sanity_checking and self.every_n_epochs:
            self._supply_monitored_metrics(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_scheduled(trainer) and self._published_step != trainer.global_step:
            get_probed_module(trainer).require_finite_weights()
            self._log_scalars(trainer, self._run(trainer, "val", trainer.current_epoch + 1))

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_scalars(trainer, self._run(trainer, "test"))

    def _is_scheduled(self, trainer: Trainer) -> bool:
        if self.samples == 0 or self.every_n_epochs == 0:
            return False
        return (trainer.current_epoch + 1) % self.every_n_epochs == 0

    def _supply_monitored_metrics(self, trainer: Trainer) -> None:
        """Run in every validation whose scores a callback monitors, so that they belong to the current weights."""
        monitored_metrics = get_monitored_metrics(trainer)
        if not monitored_metrics.needs_probe(self.key):
            return
        is_epoch_result = trainer.is_last_batch and self._is_scheduled(trainer)
        if is_epoch_result:
            scalars = self._run(trainer, "val", trainer.current_epoch + 1)
            self._published_step = trainer.global_step
        else:
            # On a copy, because a probe's state links the results of consecutive epochs.
            scalars = copy(self)._run(trainer, "val", publish=False)
        supplied_names = monitored_metrics.register_probe(self.key, scalars)
        if is_epoch_result or supplied_names:
            self._log_scalars(trainer, scalars)
        for name in sorted(supplied_names):
            if not math.isfinite(scalars.get(name, math.nan)):
                _log_scalar(trainer, name, math.nan)  # replaces the score of earlier weights

    def _log_scalars(self, trainer: Trainer, scalars: dict[str, float]) -> None:
        module_scores = get_probed_module(trainer).SCORES
        for name, value in scalars.items():
            is_module_score = trainer.state.fn == "fit" and name.removeprefix("val/") in module_scores
            if math.isfinite(value) and not is_module_score:
                _log_scalar(trainer, name, value)

    def _run(self, trainer: Trainer, split: str, epoch: int | None = None, publish: bool = True) -> dict[str, float]:
        """Measure and publish, unless an interrupted run has done so. Return the scalars, the same on every rank."""
        if self.samples == 0:
            return {}
        module = get_probed_module(trainer)
        job_name = (self.key, split, epoch, publish)
        store = module.progress_store
        store_key = compute_digest((job_name, module.compute_weights_id()))
        record = store and store.get_record(store_key, "finished")
        if record:
            if record["state"]:
                self.load_state_dict(record["state"])
            return record["scalars"]

        recorder = get_recorder(trainer)
        scalars = None
        with recorder.capture_errors(self.key):
            result = self._measure_on_all_ranks(trainer, module, split, job_name)
            measured_scalars = {f"{split}/{name}": float(value) for name, value in result.scalars.items()}
            if publish:
                recorder.publish_result(self.create_heading(), result, f"{split}/", epoch, trainer.global_step)
            scalars = measured_scalars
        with configure_execution(sharded=True, progress=False):
            scalars = gather_objects(scalars, "the probe's scalars")[0]  # only the first rank can fail to publish
        if scalars is None:
            return {}
        if store is not None:
            store.set_record(store_key, "finished", {"scalars": scalars, "state": self.state_dict()})
            store.save()
        return scalars

    def _measure_on_all_ranks(self, trainer: Any, module: Any, split: str, job_name: object) -> Result:
        try:
            with module.run_job(job_name, resumable=self.resumable), track_progress(self.create_heading().title):
                shared = get_shared_evaluation(trainer, module, get_probed_data(trainer), split)
                with assert_weights_unchanged(module):
                    return self.compute_result(self.create_view(shared, trainer.callbacks))
        except NotApplicable as reason:
            return Result(notes=[f"Not measured: {reason}."])
        except RankError:
            discard_shared_evaluation(trainer)
            raise


def _log_scalar(trainer: Trainer, name: str, value: float) -> None:
    if adapter := get_adapter(trainer):
        adapter.scalar_log.log_scalar(trainer.lightning_module, name, value)
    else:
        trainer.lightning_module.log(name, value, sync_dist=True)
