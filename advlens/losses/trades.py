"""The clean loss plus the divergence between clean and attacked predictions."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.pgd import PGD
from advlens.data.examples import Examples
from advlens.errors import require, require_positive
from advlens.losses.base import AdversarialLoss, create_victim, require_single_ascent
from advlens.losses.pgd import compute_attacked_and_clean_logits
from advlens.models.logit_model import LogitModel


@dataclass(frozen=True, eq=False)
class KLDivergence:
    """The objective KL(clean ‖ perturbed), in nats, for `clean_logits` of shape (examples, classes)."""

    clean_logits: Tensor

    def compute_loss(self, outputs: Tensor) -> Tensor:
        clean_log_probabilities = self.clean_logits.log_softmax(1)
        return F.kl_div(outputs.log_softmax(1), clean_log_probabilities, reduction="none", log_target=True).sum(1)

    def is_successful(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1) != self.clean_logits.argmax(1)

    def select(self, example_indices: Tensor) -> Self:
        return replace(self, clean_logits=self.clean_logits[example_indices])


@dataclass(frozen=True)
class TRADESLoss(AdversarialLoss):
    """Clean cross-entropy plus `beta` times KL(clean ‖ attacked), which the attack maximises (Zhang et al. 2019).

    Args:
        beta: Weight of the divergence.
        start_fraction: Norm of each token's random start, as a fraction of the radius. At the clean text the
            divergence has no gradient.
    """

    beta: float = 6.0
    start_fraction: float = 0.03

    def __post_init__(self) -> None:
        require_positive("beta", self.beta)
        require(0 < self.start_fraction <= 1, f"start_fraction must be in (0, 1], got {self.start_fraction}")

    def check_attack(self, attack: EmbeddingAttack) -> None:
        require_single_ascent(type(self).__name__, attack)

    def compute_loss(self, model: LogitModel, batch: Examples, attack: EmbeddingAttack, loss_scale: float) -> Tensor:
        assert isinstance(attack, PGD)
        victim = create_victim(model, batch)
        with model.frozen(), model.cache_weights():
            frozen_victim = victim.detach()
            ascent = attack.create_ascent(model.table)
            direction = ascent.norm.normalize_gradient(torch.randn_like(victim.inputs, dtype=torch.float32))
            start = self.start_fraction * ascent.radius * direction
            objective = KLDivergence(frozen_victim(torch.zeros_like(start)).detach())
            delta = ascent.compute_last_iterate(frozen_victim, objective, start)
        attacked_logits, clean_logits = compute_attacked_and_clean_logits(victim, delta)
        divergence = KLDivergence(clean_logits).compute_loss(attacked_logits).mean()
        return F.cross_entropy(clean_logits, batch.labels) + self.beta * divergence
