"""Matrix products and dropout masks by the fastest route that torch offers on this processor."""

from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_MIN_ONEDNN_MULTIPLICATIONS = 2_000_000  # below this, oneDNN's call overhead outweighs its rate


@cache
def is_onednn_faster() -> bool:
    """Whether oneDNN beats MKL, torch's default for float32 products.

    MKL does not use AVX-512 on AMD processors, where oneDNN has twice its rate. With AVX2 only, oneDNN is slower.
    """
    capabilities = torch.cpu.get_capabilities()
    is_amd_with_avx512 = "AMD" in capabilities.get("cpu_name", "") and capabilities.get("avx512_f", False)
    return bool(is_amd_with_avx512) and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def should_use_onednn(operand: Tensor, multiplication_count: int) -> bool:
    """Whether a product of `multiplication_count` multiplications on `operand` should go to oneDNN."""
    return (
        multiplication_count >= _MIN_ONEDNN_MULTIPLICATIONS
        and operand.is_cpu
        and operand.dtype == torch.float32
        and is_onednn_faster()
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
    )


def multiply_matrices(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right + bias`, for tensors that need no gradient."""
    if left.ndim != 2 or not should_use_onednn(left, left.numel() * right.shape[1]):
        return left @ right if bias is None else torch.addmm(bias, left, right)
    if bias is None and left.mT.is_contiguous() and left.numel() > right.numel():
        # oneDNN copies a transposed left operand, so make that the smaller one.
        return multiply_matrices(right.mT, left.mT).mT
    return torch.ops.mkldnn._linear_pointwise(left, right.mT, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        return multiply_matrices(inputs, weight.mT, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        needs_inputs, needs_weight, needs_bias = ctx.needs_input_grad
        return (
            multiply_matrices(gradient, weight) if needs_inputs else None,
            multiply_matrices(gradient.mT, inputs) if needs_weight else None,
            gradient.sum(0) if needs_bias else None,
        )


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `F.linear` for `inputs` of shape (rows, input_size), on any device."""
    if should_use_onednn(inputs, inputs.numel() * len(weight)):
        return _OneDnnLinear.apply(inputs, weight, bias)
    return F.linear(inputs, weight, bias)


def sample_dropout_noise(template: Tensor, probability: float) -> Tensor:
    """Return zeros and 1 / (1 - probability) in the shape and dtype of `template`, seeded from torch's generator.

    Torch's CPU dropout draws one number at a time, and would take half of a small model's training step.
    """
    seed = int(torch.randint(2**62, ()))
    element_count = template.numel()
    draws = np.random.SFC64(seed).random_raw(element_count // 4 + 1).view(np.int16)[:element_count]
    noise = torch.from_numpy(draws).view(template.shape).float()
    return noise.ge_(round(probability * 2**16) - 2**15).div_(1 - probability).to(template.dtype)


def compute_softmax_gradient(output_gradient: Tensor, weights: Tensor) -> Tensor:
    """Return the gradient of the scores, given that of their softmax `weights` over the last dimension."""
    if hasattr(torch, "_softmax_backward_data"):
        return torch._softmax_backward_data(output_gradient, weights, -1, weights.dtype)
    return weights * (output_gradient - (output_gradient * weights).sum(-1, keepdim=True))
