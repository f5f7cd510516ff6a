"""The single path from a result to the run directory and the loggers."""

import errno
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger, WandbLogger

from advlens.distributed import RankError
from advlens.errors import InputError, get_first_line
from advlens.results.result import Result
from advlens.runs.section import Section
from advlens.runs.writer import RunWriter
from callbacks.module_adapter import get_adapter, get_probed_data
from callbacks.wandb_results import log_result

_FULL_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT)


class Recorder(Callback):
    """Publishes results and records errors. Only the first rank's recorder has a writer and loggers.

    Args:
        writer: Writes the run directory.
        loggers: The W&B loggers among them receive tables, figures and the subspace.
        upload_text: Let tables with dataset text go to W&B.
        continue_on_error: Record a probe's or a logger's failure and continue, instead of raising it.
    """

    def __init__(
        self,
        writer: RunWriter | None = None,
        loggers: Sequence[Logger] = (),
        upload_text: bool = False,
        continue_on_error: bool = True,
    ) -> None:
        self.writer = writer
        self.loggers = loggers
        self.upload_text = upload_text
        self.continue_on_error = continue_on_error
        self.dataset_texts: set[str] = set()  # a table that holds one of these is private, declared or not

    def prepare_writer(self, trainer: Trainer) -> None:
        """Called before each probe runs. A subclass may open its run directory here."""

    @contextmanager
    def capture_errors(self, component_name: str) -> Iterator[None]:
        """Print and record an error in the block as a failure of `component_name`, and continue after the block.

        A full disk is not captured: the run then stays unfinished, and can resume once there is space.
        """
        try:
            yield
        except Exception as error:
            if not self.continue_on_error or (isinstance(error, OSError) and error.errno in _FULL_DISK_ERRORS):
                raise
            cause = error.__cause__ if isinstance(error, RankError) else error
            if cause is not None and not isinstance(cause, InputError):
                traceback.print_exception(cause)
            message = f"{component_name} failed: {get_first_line(error)}"
            print(f"\nerror: {message}", file=sys.stderr)
            if self.writer is not None:
                self.writer.record_error(message)

    def publish_result(
        self, heading: Section, result: Result, prefix: str = "", epoch: int | None = None, step: int | None = None
    ) -> None:
        """Write `result` to the run directory and send it to W&B.

        Args:
            heading: The title, description and id of its report section.
            result: The measurements.
            prefix: Prepended to the names of its scalars in `metrics.json` and W&B, such as `val/`.
            epoch: The number of finished epochs, for a result during training. None marks a final result.
            step: The training step, for a probe's result. Its scalars then reach the loggers through Lightning.
        """
        if self.writer is not None:
            self.writer.write_result(heading, result, prefix, epoch)
        for logger in self.loggers:
            if not isinstance(logger, WandbLogger):
                continue
            with self.capture_errors("W&B"):
                if step is None:
                    logger.log_metrics({prefix + name: float(value) for name, value in result.scalars.items()}, 0)
                public_result = result if self.upload_text else result.remove_dataset_text(self.dataset_texts)
                log_result(logger, public_result, prefix, step or 0)


def get_recorder(trainer: Any) -> Recorder:
    """Return the recorder among the trainer's callbacks, or else one that serves its loggers and raises errors."""
    recorders = [callback for callback in trainer.callbacks if isinstance(callback, Recorder)]
    if recorders:
        recorder = recorders[0]
    else:
        recorder = Recorder(loggers=trainer.loggers if trainer.is_global_zero else (), continue_on_error=False)
    recorder.prepare_writer(trainer)
    # An adapter sees further texts in every stage.
    has_wandb_logger = any(isinstance(logger, WandbLogger) for logger in recorder.loggers)
    if has_wandb_logger and (get_adapter(trainer) or not recorder.dataset_texts):
        recorder.dataset_texts = get_probed_data(trainer).get_all_texts()
    return recorder
