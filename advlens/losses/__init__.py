"""The losses of adversarial training."""

from advlens.losses.base import AdversarialLoss, create_victim
from advlens.losses.freelb import FreeLBLoss
from advlens.losses.freelb_plus_plus import FreeLBPlusPlusLoss
from advlens.losses.pgd import PGDLoss
from advlens.losses.trades import TRADESLoss

__all__ = ["AdversarialLoss", "FreeLBLoss", "FreeLBPlusPlusLoss", "PGDLoss", "TRADESLoss", "create_victim"]
