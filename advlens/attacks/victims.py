"""A model and a batch, seen as a function of a perturbation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor

from advlens.data.tokens import Packing, Tokens


class Victim(Protocol):
    """A batch of examples, each a range of rows, whose outputs are a function of a perturbation of those rows."""

    @property
    def inputs(self) -> Tensor:
        """The clean rows that a perturbation is added to, shape (rows, dim)."""

    @property
    def editable(self) -> Tensor:
        """Which rows may move, shape (rows,)."""

    @property
    def packing(self) -> Packing:
        """Which example each row belongs to."""

    def __call__(self, delta: Tensor) -> Tensor:
        """Return the model's outputs, shape (examples, classes), under `delta`, shape (rows, dim)."""

    def select(self, example_indices: Tensor, /) -> Self:
        """Return the batch of these examples alone."""

    def detach(self) -> Self:
        """Return the same batch, with no gradient flowing into its inputs."""


def compute_clean_outputs(victim: Victim) -> Tensor:
    """Return the outputs without a perturbation, shape (examples, classes), with no gradient."""
    with torch.no_grad():
        return victim(torch.zeros_like(victim.inputs, dtype=torch.float32))


@dataclass(frozen=True, eq=False)
class TextVictim:
    """Texts whose word embeddings are perturbed."""

    forward: Callable[[Tensor, Tokens], Tensor]
    inputs: Tensor
    tokens: Tokens

    @property
    def editable(self) -> Tensor:
        return self.tokens.editable

    @property
    def packing(self) -> Packing:
        return self.tokens.packing

    def __call__(self, delta: Tensor) -> Tensor:
        return self.forward(self.inputs + delta, self.tokens)

    def select(self, example_indices: Tensor) -> Self:
        _, token_indices = self.packing.select(example_indices)
        inputs = self.inputs.index_select(0, token_indices)
        return replace(self, inputs=inputs, tokens=self.tokens.select(example_indices))

    def detach(self) -> Self:
        return replace(self, inputs=self.inputs.detach())
