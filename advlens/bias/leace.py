"""Least-squares concept erasure (LEACE, Belrose et al. 2023), in closed form."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from advlens.errors import require

_RELATIVE_TOLERANCE = 1e-10  # eigenvalues and singular values below this fraction of the largest are treated as zero


@dataclass(frozen=True, eq=False)
class LeaceEraser:
    """The affine map `x - (x - mean) @ readout @ correction`, where `rank` is the concept's rank."""

    mean: Tensor  # (dim,)
    readout: Tensor  # (dim, rank): the concept's coordinates in whitened space
    correction: Tensor  # (rank, dim): the change in `x` for each unit of those coordinates

    def __call__(self, features: Tensor) -> Tensor:
        """Erase the concept from `features`, shape (rows, dim), on their device and in their dtype."""
        with torch.autocast(features.device.type, enabled=False):
            coordinates = (features - self.mean.to(features)) @ self.readout.to(features)
            return features - coordinates @ self.correction.to(features)

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Return an eraser on `device` and in `dtype`, which copies nothing when it is called on such features."""
        return replace(
            self,
            mean=self.mean.to(dtype).to(device),
            readout=self.readout.to(dtype).to(device),
            correction=self.correction.to(dtype).to(device),
        )


def fit_leace(features: Tensor, concept: Tensor) -> LeaceEraser:
    """Fit the affine map with the least mean squared change that leaves `features` uncorrelated with `concept`.

    Args:
        features: Shape (rows, dim).
        concept: Shape (rows,) or (rows, concept_dim). Encode classes one-hot. Columns may be linearly dependent.

    Returns:
        An eraser whose tensors are float64 and on the CPU.
    """
    require(len(features) == len(concept), f"features has {len(features)} rows, but concept has {len(concept)}")
    features = features.detach().cpu().double()
    concept = concept.detach().cpu().double().reshape(len(features), -1)
    mean = features.mean(0)
    centred_features = features - mean
    centred_concept = concept - concept.mean(0)
    covariance = centred_features.T @ centred_features
    return solve_leace(mean, covariance, centred_features.T @ centred_concept, float(centred_concept.norm()))


def solve_leace(mean: Tensor, covariance: Tensor, cross_covariance: Tensor, concept_norm: float) -> LeaceEraser:
    """Return `fit_leace` from the moments of its data, which are float64 sums over the centred rows.

    Args:
        mean: Of the features, shape (dim,).
        covariance: Of the features, shape (dim, dim).
        cross_covariance: Of the features with the concept, shape (dim, concept_dim).
        concept_norm: The Frobenius norm of the centred concept.
    """
    variances, axes = torch.linalg.eigh(covariance)
    has_variance = variances > _RELATIVE_TOLERANCE * variances.max()
    deviations = variances[has_variance].sqrt()
    axes = axes[:, has_variance]
    whitening = axes / deviations
    unwhitening = (axes * deviations).T

    directions, strengths, _ = torch.linalg.svd(whitening.T @ cross_covariance, full_matrices=False)
    # Whitened features have unit norm, so the concept's norm bounds every singular value.
    directions = directions[:, strengths > _RELATIVE_TOLERANCE * concept_norm]
    return LeaceEraser(mean, readout=whitening @ directions, correction=directions.T @ unwhitening)
