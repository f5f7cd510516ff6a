"""Projected gradient ascent on word embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack, EpsUnit
from advlens.attacks.gradient_ascent import (
    AttackResult,
    AttackStep,
    GradientAscent,
    compute_decaying_step_sizes,
    compute_steepest_step,
)
from advlens.attacks.norms import NORMS, NormName, Radius
from advlens.attacks.objectives import Objective, TargetMargin, create_target_margins, is_untargeted_margin
from advlens.attacks.victims import Victim, compute_clean_outputs
from advlens.data.tokens import move_to_device
from advlens.errors import require_minimum, require_positive


@dataclass(frozen=True)
class PGD(EmbeddingAttack):
    """Projected gradient ascent on the word embeddings of real tokens.

    Args:
        norm: The ball around each token.
        eps: Its radius, in `eps_unit`.
        steps: Gradient steps from each start.
        eps_unit: `relative` is a multiple of the embedding matrix's coordinate standard deviation (linf) or mean row
            norm (l2), read from the current weights.
        step_size: A fixed step, as a fraction of `eps`. By default the steps fall evenly from `eps` to `eps / steps`,
            so the first iterate is FGSM's.
        restarts: Random starts, after the one from the clean text.
        seed: Seeds the random starts.
        targets: Attack this many of each text's likeliest other classes in turn. Any misclassification is a success.
            With 0, each step aims at whichever other class leads.
    """

    norm: NormName = "linf"
    eps: float = 0.05
    steps: int = 10
    eps_unit: EpsUnit = "relative"
    step_size: float | None = None
    restarts: int = 0
    seed: int = 0
    targets: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_minimum("steps", self.steps, 1)
        require_minimum("restarts", self.restarts, 0)
        require_minimum("targets", self.targets, 0)
        if self.step_size is not None:
            require_positive("step_size", self.step_size)

    def __str__(self) -> str:
        if self.targets:
            return f"{self.steps}-step targeted {super().__str__()}"
        return f"{self.steps}-step {super().__str__()}"

    def increase_effort(self, step_factor: int, extra_restarts: int = 0) -> Self:
        return replace(self, steps=self.steps * step_factor, restarts=self.restarts + extra_restarts)

    def compute_next_delta(self, step: AttackStep) -> Tensor:
        """Return the next iterate before projection, shape (tokens, dim). Override this for another optimiser.

        Args:
            step: The current iterate, its gradient and the state of this rule.
        """
        return compute_steepest_step(step)

    def create_ascent(self, embedding_matrix: Tensor) -> GradientAscent:
        """Return the gradient loop in embedding units.

        Args:
            embedding_matrix: Sets the scale of a relative ε, shape (vocab_size, dim).
        """
        radius = self.compute_radius(embedding_matrix)
        if self.step_size is None:
            step_sizes = compute_decaying_step_sizes(radius, self.steps)
        else:
            step_sizes = [self.step_size * radius] * self.steps
        return GradientAscent(NORMS[self.norm], radius, step_sizes, step_rule=self.compute_next_delta)

    def run(
        self, victim: Victim, objective: Objective, embedding_matrix: Tensor, *, stop_on_success: bool = False
    ) -> AttackResult:
        ascent = self.create_ascent(embedding_matrix)
        starts = self._generate_starts(victim.inputs, ascent.radius)
        surrogates = self._create_surrogates(victim, objective)
        return ascent.compute_best_iterate(
            victim, objective, starts, stop_on_success=stop_on_success, surrogates=surrogates
        )

    def compute_training_delta(self, victim: Victim, objective: Objective, embedding_matrix: Tensor) -> Tensor:
        if self.restarts or self.targets:
            return super().compute_training_delta(victim, objective, embedding_matrix)
        start = torch.zeros_like(victim.inputs, dtype=torch.float32)
        return self.create_ascent(embedding_matrix).compute_last_iterate(victim, objective, start)

    def _create_surrogates(self, victim: Victim, objective: Objective) -> list[TargetMargin]:
        if not self.targets or not is_untargeted_margin(objective):
            return []
        return create_target_margins(compute_clean_outputs(victim), objective.labels, self.targets)

    def _generate_starts(self, inputs: Tensor, radius: Radius) -> Iterator[Tensor]:
        yield torch.zeros_like(inputs, dtype=torch.float32)
        generator = torch.Generator().manual_seed(self.seed)
        for _ in range(self.restarts):
            yield radius * move_to_device(NORMS[self.norm].sample_unit_ball(inputs.shape, generator), inputs.device)
