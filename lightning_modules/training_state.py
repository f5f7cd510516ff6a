"""What a checkpoint needs beyond Lightning's state, so that training continues from it as if uninterrupted."""

import random
import warnings
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer

from advlens.distributed import configure_execution, gather_objects

_CHECKPOINT_KEY = "training_state"


class TrainingState(Callback):
    """Saves and restores the position in the epoch, every rank's random generators and a pending early stop."""

    def __init__(self) -> None:
        self._restored_state: dict[str, Any] | None = None

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        with configure_execution(sharded=True, progress=False):
            generators = gather_objects(_get_generator_states(pl_module.device), "generator states")
        checkpoint[_CHECKPOINT_KEY] = {"generators": generators, "should_stop": trainer.should_stop}
        _repair_batch_progress(checkpoint["loops"]["fit_loop"])

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        state = checkpoint.get(_CHECKPOINT_KEY, {"generators": [], "should_stop": False})  # absent in format 1
        trainer.should_stop = state["should_stop"]
        fit_loop = checkpoint["loops"]["fit_loop"]
        epochs = fit_loop["epoch_progress"]["current"]
        if epochs["processed"] < epochs["started"]:
            batch_count = fit_loop["epoch_loop.batch_progress"]["current"]["processed"]
            self._restored_state = {**state, "epoch": epochs["processed"], "batch_count": batch_count}

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        state = self._restored_state
        self._restored_state = None
        if state is None:
            return
        sampler = trainer.train_dataloader.sampler
        batch_count = state["batch_count"]
        if batch_count == trainer.num_training_batches:
            batch_count = len(sampler)  # which `limit_train_batches` may exceed
        sampler.skip_batches(state["epoch"], batch_count)
        warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch ended")
        if len(state["generators"]) == trainer.world_size:
            _set_generator_states(state["generators"][trainer.global_rank], pl_module.device)
        else:
            torch.manual_seed(hash((pl_module.seed, state["epoch"], trainer.global_rank, batch_count)))


def _get_generator_states(device: torch.device) -> dict[str, Any]:
    algorithm, keys, *numpy_counters = np.random.get_state()
    states = {
        "python": random.getstate(),
        "numpy": (algorithm, np.asarray(keys).tolist(), *numpy_counters),
        "cpu": torch.get_rng_state(),
    }
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def _set_generator_states(states: dict[str, Any], device: torch.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


# The functions below edit `checkpoint["loops"]["fit_loop"]`. From its counters (ready >= started >= processed >=
# completed), Lightning infers which hooks an interrupted run had called.


def _repair_batch_progress(fit_loop: dict[str, Any]) -> None:
    """Make a checkpoint from `on_train_batch_start` or `on_train_batch_end` resume at that very point."""
    batches = fit_loop["epoch_loop.batch_progress"]
    trackers = (batches["total"], batches["current"])
    if batches["current"]["ready"] > batches["current"]["processed"]:
        # Lightning has no such stage. The closest is the end of the previous batch, whose validation it then skips.
        for tracker in trackers:
            count = tracker["processed"]
            tracker.update(ready=count, started=count, completed=count - 1)
        batches["is_last_batch"] = False
        fit_loop["epoch_loop.state_dict"]["_batches_that_stepped"] -= 1
        _set_validation_pending(fit_loop, False)
    elif batches["current"]["completed"] < batches["current"]["processed"]:
        _set_validation_pending(fit_loop, True)
        if batches["is_last_batch"]:  # or else Lightning would skip the hooks at the epoch's end
            for tracker in trackers:
                tracker["completed"] += 1


def _set_validation_pending(fit_loop: dict[str, Any], is_pending: bool) -> None:
    batches = fit_loop["epoch_loop.val_loop.batch_progress"]
    batches["current"].update(ready=0, started=0, processed=0, completed=0)
    batches["total"].update(ready=int(is_pending), started=int(is_pending), processed=0, completed=0)
    batches["is_last_batch"] = False


def repeat_validation_on_resume(checkpoint: dict[str, Any]) -> None:
    """Edit a checkpoint from `on_validation_start`, so that a resumed run begins with that validation."""
    _set_validation_pending(checkpoint["loops"]["fit_loop"], True)


def repeat_epoch_end_on_resume(checkpoint: dict[str, Any]) -> None:
    """Edit a checkpoint from `on_train_epoch_end`, so that a resumed run begins with that hook."""
    fit_loop = checkpoint["loops"]["fit_loop"]
    fit_loop["epoch_progress"]["total"]["processed"] -= 1
    fit_loop["epoch_progress"]["current"]["processed"] -= 1
    _set_validation_pending(fit_loop, False)
