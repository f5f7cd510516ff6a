"""The loss over all iterates of an ascent without projection."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from advlens.attacks.gradient_ascent import GradientAscent
from advlens.attacks.pgd import PGD
from advlens.losses.freelb import FreeLBLoss


@dataclass(frozen=True)
class FreeLBPlusPlusLoss(FreeLBLoss):
    """FreeLB without the projection onto the ball, meant for 10 to 30 steps (Li et al. 2021).

    The attack's `eps` sets only the step sizes. With a fixed `step_size`, a token moves by at most
    `steps * step_size * eps`.

    Args:
        clean_weight: Weight of the loss at the clean start. The other iterates divide the rest equally.
    """

    def create_ascent(self, attack: PGD, embedding_matrix: Tensor) -> GradientAscent:
        return replace(attack.create_ascent(embedding_matrix), radius=math.inf)
