"""The loss at the attack's last iterate."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.objectives import Margin
from advlens.attacks.victims import Victim
from advlens.data.examples import Examples
from advlens.errors import require
from advlens.losses.base import AdversarialLoss, create_victim
from advlens.models.logit_model import LogitModel


@dataclass(frozen=True)
class PGDLoss(AdversarialLoss):
    """Cross-entropy on the attacked batch, mixed with that on the clean one (Madry et al. 2018).

    Args:
        clean_weight: Weight of the clean loss. The attacked batch gets the rest.
    """

    clean_weight: float = 0.5

    def __post_init__(self) -> None:
        require(0 <= self.clean_weight < 1, f"clean_weight must be in [0, 1), got {self.clean_weight}")

    def compute_loss(self, model: LogitModel, batch: Examples, attack: EmbeddingAttack, loss_scale: float) -> Tensor:
        victim = create_victim(model, batch)
        with model.frozen(), model.cache_weights():
            delta = attack.compute_training_delta(victim.detach(), Margin(batch.labels), model.table)
        if not self.clean_weight:
            return F.cross_entropy(victim(delta), batch.labels)
        attacked_logits, clean_logits = compute_attacked_and_clean_logits(victim, delta)
        attacked_loss = F.cross_entropy(attacked_logits, batch.labels)
        return torch.lerp(attacked_loss, F.cross_entropy(clean_logits, batch.labels), self.clean_weight)


def compute_attacked_and_clean_logits(victim: Victim, delta: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits, each of shape (examples, classes), with and without `delta`, shape (rows, dim)."""
    if delta.is_cpu:
        return victim(delta), victim(torch.zeros_like(delta))
    # On a GPU, launching a training batch's kernels takes as long as running them, so both share one pass.
    doubled = victim.select(torch.arange(len(victim.packing)).repeat(2))
    attacked_logits, clean_logits = doubled(torch.cat([delta, torch.zeros_like(delta)])).chunk(2)
    return attacked_logits, clean_logits
