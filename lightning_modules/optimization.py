"""The optimiser, its schedule, gradient clipping and the training precision."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.pytorch import LightningModule

from advlens.backends.precision import get_dtype_name, has_native_bfloat16
from advlens.errors import require
from advlens.models.base import TextModel


def configure_adamw(module: LightningModule, learning_rate: float, weight_decay: float, warmup: float) -> Any:
    """Return AdamW with a linear warm-up and decay, in the form that `configure_optimizers` returns.

    Args:
        module: Supplies the trainable weights and the trainer.
        learning_rate: The peak rate.
        weight_decay: Applied to matrices, not to biases and norms.
        warmup: Fraction of the steps over which the rate rises.
    """
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=learning_rate, fused=module.device.type in {"cpu", "cuda"})
    step_count = module.trainer.estimated_stepping_batches
    require(0 < step_count < math.inf, "the learning rate needs an end: set trainer.max_epochs or trainer.max_steps")
    warmup_step_count = int(warmup * step_count)

    def compute_rate_factor(step: int) -> float:
        if step < warmup_step_count:
            return (step + 1) / (warmup_step_count + 1)
        return max(0, step_count - step) / (step_count - warmup_step_count)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_rate_factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def get_loss_scale(module: LightningModule) -> float:
    """Return the factor by which float16 training multiplies the loss, and 1 in any other precision."""
    scaler = getattr(module.trainer.precision_plugin, "scaler", None)
    return 1.0 if scaler is None else scaler.get_scale()


def clip_gradients(module: LightningModule, limit: float | None, algorithm: str | None) -> None:
    """Clip the gradients' `norm` or each `value` to `limit`.

    Lightning refuses to clip for a fused optimiser under mixed precision, because such an optimiser removes the loss
    scale itself. Its gradients still carry that scale here, so the limit is scaled to match.
    """
    if not limit:
        return
    is_fused = module.trainer.optimizers[0].defaults.get("fused")
    scaled_limit = limit * get_loss_scale(module) if is_fused else limit
    if algorithm == "value":
        torch.nn.utils.clip_grad_value_(module.parameters(), scaled_limit)
    else:
        torch.nn.utils.clip_grad_norm_(module.parameters(), scaled_limit)


def get_training_dtype(model: TextModel) -> torch.dtype:
    """Return the dtype of training when `trainer.precision` is not set.

    It is bfloat16 where attacks use reduced precision, because float16 training needs Lightning's loss scaler.
    """
    is_reduced = model.get_compute_dtype() != torch.float32
    if is_reduced and (model.compute_dtype == "bfloat16" or has_native_bfloat16(model.device)):
        return torch.bfloat16
    return torch.float32


@contextmanager
def select_training_precision(model: TextModel, use_compute_dtype: bool) -> Iterator[None]:
    """Run a training step in `get_training_dtype` if `use_compute_dtype`, and else in the trainer's precision.

    With `compute_dtype: auto`, the step's attack runs in the same precision as the step.
    """
    device_type = model.device.type
    with ExitStack() as stack:
        if use_compute_dtype and get_training_dtype(model) == torch.bfloat16:
            stack.enter_context(torch.autocast(device_type, torch.bfloat16))
        if model.compute_dtype == "auto":
            dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else torch.float32
            stack.enter_context(model.use_compute_dtype(get_dtype_name(dtype)))
        yield
