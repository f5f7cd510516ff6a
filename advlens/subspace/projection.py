"""The projection test: accuracy with only, or without, the top directions of a basis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advlens.distributed import map_all_shards
from advlens.linalg import Subspace, require_direction_count, sample_random_basis
from advlens.metrics import ClassificationMetrics
from advlens.models.logit_model import EmbeddingTransform
from advlens.statistics import Estimate
from advlens.subspace.projection_statistics import compute_text_areas, estimate_minimum_k

Mode = Literal["keep", "remove"]
MODES: tuple[Mode, Mode] = ("keep", "remove")
CONTROLS = ("data", "random")
BASES = ("adversarial", *CONTROLS)

_BISECTION_RESOLUTION = 128  # the bisection stops at an interval of dim / 128 directions


class ProjectionSetting(NamedTuple):
    """Keeps or removes the first `k` directions of the basis named `basis`."""

    basis: str
    mode: Mode
    k: int


def make_projection(directions: Tensor, mode: Mode) -> EmbeddingTransform:
    """Return a transform that keeps or removes the component of each embedding in the span of `directions`.

    Args:
        directions: Orthonormal rows, shape (k, dim). They are copied once to each device and dtype of the input.
        mode: `keep` or `remove`.
    """

    @cache
    def get_directions(device: torch.device, dtype: torch.dtype) -> Tensor:
        # An inference tensor could not be reused in an attack's backward pass.
        with torch.inference_mode(False):
            return directions.to(device, dtype)

    def project(embeddings: Tensor) -> Tensor:
        basis = get_directions(embeddings.device, embeddings.dtype)
        with torch.autocast(embeddings.device.type, enabled=False):
            component = embeddings @ basis.T @ basis
        if mode == "keep":
            return component
        return embeddings - component

    return project


def get_default_ks(dim: int) -> list[int]:
    """Return the powers of two below `dim`, and three quarters of `dim`."""
    ks = {2**exponent for exponent in range((dim - 1).bit_length())}
    ks.add(max(1, dim * 3 // 4))
    return sorted(ks)


def get_coarse_ks(dim: int) -> list[int]:
    """Return four numbers of directions that grow fourfold. The third is a tenth of `dim`, the default `top_k`."""
    return sorted({max(1, int(dim // 10 * factor)) for factor in (1 / 16, 1 / 4, 1, 4)})


class ProjectionTest:
    """Evaluates a model under projections of its input embeddings, each at most once.

    Args:
        evaluate: Returns the model's metrics with transforms applied to its embeddings. Its arguments are one
            transform for all texts, or one for each fold of the texts.
        adversarial: The basis under test, for each fold.
        data: The SVD of the embeddings, which is one control, for each fold.
        clean: The metrics with no transform.
        chance: The accuracy of the best constant prediction.
        seed: Seeds the other control, a random basis.
        metric_name: What the results call the accuracy.
        k_ratio: The search for the fewest directions also stops once it has them within this factor.

    Attributes:
        metrics: The metrics of each setting that has been evaluated.
    """

    def __init__(
        self,
        evaluate: Callable[..., ClassificationMetrics],
        adversarial: Sequence[Subspace],
        data: Sequence[Subspace],
        clean: ClassificationMetrics,
        chance: float,
        seed: int = 0,
        metric_name: str = "accuracy",
        k_ratio: float = 1.0,
    ) -> None:
        self._k_ratio = k_ratio
        self.metric_name = metric_name
        self.dim = adversarial[0].dim
        self.metrics = {ProjectionSetting(basis, "keep", self.dim): clean for basis in BASES}
        self._evaluate = evaluate
        self._clean_accuracy = clean.accuracy
        self._chance = chance
        self._bases = {
            "adversarial": [subspace.basis for subspace in adversarial],
            "data": [subspace.basis for subspace in data],
            "random": [sample_random_basis(self.dim, seed)],
        }

    @property
    def is_above_chance(self) -> bool:
        """Whether the interval of the clean accuracy is above chance. Otherwise no recovered fraction is defined."""
        return self._clean_accuracy.low > self._chance

    def compute_recovered_fraction(self, setting: ProjectionSetting) -> float:
        """Return (accuracy - chance) / (clean accuracy - chance) for an evaluated `setting`, or NaN."""
        if not self.is_above_chance:
            return math.nan
        return (self.metrics[setting].accuracy.value - self._chance) / (self._clean_accuracy.value - self._chance)

    def run_sweep(self, ks: Sequence[int]) -> None:
        """Evaluate every basis in both modes, at each number of directions in `ks`."""
        for k in ks:
            require_direction_count("ks", k, self.dim)
        settings: list[ProjectionSetting] = []
        for basis in BASES:
            for mode in MODES:
                settings.extend(ProjectionSetting(basis, mode, k) for k in ks)
        self._evaluate_settings(settings)

    def find_minimum_k(self, basis: str, target_fraction: float) -> Estimate:
        """Estimate the fewest kept directions of `basis` whose recovered fraction is at least `target_fraction`.

        The result is NaN for a model that is not above chance.
        """
        if not self.is_above_chance:
            return Estimate(math.nan, math.nan, math.nan, self._clean_accuracy.n)
        self._bisect_first_crossing(basis, target_fraction)
        ks = self._get_kept_ks(basis)
        return estimate_minimum_k(ks, self._stack_correct(basis, "keep", ks), self._chance, target_fraction)

    def compute_areas(self, control: str, mode: Mode, ks: Sequence[int]) -> np.ndarray:
        """Compute each text's area between the adversarial curve and that of `control`, shape (texts,).

        It is positive if the adversarial directions keep more accuracy, or if their removal costs more.

        Args:
            control: One of `CONTROLS`.
            mode: `keep` or `remove`.
            ks: Numbers of directions that `run_sweep` has evaluated, ascending and below `dim`.
        """
        adversarial_correct = self._stack_correct("adversarial", mode, ks)
        control_correct = self._stack_correct(control, mode, ks)
        if mode == "keep":
            return compute_text_areas(ks, adversarial_correct, control_correct, self.dim)
        return compute_text_areas(ks, control_correct, adversarial_correct, self.dim)

    def _get_kept_ks(self, basis: str) -> list[int]:
        return sorted(setting.k for setting in self.metrics if setting.basis == basis and setting.mode == "keep")

    def _stack_correct(self, basis: str, mode: Mode, ks: Sequence[int]) -> np.ndarray:
        return np.stack([self.metrics[ProjectionSetting(basis, mode, k)].correct.numpy() for k in ks])

    def _bisect_first_crossing(self, basis: str, target_fraction: float) -> None:
        """Evaluate further k below the smallest evaluated one that reaches `target_fraction`."""
        low = 0
        high = self.dim
        for k in self._get_kept_ks(basis):
            if self.compute_recovered_fraction(ProjectionSetting(basis, "keep", k)) >= target_fraction:
                high = k
                break
            low = k
        while high - low > max(1, self.dim // _BISECTION_RESOLUTION) and high > self._k_ratio * low:
            setting = ProjectionSetting(basis, "keep", (low + high) // 2)
            self._evaluate_settings([setting])
            if self.compute_recovered_fraction(setting) >= target_fraction:
                high = setting.k
            else:
                low = setting.k

    def build_table(self) -> pd.DataFrame:
        """Return one row per evaluated setting."""
        records = []
        for setting in sorted(self.metrics):
            metrics = self.metrics[setting]
            records.append(
                {
                    **setting._asdict(),
                    **metrics.accuracy.to_columns("accuracy"),
                    "n": metrics.accuracy.n,
                    "power": self.compute_recovered_fraction(setting),
                    "auc": metrics.auc,
                    "top_class_share": metrics.top_class_share,
                }
            )
        return pd.DataFrame(records)

    def _evaluate_settings(self, settings: list[ProjectionSetting]) -> None:
        def evaluate_setting(setting: ProjectionSetting) -> dict[str, Any]:
            transforms = [make_projection(basis[: setting.k], setting.mode) for basis in self._bases[setting.basis]]
            return asdict(self._evaluate(*transforms))  # only built-in types and tensors are saved for a resumed run

        new_settings = [setting for setting in dict.fromkeys(settings) if setting not in self.metrics]
        outputs = map_all_shards(evaluate_setting, new_settings, "Projecting", unit="projection")
        for setting, fields in zip(new_settings, outputs, strict=True):
            accuracy = Estimate(**fields["accuracy"])
            self.metrics[setting] = replace(ClassificationMetrics(**fields), accuracy=accuracy)
