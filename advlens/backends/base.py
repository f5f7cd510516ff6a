"""The operations of an encoder layer, in device-independent PyTorch on a batch that is padded once."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advlens.data.tokens import Packing


class Affine(NamedTuple):
    """A linear layer's tensors in the compute dtype."""

    weight: Tensor  # (output_size, input_size)
    bias: Tensor | None


class Backend:
    """The backend of GPUs, and of any other device. Hidden states are (rows, dim), in the layout of `arrange_rows`."""

    def arrange_rows(self, packed: Tensor, packing: Packing, hidden_size: int) -> Tensor:
        """Convert (tokens, width) to this backend's layout for a model of `hidden_size`."""
        return packing.pad(packed).flatten(0, 1)

    def extract_tokens(self, rows: Tensor, packing: Packing) -> Tensor:
        """Convert this backend's layout to (tokens, ...)."""
        return packing.unpad(self.pad_rows(rows, packing))

    def pad_rows(self, rows: Tensor, packing: Packing) -> Tensor:
        """Convert this backend's layout to (examples, max_length, ...)."""
        return rows.unflatten(0, (len(packing), packing.max_length))

    def linear(self, inputs: Tensor, layer: Affine) -> Tensor:
        return F.linear(inputs, layer.weight, layer.bias)

    def dropout(self, inputs: Tensor, probability: float) -> Tensor:
        return F.dropout(inputs, probability) if probability else inputs

    def attend(self, qkv: Tensor, packing: Packing, dropout: float, window: int | None) -> Tensor:
        """Apply self-attention within each example.

        Args:
            qkv: Queries, keys and values, shape (rows, 3, head_count, head_dim).
            packing: The examples.
            dropout: Probability of dropping an attention weight.
            window: The largest distance between a query and a key, or None for no limit.

        Returns:
            Shape (rows, head_count * head_dim).
        """
        query, key, value = self.pad_rows(qkv, packing).unbind(2)  # each (examples, max_length, head_count, head_dim)
        mask = packing.mask[:, None, None] if packing.needs_padding else None
        if window is not None:
            mask = create_window_mask(packing.max_length, window, qkv.device)
            # A padding row attends to its whole window, because a row without any key would be NaN.
            mask = mask & (packing.mask[:, None, None] | ~packing.mask[:, None, :, None])
        attended = F.scaled_dot_product_attention(
            query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), attn_mask=mask, dropout_p=dropout
        )
        return attended.transpose(1, 2).flatten(2).flatten(0, 1)

    def normalize(self, inputs: Tensor, norm: nn.LayerNorm) -> Tensor:
        """Apply `norm`, whose weights may be wider than `inputs`, and keep the dtype of `inputs`."""
        if inputs.is_cpu:  # only there does LayerNorm take float32 weights beside 16-bit inputs
            return norm(inputs)
        weight = None if norm.weight is None else norm.weight.to(inputs.dtype)
        bias = None if norm.bias is None else norm.bias.to(inputs.dtype)
        return F.layer_norm(inputs, norm.normalized_shape, weight, bias, norm.eps)


def create_window_mask(length: int, window: int, device: torch.device) -> Tensor:
    """Return a (length, length) mask that is true where two positions are at most `window` apart."""
    positions = torch.arange(length, device=device)
    return (positions[:, None] - positions).abs() <= window
