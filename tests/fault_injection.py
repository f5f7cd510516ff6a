"""Callbacks and probes that fail on request. Environment variables control them, so that a run's options stay equal."""

import os
import resource
import signal
import time
from pathlib import Path

import pandas as pd
import torch.distributed as dist
import wandb
from lightning.pytorch import Callback

import advlens.io.progress
import advlens_cli.signals
from advlens import Result
from advlens.distributed import advance_progress, map_all_shards
from callbacks import Probe


def get_rank():
    return dist.get_rank() if dist.is_initialized() else 0


def reach(event):
    """Append `event` to events-RANK.log, and send this process $FAULT_SIGNAL if it is $FAULT_EVENT."""
    with Path(f"events-{get_rank()}.log").open("a") as log:
        print(event, file=log)
    if os.environ.get("FAULT_EVENT") == event and int(os.environ.get("FAULT_RANK", 0)) == get_rank():
        os.kill(os.getpid(), signal.Signals[os.environ.get("FAULT_SIGNAL", "SIGKILL")])


class Events(Callback):
    """Reaches an event in each hook of the training loop."""

    def on_train_batch_start(self, trainer, module, batch, batch_index):
        reach(f"batch {trainer.current_epoch} {batch_index}")

    def on_validation_epoch_end(self, trainer, module):
        reach(f"validation {trainer.global_step}")

    def on_train_epoch_end(self, trainer, module):
        reach(f"epoch end {trainer.current_epoch}")

    def on_test_start(self, trainer, module):
        reach("test")


class ItemProbe(Probe):
    """Reaches an event for each of six items, and one in the middle of writing its table."""

    resumable = True

    def measure(self, evaluation):
        def process_item(index):
            reach(f"{self.prefix}item {evaluation.split} {index}")
            return index * float(evaluation.model.table.sum())

        class Table(pd.DataFrame):
            @property
            def _constructor(self):
                return Table

            def to_csv(self, path, **options):
                Path(path).write_text("half")
                reach(f"write {evaluation.split}")
                super().to_csv(path, **options)

        reach(f"{self.prefix}measure {evaluation.split}")
        values = map_all_shards(process_item, range(6), "Items")
        return Result(scalars={"item_sum": sum(values)}, tables={"items": Table({"value": values})})


class WeightSumProbe(Probe):
    """Returns a scalar from which a test can tell the weights that were measured."""

    def measure(self, evaluation):
        return Result(scalars={"weight_sum": float(evaluation.model.hf.classifier.weight.abs().sum())})


class FailingProbe(Probe):
    """Fails on rank $FAULT_RANK, at the point $FAILURE: `before`, `inside` or `after` a shared job, or `blocked`."""

    def measure(self, evaluation):
        def fail_at(point):
            if os.environ.get("FAILURE") == point and get_rank() == int(os.environ.get("FAULT_RANK", 0)):
                raise ValueError(f"failure {point}")

        if os.environ.get("FAILURE") == "blocked":
            advlens_cli.signals.STOP_TIMEOUT_SECONDS = 0.5
            reach("blocked")
            if get_rank() == 0:
                dist.barrier()
            time.sleep(600)
        fail_at("before")
        map_all_shards(lambda _: fail_at("inside"), range(4), "Items")
        fail_at("after")
        return Result(scalars={"survived": 1})


class SlowProbe(Probe):
    """Takes 0.6 s for its twelve texts, and displays its progress every 0.1 s."""

    def check(self, evaluation):
        advlens.io.progress.LOG_PERIOD_SECONDS = 0.1

    def measure(self, evaluation):
        def process_item(_):
            for _ in range(6):
                time.sleep(0.05)
                advance_progress()

        map_all_shards(process_item, range(2), "Waiting", unit="text", item_sizes=[6, 6])
        return Result()


class FileSizeLimit(Callback):
    """Makes every write beyond 4 kB fail from the hook $LIMIT_HOOK on, as a full disk does."""

    def on_train_start(self, trainer, module):
        self._apply_limit("on_train_start")

    def on_fit_end(self, trainer, module):
        self._apply_limit("on_fit_end")

    def _apply_limit(self, hook):
        if os.environ.get("LIMIT_HOOK") == hook:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


class WandbCloser(Callback):
    def on_train_start(self, trainer, module):
        wandb.run.finish()
