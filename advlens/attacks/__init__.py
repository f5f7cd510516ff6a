"""Gradient attacks on embeddings. The attacks are exported by `advlens`, and the types that they work on here."""

__lazy_modules__ = ["advlens.attacks.gradient_ascent", "advlens.attacks.objectives", "advlens.attacks.victims"]

from advlens.attacks.gradient_ascent import AttackResult
from advlens.attacks.objectives import CrossEntropy, Margin, Objective
from advlens.attacks.victims import Victim

__all__ = ["AttackResult", "CrossEntropy", "Margin", "Objective", "Victim"]
