"""Finding and writing the checkpoint from which a run resumes."""

import os
import shutil
import threading
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from advlens.distributed import StopRequested, configure_execution, gather_objects, get_stop_signal
from advlens.io.atomic import write_atomically
from advlens.io.checkpoints import read_checkpoint
from callbacks.monitors import get_monitored_metrics
from lightning_modules.training_state import repeat_epoch_end_on_resume, repeat_validation_on_resume

checkpoint_lock = threading.Lock()  # held during a save, which the timeout after a signal must not interrupt
_POLL_SECONDS = 1.0  # between two exchanges of the ranks' stop requests during training
_MAX_STEPS_BETWEEN_POLLS = 50


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's default writes to the system's temporary directory, and the copy from there can stop halfway."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            torch.save(checkpoint, file)
            file.flush()
            os.fsync(file.fileno())  # the previous checkpoint is replaced only once this one survives a power loss


def find_resume_checkpoint(run_directory: Path | None) -> Path | None:
    """Return the checkpoint from which the run in `run_directory` resumes, if it has one."""
    if run_directory is None:
        return None
    directory = run_directory / "checkpoints"
    if (directory / "resume.ckpt").exists():
        return directory / "resume.ckpt"
    # Besides last.ckpt, this finds the checkpoints of a user's callback in a run of format 1.
    for path in sorted(directory.glob("*.ckpt"), key=lambda path: path.stat().st_mtime, reverse=True):
        if "optimizer_states" in read_checkpoint(path):
            return path
    return None


def can_continue_training(checkpoint: dict[str, Any], training_id: str) -> bool:
    """Return whether `checkpoint` is from before the end of a training with the same `training_id`."""
    training = checkpoint.get("training", {})
    return training.get("id") == training_id and not training["is_finished"]


