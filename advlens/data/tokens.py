"""Tokenised texts as one flat sequence, with no padding.

Every size is read from a CPU copy of the lengths, so no operation here makes the host wait for a GPU.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor


def move_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return `tensor` on `device`. A copy from the CPU to a GPU does not wait for the work queued there."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class LengthGroup(NamedTuple):
    """Consecutive examples of equal length."""

    first_row: int
    example_count: int
    length: int


class Packing:
    """The rows that each example occupies in a flat tensor.

    Args:
        lengths: Rows in each example, shape (examples,), on the device of the rows.
        host_lengths: The same values on the CPU, if the caller has them.
    """

    def __init__(self, lengths: Tensor, host_lengths: Tensor | None = None) -> None:
        self.lengths = lengths
        self.host_lengths = lengths.cpu() if host_lengths is None else host_lengths

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def row_count(self) -> int:
        return int(self.host_lengths.sum())

    @cached_property
    def max_length(self) -> int:
        return int(self.host_lengths.max())

    @property
    def needs_padding(self) -> bool:
        return self.row_count < len(self) * self.max_length

    @cached_property
    def starts(self) -> Tensor:
        """The first row of each example, shape (examples,)."""
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def example_indices(self) -> Tensor:
        """The example of each row, shape (rows,)."""
        return torch.repeat_interleave(self.lengths, output_size=self.row_count)

    @cached_property
    def positions(self) -> Tensor:
        """The index of each row within its example, shape (rows,)."""
        return torch.arange(self.row_count, device=self.lengths.device) - self.starts[self.example_indices]

    @cached_property
    def mask(self) -> Tensor:
        """True at the real rows of the padded layout, shape (examples, max_length)."""
        return torch.arange(self.max_length, device=self.lengths.device) < self.lengths[:, None]

    @cached_property
    def equal_length_groups(self) -> list[LengthGroup]:
        lengths, counts = self.host_lengths.unique_consecutive(return_counts=True)
        groups = []
        first_row = 0
        for length, count in zip(lengths.tolist(), counts.tolist(), strict=True):
            groups.append(LengthGroup(first_row, count, length))
            first_row += count * length
        return groups

    @cached_property
    def _padded_row_indices(self) -> Tensor:
        return (self.starts[:, None] + (self.mask.cumsum(1) - 1)).flatten()

    def pad(self, rows: Tensor) -> Tensor:
        """Convert (rows, ...) to (examples, max_length, ...). Padding repeats an example's last row, so mask it."""
        if self.needs_padding:
            rows = rows.index_select(0, self._padded_row_indices)
        return rows[: len(self) * self.max_length].unflatten(0, (len(self), self.max_length))

    def unpad(self, padded: Tensor) -> Tensor:
        """Convert (examples, max_length or more, ...) to (rows, ...)."""
        return padded.flatten(0, 1).index_select(0, self.example_indices * padded.shape[1] + self.positions)

    def sum(self, rows: Tensor) -> Tensor:
        """Add up each example's rows, from (rows, ...) to (examples, ...)."""
        return rows.new_zeros(len(self), *rows.shape[1:]).index_add(0, self.example_indices, rows)

    def select(self, example_indices: Tensor) -> tuple[Packing, Tensor]:
        """Return the packing of these examples and the indices of their rows. Pass CPU indices to avoid a wait."""
        device = self.lengths.device
        selected = Packing(self.host_lengths[example_indices.cpu()]).to(device)
        starts = self.starts[move_to_device(example_indices, device)]
        return selected, starts[selected.example_indices] + selected.positions

    def to(self, device: torch.device) -> Packing:
        lengths = move_to_device(self.lengths, device)
        return self if lengths is self.lengths else Packing(lengths, self.host_lengths)

    def split_batches(self, max_rows: int) -> list[Tensor]:
        """Sort the examples, longest first, into batches of CPU indices with at most `max_rows` rows when padded."""
        lengths, order = self.host_lengths.sort(descending=True, stable=True)
        batches = []
        start = 0
        while start < len(order):
            batch_size = max(1, max_rows // int(lengths[start]))
            batches.append(order[start : start + batch_size])
            start += batch_size
        return batches


@dataclass(frozen=True, eq=False)
class Tokens:
    """Tokenised texts: a batch or a whole dataset."""

    ids: Tensor  # (tokens,)
    type_ids: Tensor  # (tokens,)
    editable: Tensor  # (tokens,) false at special tokens
    packing: Packing

    def __len__(self) -> int:
        return len(self.packing)

    def select(self, example_indices: Tensor) -> Tokens:
        """Return these examples, in this order."""
        packing, token_indices = self.packing.select(example_indices)
        return Tokens(self.ids[token_indices], self.type_ids[token_indices], self.editable[token_indices], packing)

    def to(self, device: torch.device) -> Tokens:
        return Tokens(
            move_to_device(self.ids, device),
            move_to_device(self.type_ids, device),
            move_to_device(self.editable, device),
            self.packing.to(device),
        )
