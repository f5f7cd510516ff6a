"""Two anisotropic Gaussians: a mismatch between the data's metric and the attacker's (Ilyas et al. 2019)."""

__lazy_modules__ = ["scipy", "scipy.stats"]

import math
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from advlens.attacks.pgd import PGD
from advlens.distributed import map_all_shards
from advlens.errors import require, require_minimum, require_positive
from advlens.features.boundaries import draw_boundaries
from advlens.features.gaussian_model import GaussianClassifier, compute_robust_variances, fit_robust_gaussian
from advlens.features.gaussian_results import build_gaussian_result
from advlens.features.points import attack_points
from advlens.linalg import SubspaceFitter
from advlens.results.result import Result
from advlens.statistics import estimate_proportion

_MIN_SIZE = 10


@dataclass
class Gaussians:
    """The classes are N(±mean, diag(variances)).

    Args:
        mean: The mean of the positive class.
        variances: The variance along each axis.
        eps: The L2 radii of robust learning. The median is also the radius of the attack on every model.
        stretches: Ratios of the first variance to the last, at a constant product, for the mismatch curve.
        size: The number of training points, and of test points.
        seed: Seeds the points.
    """

    mean: tuple[float, ...] = (3.0, 0.5)
    variances: tuple[float, ...] = (2.0, 0.02)
    eps: tuple[float, ...] = (0.25, 0.5, 1.0, 2.0, 4.0)
    stretches: tuple[float, ...] = (1, 3, 10, 30, 100, 300, 1000)
    size: int = 20_000
    seed: int = 0

    def __post_init__(self) -> None:
        dim = len(self.mean)
        require(dim >= 2, f"gaussians.mean must have at least 2 values, got {dim}")
        require(
            all(map(math.isfinite, self.mean)) and any(self.mean),
            f"gaussians.mean must be finite and not zero, got {list(self.mean)}",
        )
        require(
            len(self.variances) == dim,
            f"gaussians.variances must have {dim} values, like gaussians.mean, got {len(self.variances)}",
        )
        for option, values in (("variances", self.variances), ("eps", self.eps), ("stretches", self.stretches)):
            require(values, f"gaussians.{option} must have at least one value, got none")
            for value in values:
                require_positive(f"gaussians.{option}", value)
        require_minimum("gaussians.size", self.size, minimum=max(_MIN_SIZE, dim + 1))

    @property
    def attack_eps(self) -> float:
        """The L2 radius of the attack on every model."""
        return sorted(self.eps)[len(self.eps) // 2]

    def compute_result(self) -> Result:
        """Fit and attack a model for each training radius, and a standard model for each variance ratio."""
        radii = sorted({0.0, *self.eps})
        fitted_classifiers = map_all_shards(self._fit_classifier, radii, "Training", unit="model")
        classifiers = dict(zip(radii, fitted_classifiers, strict=True))
        radius_records = [self._evaluate_classifier(classifier, eps) for eps, classifier in classifiers.items()]

        stretch_records = []
        for ratio in self.stretches:
            stretched = self._replace_variance_ratio(ratio)
            record = stretched._evaluate_classifier(stretched._fit_classifier(0.0), 0.0)
            stretch_records.append({"stretch": ratio, **record})

        normals = {eps: classifiers[eps].weights for eps in sorted({0.0, self.attack_eps, radii[-1]})}
        boundaries = draw_boundaries(*self._sample_points(self.seed), self.mean, normals, self.attack_eps)
        return build_gaussian_result(
            pd.DataFrame(radius_records), pd.DataFrame(stretch_records), boundaries, len(self.mean), self.attack_eps
        )

    def _sample_points(self, seed: int) -> tuple[Tensor, Tensor]:
        """Return points, shape (size, dim), and their labels, which alternate between 0 and 1."""
        generator = torch.Generator().manual_seed(seed)
        labels = torch.arange(self.size) % 2
        noise = torch.randn(self.size, len(self.mean), generator=generator) * torch.tensor(self.variances).sqrt()
        return (2 * labels[:, None] - 1) * torch.tensor(self.mean) + noise, labels

    def _fit_classifier(self, eps: float) -> GaussianClassifier:
        points, labels = self._sample_points(self.seed)
        return fit_robust_gaussian(points * (2 * labels[:, None] - 1), eps)  # reflects class 0 onto class 1

    def _replace_variance_ratio(self, ratio: float) -> Self:
        geometric_mean = math.sqrt(self.variances[0] * self.variances[-1])
        factor = math.sqrt(ratio)
        return replace(self, variances=(geometric_mean * factor, *self.variances[1:-1], geometric_mean / factor))

    def _evaluate_classifier(self, classifier: GaussianClassifier, training_eps: float) -> dict[str, float]:
        """Return the measurements of `classifier` on test points, beside their closed forms."""
        mean = torch.tensor(self.mean, dtype=torch.float32)
        variances = torch.tensor(self.variances, dtype=torch.float32)
        expected_variances = compute_robust_variances(variances, training_eps)
        expected_weights = mean / expected_variances
        expected_margin = expected_weights @ mean - self.attack_eps * expected_weights.norm()
        margin_deviation = (expected_weights.square() @ variances).sqrt()
        deviation_products = expected_variances.sqrt().outer(expected_variances.sqrt())
        covariance_errors = (classifier.covariance - expected_variances.diag()) / deviation_products

        points, labels = self._sample_points(self.seed + 1)
        result = attack_points(classifier, points, labels, PGD("l2", self.attack_eps, steps=2, eps_unit="absolute"))
        fitter = SubspaceFitter(len(mean))
        fitter.update(result.delta)
        top_direction = fitter.compute_subspace().basis[0]

        record = {"eps": training_eps}
        for axis, variance in enumerate(classifier.covariance.diagonal().tolist(), 1):
            record[f"variance_{axis}"] = variance
        for axis, variance in enumerate(expected_variances.tolist(), 1):
            record[f"variance_{axis}_theory"] = variance
        return record | {
            "covariance_error": float(covariance_errors.abs().max()),
            "accuracy": estimate_proportion(classifier(points).argmax(1) == labels).value,
            "robust_accuracy": estimate_proportion(~result.success).value,
            "robust_accuracy_theory": float(stats.norm.cdf(expected_margin / margin_deviation)),
            "direction_cosine": abs(float(top_direction @ expected_weights / expected_weights.norm())),
        }
