"""Logging probes' scalars beside those of a user's module, without replacing any of these."""

from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

_COMMON_NAMES = ("accuracy", "f1", "auc", "loss")


class ScalarLog:
    """A replaced metric could change which checkpoint is kept, when training stops, or the learning rate.

    Attributes:
        module_names: The metrics that the module has logged itself.
    """

    def __init__(self) -> None:
        self.module_names: set[str] = set()
        self._probe_names: set[str] = set()
        self._deferred_scalars: dict[str, float] | None = None

    def update_module_names(self, trainer: Trainer) -> None:
        self.module_names |= trainer.callback_metrics.keys() - self._probe_names

    def start_evaluation(self, trainer: Trainer, module: LightningModule) -> None:
        """Call this at the end of an evaluation's batches, before any probe logs."""
        self.update_module_names(trainer)
        # The module's hook runs after those of callbacks, and Lightning would average or refuse a repeated name.
        hook_name = "on_test_epoch_end" if trainer.testing else "on_validation_epoch_end"
        if getattr(type(module), hook_name) is not getattr(LightningModule, hook_name):
            self._deferred_scalars = {}

    def log_scalar(self, module: Any, name: str, value: float) -> None:
        """Log `value`, which is the same on every rank, unless the module logs `name` itself."""
        if name in self.module_names:
            return
        if self._deferred_scalars is not None and name.partition("/")[2] in _COMMON_NAMES:
            self._deferred_scalars[name] = value
            return
        self._probe_names.add(name)
        module.log(name, value, sync_dist=True)

    def finish_evaluation(self, trainer: Trainer) -> None:
        """Log the deferred scalars that the module's hook has not logged."""
        deferred_scalars, self._deferred_scalars = self._deferred_scalars, None
        if not deferred_scalars:
            return
        self.update_module_names(trainer)
        scalars = {name: value for name, value in deferred_scalars.items() if name not in self.module_names}
        self._probe_names.update(scalars)
        for name, value in scalars.items():
            trainer.callback_metrics[name] = torch.tensor(value)
        for logger in trainer.loggers if scalars else ():
            logger.log_metrics(scalars, trainer.global_step)
            logger.save()
