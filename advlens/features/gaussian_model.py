"""Maximum-likelihood Gaussians under an L2 attack: the learned model and its closed form (Ilyas et al. 2019)."""

__lazy_modules__ = ["scipy", "scipy.optimize"]

import math
from dataclasses import dataclass
from functools import partial

import torch
from scipy import optimize
from torch import Tensor

from advlens.attacks.objectives import OutputObjective
from advlens.attacks.pgd import PGD
from advlens.features.points import PointVictim

_ALTERNATION_COUNT = 60  # of the attack and the likelihood update
_COVARIANCE_UPDATE_RATE = 0.25
_MAX_INVERSE_MULTIPLIER = 1e6


@dataclass(frozen=True, eq=False)
class GaussianClassifier:
    """The Bayes classifier between N(-mean, covariance), class 0, and N(mean, covariance), class 1."""

    mean: Tensor  # (dim,)
    covariance: Tensor  # (dim, dim)

    @property
    def weights(self) -> Tensor:
        """The normal vector of the decision boundary, shape (dim,)."""
        return torch.linalg.solve(self.covariance, self.mean)

    def __call__(self, points: Tensor) -> Tensor:
        """Return logits, shape (points, 2), for `points` of shape (points, dim)."""
        margins = points @ self.weights
        return torch.stack([-margins, margins], dim=1)


def compute_robust_variances(variances: Tensor, eps: float) -> Tensor:
    """Return Σ/2 + I/λ + √(Σ/λ + Σ²/4), with the λ at which the attack's mean squared norm is ε².

    Args:
        variances: The diagonal of the data's covariance Σ, shape (dim,).
        eps: The attack's root-mean-square L2 norm.
    """
    if not eps:
        return variances

    def compute_variances(inverse_multiplier: float) -> Tensor:
        return variances / 2 + inverse_multiplier + (variances * inverse_multiplier + variances**2 / 4).sqrt()

    def compute_norm_residual(inverse_multiplier: float) -> float:
        deviation_changes = compute_variances(inverse_multiplier).sqrt() - variances.sqrt()
        return float(deviation_changes.square().sum()) - eps**2

    return compute_variances(optimize.brentq(compute_norm_residual, 0, _MAX_INVERSE_MULTIPLIER))


def fit_robust_gaussian(points: Tensor, eps: float) -> GaussianClassifier:
    """Fit the Gaussian of maximum likelihood to adversarially perturbed points.

    Args:
        points: Samples of class 1, shape (points, dim).
        eps: The attack's root-mean-square L2 norm. 0 gives the sample mean and covariance.
    """
    classifier = GaussianClassifier(points.mean(0), points.T.cov())
    if not eps:
        return classifier
    # The closed form bounds the mean squared norm, so the whole sample is one example with one L2 ball.
    attack = PGD("l2", eps * math.sqrt(len(points)), steps=2, eps_unit="absolute", step_size=0.5)
    ascent = attack.create_ascent(points)
    delta = torch.zeros(1, points.numel())
    for _ in range(_ALTERNATION_COUNT):
        victim = PointVictim(partial(_sum_squared_distances, classifier), points.view(1, -1))
        delta = ascent.compute_last_iterate(victim, OutputObjective(), delta)
        perturbed_points = points + delta.view_as(points)
        covariance = classifier.covariance.lerp(perturbed_points.T.cov(), _COVARIANCE_UPDATE_RATE)
        classifier = GaussianClassifier(perturbed_points.mean(0), covariance)
    return classifier


def _sum_squared_distances(classifier: GaussianClassifier, flat_points: Tensor) -> Tensor:
    """Return the points' total squared Mahalanobis distance from the mean, shape (1, 1)."""
    offsets = flat_points.view(-1, len(classifier.mean)) - classifier.mean
    return (offsets @ classifier.covariance.inverse() * offsets).sum().view(1, 1)