class ResumeCheckpoint(Callback):
    """Saves the training state periodically, before each evaluation, on a stop request and after training.

    It must be the first callback, so that a resumed run repeats no other callback's hook.

    Args:
        interval_seconds: Time between two periodic saves.
        training_id: A hash of the options and data that determine the training.
        enabled: False saves nothing, and only obeys stop requests.
    """

    def __init__(self, interval_seconds: float, training_id: str, enabled: bool) -> None:
        self.interval_seconds = interval_seconds
        self.training_id = training_id
        self.enabled = enabled
        self._saved_stage = "batch"  # the first batch needs no checkpoint
        self._saved_step = 0
        self._save_time = time.monotonic()
        self._is_saving = False
        self._is_save_requested = False
        self._next_batch_index = 0
        self._steps_until_poll = 0
        self._polled_step = 0
        self._poll_time = time.monotonic()

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        store = pl_module.progress_store
        store.jobs = trainer.strategy.broadcast(store.jobs)  # only the first rank has read them

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._save_time = self._poll_time = time.monotonic()
        self._polled_step = trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._next_batch_index = batch_idx + 1
        if batch_idx % trainer.accumulate_grad_batches:
            return  # a checkpoint holds no gradients
        is_due = False
        is_stopping = False
        self._steps_until_poll -= 1
        if self._steps_until_poll <= 0 or batch_idx == 0:
            is_due, is_stopping = self._poll_ranks(trainer)
        if is_due or is_stopping or self._is_save_requested or pl_module.starts_long_job(batch_idx):
            self._save(trainer, pl_module, "batch")
        if is_stopping:
            raise StopRequested

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking or not self._can_resume_evaluation(trainer):
            return
        if self._next_batch_index % trainer.accumulate_grad_batches and not trainer.is_last_batch:
            return
        if trainer.is_last_batch or get_monitored_metrics(trainer).names or any(self._poll_ranks(trainer)):
            self._save(trainer, pl_module, "validation")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._saved_step != trainer.global_step and self._can_resume_evaluation(trainer):
            self._save(trainer, pl_module, "epoch end")

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save(trainer, pl_module, "finished")

    def _can_resume_evaluation(self, trainer: Trainer) -> bool:
        """Lightning skips the whole training loop if a checkpoint has reached `max_steps` or an early stop."""
        return not trainer.should_stop and trainer.global_step != trainer.max_steps

    def _poll_ranks(self, trainer: Trainer) -> tuple[bool, bool]:
        """Return whether a save is due and whether a stop is requested, with the same values on every rank."""
        now = time.monotonic()
        step_seconds = (now - self._poll_time) / max(1, trainer.global_step - self._polled_step)
        step_count = int(min(_POLL_SECONDS, self.interval_seconds) / max(step_seconds, 1e-9))
        is_due = now - self._save_time >= self.interval_seconds
        with configure_execution(sharded=True, progress=False):
            polls = gather_objects((is_due, step_count, get_stop_signal() is not None), "stop requests")
        is_due, step_count, _ = polls[0]
        self._poll_time = now
        self._polled_step = trainer.global_step
        self._steps_until_poll = 0 if trainer.world_size == 1 else min(step_count, _MAX_STEPS_BETWEEN_POLLS)
        return is_due, any(is_stopping for _, _, is_stopping in polls)

    def _save(self, trainer: Trainer, module: Any, stage: str) -> None:
        self._is_save_requested = False
        if not self.enabled or (stage, trainer.global_step) == (self._saved_stage, self._saved_step):
            return
        self._saved_stage = stage
        self._saved_step = trainer.global_step
        # A `ModelCheckpoint` of the user's may write last.ckpt itself.
        file_name = "resume.ckpt" if trainer.checkpoint_callbacks else "last.ckpt"
        path = Path(trainer.default_root_dir, "checkpoints", file_name)
        self._is_saving = True
        try:
            with checkpoint_lock:
                trainer.save_checkpoint(path, weights_only=False)
        finally:
            self._is_saving = False
        if trainer.is_global_zero and file_name == "last.ckpt":
            path.with_name("resume.ckpt").unlink(missing_ok=True)  # from before the user removed that callback
        module.progress_store.clear()  # a resumed run starts after the jobs that it holds
        self._save_time = time.monotonic()

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        is_finished = trainer.should_stop or trainer.global_step >= pl_module.total_steps
        checkpoint["training"] = {"id": self.training_id, "is_finished": is_finished}
        if not self._is_saving:
            # The user's callback saves more often than this one, so the run keeps up with it.
            self._is_save_requested = self._saved_step != trainer.global_step
            return
        checkpoint["training"]["stage"] = self._saved_stage
        if self._saved_stage == "validation":
            repeat_validation_on_resume(checkpoint)
        elif self._saved_stage == "epoch end":
            repeat_epoch_end_on_resume(checkpoint)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._saved_stage = checkpoint.get("training", {}).get("stage", "")
        self._saved_step = checkpoint["global_step"]
        for callback in trainer.checkpoint_callbacks:
            state = checkpoint["callbacks"].get(callback.state_key)
            if isinstance(callback, ModelCheckpoint) and state:
                _relocate_checkpoints(state, Path(str(callback.dirpath)), copy_files=trainer.is_global_zero)


def _relocate_checkpoints(state: dict[str, Any], directory: Path, copy_files: bool) -> None:
    """Point the stored `state` of a `ModelCheckpoint` at `directory`. Lightning forgets the best scores otherwise."""
    old_directory = Path(state["dirpath"])

    def relocate(old_path: str) -> str:
        if not old_path:
            return old_path
        path = directory / Path(old_path).relative_to(old_directory)
        if copy_files and not path.exists() and Path(old_path).exists():
            with write_atomically(path) as temporary_path:
                shutil.copyfile(old_path, temporary_path)
        return str(path)

    if old_directory == directory:
        return
    for name in ("best_model_path", "kth_best_model_path", "last_model_path"):
        state[name] = relocate(state[name])
    state["best_k_models"] = {relocate(path): score for path, score in state["best_k_models"].items()}
    state["dirpath"] = str(directory)
