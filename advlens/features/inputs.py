"""Perturbations that create inputs in embedding space.

Each takes a frozen model and a batch on its device, and returns a perturbation of shape (tokens, embedding_dim).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.gradient_ascent import GradientAscent, compute_decaying_step_sizes
from advlens.attacks.norms import NORMS
from advlens.attacks.objectives import Margin, OutputObjective
from advlens.attacks.victims import TextVictim
from advlens.data.examples import Examples
from advlens.data.tokens import Tokens
from advlens.models.classifier import Classifier

Perturbation = Callable[[Classifier, Examples], Tensor]

_FIRST_MATCHING_STEP = 0.05  # in mean embedding norms


def create_zero_delta(model: Classifier, batch: Examples) -> Tensor:
    """The control that leaves the batch unchanged."""
    return torch.zeros(len(batch.tokens.ids), model.table.shape[1], device=model.device)


@dataclass(frozen=True)
class TargetedPerturbation:
    """Maximises the model's margin for the batch's labels within the ball of `attack`."""

    attack: EmbeddingAttack

    def __call__(self, model: Classifier, batch: Examples) -> Tensor:
        victim = TextVictim(model, model.embed(batch.tokens), batch.tokens)
        return self.attack.compute_training_delta(victim, Margin(batch.labels, targeted=True), model.table)


@dataclass(frozen=True)
class RandomPerturbation:
    """A random point on the boundary of the ball of `attack`, seeded by the batch's first row."""

    attack: EmbeddingAttack

    def __call__(self, model: Classifier, batch: Examples) -> Tensor:
        generator = torch.Generator().manual_seed(int(batch.rows[0]))
        noise = torch.randn(len(batch.tokens.ids), model.table.shape[1], generator=generator).to(model.device)
        directions = NORMS[self.attack.norm].normalize_gradient(noise)
        return self.attack.compute_radius(model.table) * directions * batch.tokens.editable[:, None]


@dataclass(frozen=True, eq=False)
class RepresentationMatching:
    """Minimises the distance between the model's representations of each text and of its original.

    Args:
        originals: `batch.rows` indexes them.
        steps: Gradient steps. The perturbation is unbounded.
    """

    originals: Examples
    steps: int

    def __call__(self, model: Classifier, batch: Examples) -> Tensor:
        original_tokens = self.originals.tokens.select(batch.rows).to(model.device)
        target = model.compute_representation(model.embed(original_tokens), original_tokens)

        def compute_negative_distance(embeddings: Tensor, tokens: Tokens) -> Tensor:
            return -(model.compute_representation(embeddings, tokens) - target).square().sum(1, keepdim=True)

        first_step_size = _FIRST_MATCHING_STEP * float(NORMS["l2"].compute_scale(model.table))
        ascent = GradientAscent(NORMS["l2"], math.inf, compute_decaying_step_sizes(first_step_size, self.steps))
        victim = TextVictim(compute_negative_distance, model.embed(batch.tokens), batch.tokens)
        return ascent.compute_best_iterate(victim, OutputObjective(), [create_zero_delta(model, batch)]).delta
