"""Tests of an attack's own strength. A failure means that the robust accuracy may be too high."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.gradients import compute_margin_gradient
from advlens.attacks.norms import NORMS
from advlens.attacks.random_search import RandomSearch
from advlens.attacks.robustness import compute_robust_mask
from advlens.data.examples import Examples
from advlens.data.tokens import Tokens
from advlens.models.classifier import Classifier

EFFORT_FACTOR = 5
CHECK_FAILURE_DESCRIPTIONS = {
    "determinism": "repeated forward passes differ",
    "gradients": "some gradients are zero or not finite",
    "convergence": f"{EFFORT_FACTOR} times the steps break more texts",
    "noise": "a search without gradients breaks texts that the attack does not",
    "monotonicity": "broken texts withstand twice the radius",
    "unbounded": "some texts withstand any radius",
}

_THRESHOLDS = {"determinism": 1e-3, "convergence": 0.01}  # in logits, and in robust accuracy; the others count texts
_POOL_SIZE = 200  # texts from which the samples are selected
_SAMPLE_SIZE = 8
_UNBOUNDED_RADII = (1.0, 8.0, 64.0)  # relative. One huge radius would not do: its smallest step overshoots.


@dataclass(frozen=True, eq=False)
class AttackCheck:
    """The outcome of one check.

    Attributes:
        name: A key of `CHECK_FAILURE_DESCRIPTIONS`.
        value: The measured value.
        threshold: The largest value that passes.
        broken_indices: The examples that the check broke within the attack's ball, and that the attack did not.
    """

    name: str
    value: float
    threshold: float
    broken_indices: Tensor

    @property
    def passed(self) -> bool:
        return self.value <= self.threshold


def run_attack_checks(
    model: Classifier,
    examples: Examples,
    attack: EmbeddingAttack,
    is_correct: Tensor,
    is_robust: Tensor,
    distances: Tensor,
    names: Collection[str] = CHECK_FAILURE_DESCRIPTIONS,
) -> list[AttackCheck]:
    """Check `attack` on at most 8 texts for each check, selected among the first 200 of `examples`.

    Args:
        model: The classifier.
        examples: The attacked texts, in stratified order.
        attack: The attack to check.
        is_correct: Which clean texts are classified correctly, shape (examples,).
        is_robust: Which texts withstood `attack`, shape (examples,).
        distances: Ranks the texts by their distance to the decision boundary, shape (examples,). The robust texts
            nearest to it are the ones that a stronger attack would break first.
        names: The checks to run.
    """
    is_attackable = is_correct
    if not model.input_layer:  # at a hidden layer, the special tokens of an empty text can move too
        is_attackable = is_correct & (examples.tokens.packing.sum(examples.tokens.editable.long()) > 0)
    pool = is_attackable[:_POOL_SIZE].nonzero()[:, 0]
    ranking = pool[distances[pool].argsort(stable=True)]
    checker = _Checker(model, examples, attack, pool, ranking[is_robust[ranking]], ranking[~is_robust[ranking]])
    measurements: dict[str, Callable[[], float]] = {
        "determinism": checker.measure_logit_difference,
        "gradients": checker.count_unusable_gradients,
        "convergence": checker.measure_accuracy_drop,
        "noise": checker.count_noise_successes,
        "monotonicity": checker.count_failures_at_twice_the_radius,
        "unbounded": checker.count_unbounded_failures,
    }
    checks = []
    for name in names:
        checker.broken_indices = torch.zeros(0, dtype=torch.int64)
        value = measurements[name]()
        checks.append(AttackCheck(name, float(value), _THRESHOLDS.get(name, 0.0), checker.broken_indices))
    return checks


@dataclass(eq=False)
class _Checker:
    """Measures each check on a sample. The index tensors are into `examples`."""

    model: Classifier
    examples: Examples
    attack: EmbeddingAttack
    pool: Tensor  # the correctly classified texts
    robust_ranking: Tensor  # those that withstood the attack, nearest to the boundary first
    broken_ranking: Tensor  # the others, in the same order
    broken_indices: Tensor = field(init=False)

    def measure_logit_difference(self) -> float:
        tokens = self.examples.tokens.select(torch.arange(min(len(self.examples), _SAMPLE_SIZE)))
        with self.model.use_compute_dtype("float32"):
            return float((self.model.logits(tokens) - self.model.logits(tokens)).abs().max())

    def count_unusable_gradients(self) -> int:
        if not len(self.pool):
            return 0
        sample = self.examples[self.pool[:_SAMPLE_SIZE]]

        def sum_gradient_sizes(batch: Tokens, indices: Tensor) -> Tensor:
            gradient = compute_margin_gradient(self.model, batch, sample.labels[indices])
            return batch.packing.sum(gradient.abs().sum(1) * batch.editable)

        with self.model.use_compute_dtype("float32"):
            sizes = self.model.map_batches(sum_gradient_sizes, sample.tokens, "Checking gradients")
        return int((~sizes.isfinite() | (sizes == 0)).sum())

    def measure_accuracy_drop(self) -> float:
        return self._count_new_successes(self.attack.increase_effort(EFFORT_FACTOR)) / min(
            len(self.examples), _POOL_SIZE
        )

    def count_noise_successes(self) -> int:
        return self._count_new_successes(RandomSearch(self.attack.norm, self.attack.eps, eps_unit=self.attack.eps_unit))

    def count_failures_at_twice_the_radius(self) -> int:
        sample = self.broken_ranking[-_SAMPLE_SIZE:]
        return len(self._select_unbroken(sample, self.attack.replace_eps(2 * self.attack.eps)))

    def count_unbounded_failures(self) -> int:
        unit = 1.0
        if self.attack.eps_unit == "absolute":
            unit = float(NORMS[self.attack.norm].compute_scale(self.model.table))
        indices = self.robust_ranking[-_SAMPLE_SIZE:]
        for eps in _UNBOUNDED_RADII:
            indices = self._select_unbroken(indices, self.attack.replace_eps(eps * unit))
        return len(indices)

    def _count_new_successes(self, attack: EmbeddingAttack) -> int:
        sample = self.robust_ranking[:_SAMPLE_SIZE]
        self.broken_indices = sample[~torch.isin(sample, self._select_unbroken(sample, attack))]
        return len(self.broken_indices)

    def _select_unbroken(self, indices: Tensor, attack: EmbeddingAttack) -> Tensor:
        if not len(indices):
            return indices
        return indices[compute_robust_mask(self.model, self.examples[indices], attack)]
