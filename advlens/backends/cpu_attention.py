"""Self-attention over packed tokens on a CPU, in blocks that fit its cache."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from advlens.backends.base import create_window_mask
from advlens.backends.cpu_kernels import (
    compute_softmax_gradient,
    multiply_matrices,
    sample_dropout_noise,
    should_use_onednn,
)
from advlens.data.tokens import Packing

BLOCK_ALIGNMENT = 16  # rows
_MAX_GROUPED_SCORES = 2**15  # of one text, over all heads; a text with more gets a block of its own


def _iterate_blocks(packing: Packing, *tensors: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
    """Yield a text length and matching views of (head_count, rows, head_dim) tensors that attend within themselves.

    Short texts of equal length share a block. A long text gets its own, which keeps its scores in the cache. For
    oneDNN it gets one of rounded length for each head, and the next text overwrites what was written past the end.
    """
    head_count, row_count, head_dim = tensors[0].shape
    for first_row, example_count, length in packing.equal_length_groups:
        end_row = first_row + example_count * length
        rounded_length = length + -length % BLOCK_ALIGNMENT
        has_spare_rows = end_row - length + rounded_length <= row_count
        if has_spare_rows and should_use_onednn(tensors[0], length * length * head_dim):
            for start in range(first_row, end_row, length):
                for head in range(head_count):
                    yield length, [tensor[head, start : start + rounded_length] for tensor in tensors]
        elif length * length * head_count > _MAX_GROUPED_SCORES:
            for start in range(first_row, end_row, length):
                yield length, [tensor[:, start : start + length] for tensor in tensors]
        else:
            shape = (example_count, length)
            yield length, [tensor[:, first_row:end_row].unflatten(1, shape) for tensor in tensors]


class BlockAttention(torch.autograd.Function):
    """Keeps the attention weights for the backward pass, which on a CPU is faster than computing them again."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, packing: Packing, dropout: float, window: int | None) -> Tensor:
        ctx.scale = qkv.shape[-1] ** -0.5
        by_head = qkv.permute(1, 2, 0, 3).clone(memory_format=torch.contiguous_format)  # (3, heads, rows, head_dim)
        by_head[0] *= ctx.scale
        attended = torch.empty_like(by_head[0])
        saved: list[Tensor | None] = []
        for length, (query, key, value, output) in _iterate_blocks(packing, *by_head, attended):
            scores = multiply_matrices(query, key.mT)
            is_rounded = length < scores.shape[-1]
            if is_rounded:
                scores[:, length:] = -torch.inf
            if window is not None:
                scores.masked_fill_(~create_window_mask(scores.shape[-1], window, scores.device), -torch.inf)
            weights = torch.softmax(scores, -1, out=scores)
            if is_rounded:
                weights[length:] = 0
            noise = sample_dropout_noise(weights, dropout) if dropout else None
            output.copy_(multiply_matrices(weights if noise is None else weights * noise, value))
            if ctx.needs_input_grad[0]:
                saved += [weights, noise]
        attended[:, packing.row_count :] = 0
        ctx.packing = packing
        ctx.save_for_backward(by_head, *saved)
        return attended.transpose(0, 1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        by_head, *saved = ctx.saved_tensors
        qkv_gradient = by_head.new_empty(len(gradient), 3, *gradient.shape[1:])
        gradients = qkv_gradient.permute(1, 2, 0, 3)
        blocks = _iterate_blocks(ctx.packing, *by_head, gradient.transpose(0, 1).contiguous(), *gradients)
        for (_, views), weights, noise in zip(blocks, saved[::2], saved[1::2], strict=True):
            query, key, value, output_gradient, query_gradient, key_gradient, value_gradient = views
            dropped_weights = weights if noise is None else weights * noise
            value_gradient.copy_(multiply_matrices(dropped_weights.mT, output_gradient))
            weight_gradient = multiply_matrices(output_gradient, value.mT)
            if noise is not None:
                weight_gradient *= noise
            score_gradient = compute_softmax_gradient(weight_gradient, weights)
            torch.mul(multiply_matrices(score_gradient, key), ctx.scale, out=query_gradient)
            key_gradient.copy_(multiply_matrices(score_gradient.mT, query))
        qkv_gradient[ctx.packing.row_count :] = 0
        return qkv_gradient, None, None, None
