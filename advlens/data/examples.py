"""Labelled, tokenised texts, and stratified samples of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from advlens.data.tokens import Tokens, move_to_device
from advlens.data.training_hashes import hash_text
from advlens.text.segments import Text

Labels = Sequence[int] | Sequence[str] | Tensor | np.ndarray


def compute_stratified_order(labels: ArrayLike, seed: int) -> np.ndarray:
    """Compute a permutation in whose every prefix the classes are in proportion, so samples of all sizes are nested.

    Args:
        labels: Class indices or names, shape (example_count,).
        seed: Seeds the permutation.

    Returns:
        Example indices, shape (example_count,).
    """
    label_array = np.asarray(labels)
    permutation = np.random.default_rng(seed).permutation(len(label_array))
    unique_labels, class_indices = np.unique(label_array[permutation], return_inverse=True)
    quantiles = np.empty(len(label_array))  # of each example within its class
    for class_index in range(len(unique_labels)):
        member_indices = np.flatnonzero(class_indices == class_index)
        quantiles[member_indices] = (np.arange(len(member_indices)) + 0.5) / len(member_indices)
    return permutation[np.argsort(quantiles, kind="stable")]


def get_metric_name(labels_are_predictions: bool) -> str:
    """Return what to call the fraction of predictions that equal the labels."""
    return "prediction stability" if labels_are_predictions else "accuracy"


@dataclass(frozen=True, eq=False)
class Examples:
    """A split, a sample or a batch. Index it with a tensor of example indices.

    Attributes:
        texts: The texts or sentence pairs.
        labels: Class indices, shape (example_count,).
        tokens: The packed tokens of `texts`.
        rows: Each example's index in its split, shape (example_count,).
        embeddings: The model's input in a batch of a stored dataset, shape (token_count, embedding_dim).
        groups: Each text's group, or None where it is missing. None if the data has no groups.
        labels_are_predictions: The data has no labels, so the model's clean predictions replace them. They are
            -1 until `with_predictions` sets them, as `Evaluation.examples` does.
    """

    texts: list[Text]
    labels: Tensor
    tokens: Tokens
    rows: Tensor
    embeddings: Tensor | None = None
    groups: list[str | None] | None = None
    labels_are_predictions: bool = False

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, indices: Tensor) -> Examples:
        index_list = indices.tolist()
        groups = None
        if self.groups is not None:
            groups = [self.groups[index] for index in index_list]
        embeddings = None
        if self.embeddings is not None:
            _, token_indices = self.tokens.packing.select(indices)
            embeddings = self.embeddings[token_indices]
        return replace(
            self,
            texts=[self.texts[index] for index in index_list],
            labels=self.labels[indices],
            tokens=self.tokens.select(indices),
            rows=self.rows[indices],
            embeddings=embeddings,
            groups=groups,
        )

    def sample(self, size: int | None, seed: int = 0) -> Examples:
        """Return a stratified sample of at most `size` examples. For one `seed`, it is a prefix of any larger one."""
        # Predictions are no strata, because `compare` needs the same sample for every model.
        strata = np.zeros(len(self)) if self.labels_are_predictions else self.labels.cpu()
        return self[torch.from_numpy(compute_stratified_order(strata, seed)[:size])]

    def with_predictions(self, logits: Tensor) -> Examples:
        """Return these examples with the predictions of their `logits`, (example_count, class_count), as labels."""
        return replace(self, labels=logits.argmax(1), labels_are_predictions=True)

    def to(self, device: torch.device) -> Examples:
        """Move the labels, tokens and embeddings to `device`. `rows` stays on the CPU."""
        embeddings = None
        if self.embeddings is not None:
            embeddings = move_to_device(self.embeddings, device)
        labels = move_to_device(self.labels, device)
        return replace(self, labels=labels, tokens=self.tokens.to(device), embeddings=embeddings)

    @cached_property
    def text_hashes(self) -> list[str]:
        """Each text's `hash_text`, which its copies share."""
        return list(map(hash_text, self.texts))

    @property
    def metric_name(self) -> str:
        """What to call the fraction of predictions that equal `labels`."""
        return get_metric_name(self.labels_are_predictions)

    @property
    def chance(self) -> float:
        """The accuracy of always predicting the majority class."""
        return int(self.labels.bincount().max()) / len(self)
