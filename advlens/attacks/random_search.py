"""An attack that uses no gradient, and so is not misled by a masked one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack, EpsUnit
from advlens.attacks.gradient_ascent import AttackResult, AttackStep, GradientAscent, compute_decaying_step_sizes
from advlens.attacks.norms import NORMS, NormName
from advlens.attacks.objectives import Objective
from advlens.attacks.victims import Victim
from advlens.data.tokens import move_to_device
from advlens.errors import require_minimum


@dataclass(frozen=True)
class RandomSearch(EmbeddingAttack):
    """Hill climbing with forward passes only: each step adds noise to a text's best iterate.

    All tokens get the same noise, because independent noise averages out over a text.

    Args:
        norm: The ball around each token.
        eps: Its radius, in `eps_unit`.
        steps: Noise samples.
        eps_unit: `relative` scales with the embedding matrix.
        seed: Seeds the noise.
    """

    norm: NormName = "linf"
    eps: float = 0.05
    steps: int = 20
    eps_unit: EpsUnit = "relative"
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_minimum("steps", self.steps, 1)

    def run(
        self, victim: Victim, objective: Objective, embedding_matrix: Tensor, *, stop_on_success: bool = False
    ) -> AttackResult:
        generator = torch.Generator().manual_seed(self.seed)

        def sample_noise(loss: Tensor, delta: Tensor) -> Tensor:
            return move_to_device(torch.randn(delta.shape[1], generator=generator), delta.device).expand_as(delta)

        radius = self.compute_radius(embedding_matrix)
        step_sizes = compute_decaying_step_sizes(2 * radius, self.steps)
        ascent = GradientAscent(NORMS[self.norm], radius, step_sizes, sample_noise, step_rule=_step_from_best_iterate)
        start = torch.zeros_like(victim.inputs, dtype=torch.float32)
        return ascent.compute_best_iterate(victim, objective, [start], stop_on_success=stop_on_success)


def _step_from_best_iterate(step: AttackStep) -> Tensor:
    state = step.state
    best_loss = state.get("best_loss", step.loss)
    state["best_delta"] = torch.where(step.loss > best_loss, step.delta, state.get("best_delta", step.delta))
    state["best_loss"] = best_loss.maximum(step.loss)
    return state["best_delta"] + step.size * step.norm.normalize_gradient(step.gradient)
