"""Splitting a batch so that a model's own `forward` computes little padding."""

import torch
from torch import Tensor

from advlens.data.tokens import Packing, Tokens

# Rows times hidden_size², which is 57 rows at 768. On a CPU, another call of the model costs about as much.
_MAX_PADDING_COST = 2**25


def split_by_length(embeddings: Tensor, tokens: Tokens, hidden_size: int) -> list[tuple[Tensor, Tokens]]:
    """Split a batch into consecutive parts, each with less padding than another call of the model would cost.

    Args:
        embeddings: The batch's rows, shape (tokens, dim).
        tokens: The batch. It needs the fewest parts if it is sorted by length.
        hidden_size: The model's width, which determines the cost of a row.
    """
    text_counts = _count_part_texts(tokens.packing, max_padding_rows=_MAX_PADDING_COST // hidden_size**2)
    if len(text_counts) == 1:
        return [(embeddings, tokens)]
    parts = [tokens.select(indices) for indices in torch.arange(len(tokens)).split(text_counts)]
    return list(zip(embeddings.split([part.packing.row_count for part in parts]), parts, strict=True))


def _count_part_texts(packing: Packing, max_padding_rows: int) -> list[int]:
    text_counts = [0]
    row_count = 0
    max_length = 0
    for _, text_count, length in packing.equal_length_groups:
        row_count += text_count * length
        max_length = max(max_length, length)
        if (text_counts[-1] + text_count) * max_length - row_count > max_padding_rows:
            text_counts.append(0)
            row_count = text_count * length
            max_length = length
        text_counts[-1] += text_count
    return text_counts
