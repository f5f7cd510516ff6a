"""One strong channel and many weak ones: the trade-off between accuracy and robustness (Tsipras et al. 2019)."""

__lazy_modules__ = ["scipy", "scipy.stats"]

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor, nn

from advlens.attacks.objectives import Margin
from advlens.attacks.pgd import PGD
from advlens.distributed import map_all_shards
from advlens.errors import require, require_minimum, require_positive
from advlens.features.points import PointVictim, attack_points
from advlens.features.tradeoff_results import build_tradeoff_result
from advlens.results.result import Result
from advlens.statistics import estimate_proportion

_BATCH_SIZE = 512


class _Setting(NamedTuple):
    d: int
    eps: float


def compute_linear_accuracy(
    strong_weight: float, weak_weight: float, p: float, eta: float, d: int, eps: float
) -> float:
    """Return the exact accuracy of a linear classifier under the optimal L∞ attack.

    Args:
        strong_weight: The weight of the strong channel.
        weak_weight: The weight of each weak channel.
        p: The probability that the strong channel equals the label.
        eta: The mean of a weak channel, times the label.
        d: The number of weak channels.
        eps: The attack's radius.
    """
    margin_loss = eps * (abs(strong_weight) + abs(weak_weight) * d)
    accuracy = 0.0
    for strong_value, probability in ((1, p), (-1, 1 - p)):
        mean_margin = strong_value * strong_weight + weak_weight * d * eta - margin_loss
        if weak_weight:
            accuracy += probability * float(stats.norm.cdf(mean_margin / (abs(weak_weight) * math.sqrt(d))))
        elif mean_margin > 0:
            accuracy += probability
    return accuracy


@dataclass
class Tradeoff:
    """One channel equals the label with probability p; d more are Gaussian, with mean η times the label.

    Args:
        p: The probability that the strong channel equals the label.
        eta: The mean of the weak channels.
        d: The number of weak channels.
        eps: The L∞ radius. The default is 2η.
        other_d: More numbers of weak channels, for the sweep.
        other_eps: More radii, as multiples of η.
        steps: Training steps, each on a new batch.
        test_size: The number of test points.
        seed: Seeds the data.
    """

    p: float = 0.9
    eta: float = 0.2
    d: int = 400
    eps: float | None = None
    other_d: tuple[int, ...] = (10, 25, 100, 225)
    other_eps: tuple[float, ...] = (0.25, 0.5, 0.75, 1.25, 1.5, 3.0)
    steps: int = 800
    test_size: int = 10_000
    seed: int = 0

    def __post_init__(self) -> None:
        require(0.5 < self.p <= 1, f"tradeoff.p must be in (0.5, 1], got {self.p}")
        require_positive("tradeoff.eta", self.eta)
        require_minimum("tradeoff.d", self.d, minimum=1)
        require_minimum("tradeoff.steps", self.steps, minimum=1)
        require_minimum("tradeoff.test_size", self.test_size, minimum=1)
        if self.eps is not None:
            require_positive("tradeoff.eps", self.eps)
        for d in self.other_d:
            require_minimum("tradeoff.other_d", d, minimum=1)
        for multiple in self.other_eps:
            require_positive("tradeoff.other_eps", multiple)

    def compute_result(self) -> Result:
        """Train and attack a standard and a robust model for each number of channels and each radius."""
        main_eps = self.eps or 2 * self.eta
        test_settings = {_Setting(self.d, main_eps)}
        for d in self.other_d:
            test_settings.add(_Setting(d, main_eps))
        for multiple in self.other_eps:
            test_settings.add(_Setting(self.d, multiple * self.eta))
        standard_settings = {_Setting(setting.d, 0.0) for setting in test_settings}
        training_settings = sorted(test_settings | standard_settings)
        trained_models = map_all_shards(self._train_model, training_settings, "Training", unit="model")
        models = dict(zip(training_settings, trained_models, strict=True))

        records = []
        for setting in sorted(test_settings):
            records += self._evaluate_model("standard", models[_Setting(setting.d, 0.0)], setting)
            records += self._evaluate_model("robust", models[setting], setting)
        return build_tradeoff_result(pd.DataFrame(records), self.d, main_eps)

    def _sample_points(self, count: int, d: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return points, shape (count, 1 + d), with the strong channel first, and their labels, 0 or 1."""
        labels = torch.randint(2, (count,), generator=generator)
        signs = 2.0 * labels[:, None] - 1
        strong_channel = signs * torch.where(torch.rand(count, 1, generator=generator) < self.p, 1, -1)
        weak_channels = self.eta * signs + torch.randn(count, d, generator=generator)
        return torch.cat([strong_channel, weak_channels], dim=1), labels

    def _train_model(self, setting: _Setting) -> nn.Linear:
        """Fit a logistic regression with the loss of PGD training. One step is the exact attack on a linear model."""
        model = nn.Linear(setting.d + 1, 2, bias=False)
        nn.init.zeros_(model.weight)
        # Each weak channel needs a far smaller weight than the strong one, so its gradient is scaled down.
        gradient_scales = torch.full((setting.d + 1,), 1 / math.sqrt(setting.d) / 4)
        gradient_scales[0] = 1
        model.weight.register_hook(lambda gradient: gradient * gradient_scales)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps)
        ascent = PGD("linf", setting.eps, steps=1, eps_unit="absolute").create_ascent(model.weight)
        generator = torch.Generator().manual_seed(self.seed)
        for _ in range(self.steps):
            points, labels = self._sample_points(_BATCH_SIZE, setting.d, generator)
            optimizer.zero_grad()
            victim = PointVictim(model, points)
            delta = ascent.compute_last_iterate(victim.detach(), Margin(labels), torch.zeros_like(victim.inputs))
            F.cross_entropy(victim(delta), labels).backward()
            optimizer.step()
            scheduler.step()
        return model.requires_grad_(False)

    def _get_optimal_weights(self, model_name: str, eps: float) -> tuple[float, float] | None:
        """Return the optimal strong and weak weights, or None where they have no closed form."""
        if model_name == "standard" and self.p < 1:
            return math.log(self.p / (1 - self.p)), 2 * self.eta  # each channel's log-likelihood ratio
        # Beyond ε = η, a weak channel helps the attacker more than the model.
        if model_name == "standard" or eps > self.eta:
            return 1.0, 0.0
        return None

    def _evaluate_model(self, model_name: str, model: nn.Linear, setting: _Setting) -> list[dict[str, Any]]:
        points, labels = self._sample_points(self.test_size, setting.d, torch.Generator().manual_seed(self.seed + 1))
        weight_magnitudes = (model.weight[1] - model.weight[0]).abs()
        optimal_weights = self._get_optimal_weights(model_name, setting.eps)
        records = []
        for measure, radius in (("accuracy", 0.0), ("robust_accuracy", setting.eps)):
            result = attack_points(model, points, labels, PGD("linf", radius, steps=2, eps_unit="absolute"))
            theory = math.nan
            if optimal_weights is not None:
                theory = compute_linear_accuracy(*optimal_weights, self.p, self.eta, setting.d, radius)
            records.append(
                {
                    "model": model_name,
                    "d": setting.d,
                    "eps": setting.eps,
                    "measure": measure,
                    **estimate_proportion(~result.success).to_columns("measured"),
                    "theory": theory,
                    "weak_average": compute_linear_accuracy(0, 1, self.p, self.eta, setting.d, radius),
                    "strong_weight": float(weight_magnitudes[0] / weight_magnitudes.sum()),
                }
            )
        return records
