"""Training progress, in the display that probes and attacks use."""

import sys
import time
from contextlib import ExitStack
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from torch import Tensor

from advlens.io.progress import Progress, display_progress

_LOSS_PERIOD_SECONDS = 2.0


class TrainingProgress(ProgressBar):
    """Displays each epoch's batches and loss. It never redraws in a log file, and never waits for the device."""

    def __init__(self) -> None:
        super().__init__()
        self._is_enabled = True
        self._display = ExitStack()
        self._progress: Progress | None = None
        self._loss: Tensor | None = None
        self._loss_time = 0.0

    def enable(self) -> None:
        self._is_enabled = True

    def disable(self) -> None:
        self._is_enabled = False

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        # Not in `on_train_epoch_start`, which a run that resumes within an epoch does not call.
        if self._is_enabled and self._progress is None:
            total = int(self.total_train_batches)
            progress = Progress(_describe_epoch(trainer), total, count=batch_idx, initial_count=batch_idx)
            self._progress = self._display.enter_context(display_progress(progress))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._progress is None:
            return
        self._progress.count = batch_idx + 1
        if outputs and time.monotonic() - self._loss_time >= _LOSS_PERIOD_SECONDS:
            # The copy is asynchronous, so it is read one period after it was started.
            if self._loss is not None:
                self._progress.detail = f"loss {float(self._loss) * trainer.accumulate_grad_batches:.3f}"
            self._loss = outputs["loss"].to("cpu", non_blocking=True)
            self._loss_time = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close_display()
        metrics = trainer.progress_bar_metrics  # on every rank, because reading them may be a collective operation
        if not self._is_enabled:
            return
        line = f"{_describe_epoch(trainer)} finished"
        if (trainer.current_epoch + 1) % (trainer.check_val_every_n_epoch or 1) == 0:
            for name, value in metrics.items():
                line += f", {name} {value:.3f}"
        print(line, file=sys.stderr, flush=True)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._close_display()

    def _close_display(self) -> None:
        self._display.close()
        self._progress = None


def _describe_epoch(trainer: Trainer) -> str:
    if trainer.max_epochs is None or trainer.max_epochs < 0:
        return f"Epoch {trainer.current_epoch + 1}"
    return f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
