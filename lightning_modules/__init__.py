"""The ways to fine-tune a classifier."""

from lightning_modules.pgd import PGDClassifier
from lightning_modules.standard import StandardClassifier
from lightning_modules.word_adversarial import WordAdversarialClassifier

__all__ = ["PGDClassifier", "StandardClassifier", "WordAdversarialClassifier"]
