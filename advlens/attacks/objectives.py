"""The loss that an attack raises, and its criterion of success."""

from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor


class Objective(Protocol):
    """What an attack maximises on a batch, and when it has succeeded on an example."""

    def compute_loss(self, outputs: Tensor) -> Tensor:
        """Return the value that the attack raises, shape (examples,), from outputs of shape (examples, classes)."""

    def is_successful(self, outputs: Tensor) -> Tensor:
        """Return which examples have reached the objective, shape (examples,)."""

    def select(self, example_indices: Tensor) -> Self:
        """Return the objective of these examples alone."""


@dataclass(frozen=True, eq=False)
class Margin:
    """Move the prediction away from `labels`, or onto them if `targeted`.

    The loss is a difference of logits, because cross-entropy has no gradient left on a confident model.

    Attributes:
        labels: Class indices, shape (examples,).
        targeted: The labels are the classes to reach.
        tolerance: In logits: the margin that a success needs, so that rounding cannot explain it.
    """

    labels: Tensor
    targeted: bool = False
    tolerance: float = 0.0

    def compute_loss(self, outputs: Tensor) -> Tensor:
        index = self.labels[:, None]
        lead = outputs.gather(1, index)[:, 0] - self._combine_other_classes(outputs.scatter(1, index, -torch.inf))
        return lead if self.targeted else -lead

    def _combine_other_classes(self, other_logits: Tensor) -> Tensor:
        return other_logits.max(1).values

    def is_successful(self, outputs: Tensor) -> Tensor:
        if self.tolerance:
            return Margin(self.labels, self.targeted).compute_loss(outputs) > self.tolerance
        return (outputs.argmax(1) == self.labels) == self.targeted

    def select(self, example_indices: Tensor) -> Self:
        return replace(self, labels=self.labels[example_indices])


@dataclass(frozen=True, eq=False)
class LogOdds(Margin):
    """A margin against all other classes together, so that every token of a vocabulary gets a gradient."""

    def _combine_other_classes(self, other_logits: Tensor) -> Tensor:
        return other_logits.logsumexp(1)


@dataclass(frozen=True, eq=False)
class CrossEntropy(Margin):
    """The training loss as an untargeted objective."""

    def compute_loss(self, outputs: Tensor) -> Tensor:
        return F.cross_entropy(outputs, self.labels, reduction="none")


@dataclass(frozen=True, eq=False)
class TargetMargin:
    """Raise the logit of each example's class in `targets` above that of its class in `labels`."""

    labels: Tensor  # (examples,)
    targets: Tensor  # (examples,)

    def compute_loss(self, outputs: Tensor) -> Tensor:
        return (outputs.gather(1, self.targets[:, None]) - outputs.gather(1, self.labels[:, None]))[:, 0]

    def is_successful(self, outputs: Tensor) -> Tensor:
        return self.compute_loss(outputs) > 0

    def select(self, example_indices: Tensor) -> Self:
        return replace(self, labels=self.labels[example_indices], targets=self.targets[example_indices])


def create_target_margins(clean_outputs: Tensor, labels: Tensor, max_count: int) -> list[TargetMargin]:
    """Return an objective for each example's likeliest other class, one for its second likeliest, and so on.

    Args:
        clean_outputs: Logits, shape (examples, classes).
        labels: Class indices, shape (examples,).
        max_count: The maximum number of objectives.
    """
    other_logits = clean_outputs.scatter(1, labels[:, None], -torch.inf)
    ranked_classes = other_logits.topk(min(max_count, clean_outputs.shape[1] - 1)).indices
    return [TargetMargin(labels, targets) for targets in ranked_classes.unbind(1)]


def is_untargeted_margin(objective: Objective) -> TypeGuard[Margin]:
    """Whether any class but the label satisfies `objective`, so that an attack may choose its targets."""
    return isinstance(objective, Margin) and not objective.targeted


class OutputObjective:
    """Raise the model's one output as far as it goes."""

    def compute_loss(self, outputs: Tensor) -> Tensor:
        return outputs[:, 0]

    def is_successful(self, outputs: Tensor) -> Tensor:
        return torch.zeros_like(outputs[:, 0], dtype=torch.bool)

    def select(self, example_indices: Tensor) -> Self:
        return self


def compute_margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the label's logit minus the largest other one, (texts,), from `logits` of shape (texts, classes)."""
    return -Margin(labels).compute_loss(logits)
