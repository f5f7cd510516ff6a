"""Plain vectors as victims of the gradient attack, for the toy models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.gradient_ascent import AttackResult
from advlens.attacks.objectives import Margin
from advlens.data.tokens import Packing


@dataclass(frozen=True, eq=False)
class PointVictim:
    """A batch of vectors on the CPU. Each is one example with one perturbation ball."""

    model: Callable[[Tensor], Tensor]
    inputs: Tensor  # (examples, dim)

    @cached_property
    def editable(self) -> Tensor:
        return torch.ones(len(self.inputs), dtype=torch.bool)

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.editable.long())

    def __call__(self, delta: Tensor) -> Tensor:
        return self.model(self.inputs + delta)

    def select(self, example_indices: Tensor) -> Self:
        return replace(self, inputs=self.inputs[example_indices])

    def detach(self) -> Self:
        return self


def attack_points(
    model: Callable[[Tensor], Tensor], points: Tensor, labels: Tensor, attack: EmbeddingAttack
) -> AttackResult:
    """Run an untargeted `attack` with an absolute ε on `points`, shape (examples, dim), of class `labels`."""
    return attack.run(PointVictim(model, points), Margin(labels), points)
