"""The dtype in which a device runs a model's matrix products."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, cast, get_args

import torch
from torch import Tensor, nn

from advlens.errors import require_choice

ComputeDtype = Literal["auto", "float32", "bfloat16", "float16"]

MARGIN_TOLERANCES = {torch.bfloat16: 0.5, torch.float16: 0.06}
"""In logits: a margin below this may have the wrong sign, and is computed again in float32."""

FLOAT16_GRADIENT_SCALE = 256.0
_MIN_CPU_HIDDEN_SIZE = 256  # in a narrower model, a CPU spends more on conversions than bfloat16 saves


@cache
def has_native_bfloat16(device: torch.device) -> bool:
    """Whether `device` has instructions for bfloat16 matrix products."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return False


def resolve_compute_dtype(
    name: ComputeDtype, device: torch.device, hidden_size: int, fits_float16: bool
) -> torch.dtype:
    """Return the dtype that `name` selects for a model with float32 weights.

    Args:
        name: A dtype, or `auto` for reduced precision where that is faster.
        device: Where the model is.
        hidden_size: The model's width.
        fits_float16: The model's activations are known to stay within float16's range.
    """
    require_choice("compute_dtype", name, get_args(ComputeDtype))
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda" and fits_float16:
        return torch.float16  # as fast as bfloat16, with an eighth of its rounding error
    if device.type == "cpu" and hidden_size < _MIN_CPU_HIDDEN_SIZE:
        return torch.float32
    return torch.bfloat16 if has_native_bfloat16(device) else torch.float32


def get_dtype_name(dtype: torch.dtype) -> ComputeDtype:
    """Return the option value that selects `dtype`."""
    return cast(ComputeDtype, str(dtype).removeprefix("torch."))


class _ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, factor: float) -> Tensor:
        ctx.factor = factor
        return inputs.view_as(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.factor, None


def scale_gradient(inputs: Tensor, factor: float) -> Tensor:
    """Return `inputs` unchanged, and multiply the gradient that flows back into them by `factor`."""
    if factor == 1 or not inputs.requires_grad:
        return inputs
    return _ScaleGradient.apply(inputs, factor)


@contextmanager
def keep_in_float32(layer: nn.Linear) -> Iterator[None]:
    """Exempt `layer` from the enclosing autocast. Logits near 100 would otherwise be rounded to halves."""
    exemption = torch.autocast(layer.weight.device.type, enabled=False)

    def enter_layer(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        exemption.__enter__()
        return inputs[0].float()

    def leave_layer(*_: object) -> None:
        exemption.__exit__(None, None, None)

    with layer.register_forward_pre_hook(enter_layer), layer.register_forward_hook(leave_layer, always_call=True):
        yield
