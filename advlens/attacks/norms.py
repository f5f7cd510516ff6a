"""The balls that perturbations stay in. Each row, which is one token, has a separate ball."""

from typing import Literal, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

NormName = Literal["linf", "l2"]
Radius = float | Tensor
"""In embedding units: a number, a scalar tensor, or a tensor of shape (rows, 1)."""


class Norm(Protocol):
    def compute_scale(self, embedding_matrix: Tensor) -> Tensor:
        """Return the radius that a relative ε of 1 stands for, as a scalar on the matrix's device."""

    def measure_rows(self, delta: Tensor) -> Tensor:
        """Return the norm of each row of `delta`, shape (rows,)."""

    def sample_unit_ball(self, shape: torch.Size, generator: torch.Generator | None) -> Tensor:
        """Return uniformly random points of the unit ball, on the CPU."""

    def normalize_gradient(self, gradient: Tensor) -> Tensor:
        """Return, for each row, the direction of unit norm in which the loss rises fastest."""

    def project(self, delta: Tensor, radius: Radius) -> Tensor:
        """Return the nearest point of the ball. This may overwrite `delta`."""


class LInf:
    def compute_scale(self, embedding_matrix: Tensor) -> Tensor:
        # The standard deviation, from two reductions that are several times faster than `std` on a CPU.
        row_norms = torch.linalg.vector_norm(embedding_matrix, dim=1, dtype=_get_sum_dtype(embedding_matrix))
        mean_square = row_norms.square().mean() / embedding_matrix.shape[1]
        return (mean_square - embedding_matrix.mean(dtype=row_norms.dtype).square()).sqrt().float()

    def measure_rows(self, delta: Tensor) -> Tensor:
        return delta.abs().amax(-1)

    def sample_unit_ball(self, shape: torch.Size, generator: torch.Generator | None) -> Tensor:
        return torch.empty(shape).uniform_(-1, 1, generator=generator)

    def normalize_gradient(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, delta: Tensor, radius: Radius) -> Tensor:
        return delta.clamp_(-radius, radius)  # type: ignore[arg-type]


class L2:
    def compute_scale(self, embedding_matrix: Tensor) -> Tensor:
        return torch.linalg.vector_norm(embedding_matrix, dim=1, dtype=_get_sum_dtype(embedding_matrix)).mean().float()

    def measure_rows(self, delta: Tensor) -> Tensor:
        return delta.norm(dim=-1)

    def sample_unit_ball(self, shape: torch.Size, generator: torch.Generator | None) -> Tensor:
        direction = F.normalize(torch.randn(shape, generator=generator), dim=-1)
        return direction * torch.rand(*shape[:-1], 1, generator=generator) ** (1 / shape[-1])

    def normalize_gradient(self, gradient: Tensor) -> Tensor:
        # The usual floor of 1e-12 would shorten the steps of tokens that the model barely attends to.
        return F.normalize(gradient, dim=-1, eps=1e-20)

    def project(self, delta: Tensor, radius: Radius) -> Tensor:
        return delta.mul_((radius / delta.norm(dim=-1, keepdim=True).clamp_min(1e-20)).clamp_max(1))


def _get_sum_dtype(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


NORMS: dict[NormName, Norm] = {"linf": LInf(), "l2": L2()}
