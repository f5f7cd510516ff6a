"""The backend for float32 on a CPU."""

import torch.nn.functional as F
from torch import Tensor

from advlens.backends.base import Affine, Backend
from advlens.backends.cpu_attention import BLOCK_ALIGNMENT, BlockAttention
from advlens.backends.cpu_kernels import apply_linear, sample_dropout_noise, should_use_onednn
from advlens.data.tokens import Packing


class CpuBackend(Backend):
    """Its rows are the real tokens, with no padding between the texts."""

    def arrange_rows(self, packed: Tensor, packing: Packing, hidden_size: int) -> Tensor:
        """For oneDNN, append zero rows, so that it meets few shapes and a text's block may extend past its end.

        oneDNN compiles and keeps a kernel for each shape, which costs as much as ten small products and a megabyte.
        """
        if not should_use_onednn(packed, len(packed) * hidden_size**2):
            return packed
        alignment = max(BLOCK_ALIGNMENT, 2 ** len(packed).bit_length() // 32)
        spare_row_count = -(len(packed) + BLOCK_ALIGNMENT) % alignment + BLOCK_ALIGNMENT
        return F.pad(packed, (0, 0, 0, spare_row_count))

    def extract_tokens(self, rows: Tensor, packing: Packing) -> Tensor:
        return rows[: packing.row_count]

    def pad_rows(self, rows: Tensor, packing: Packing) -> Tensor:
        return packing.pad(rows)

    def linear(self, inputs: Tensor, layer: Affine) -> Tensor:
        return apply_linear(inputs, layer.weight, layer.bias)

    def dropout(self, inputs: Tensor, probability: float) -> Tensor:
        return inputs * sample_dropout_noise(inputs, probability) if probability else inputs

    def attend(self, qkv: Tensor, packing: Packing, dropout: float, window: int | None) -> Tensor:
        return BlockAttention.apply(qkv, packing, dropout, window).flatten(1)
