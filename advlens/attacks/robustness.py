"""Accuracy under a gradient attack."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.norms import NORMS, NormName
from advlens.data.examples import Examples, Labels
from advlens.data.tokens import Tokens
from advlens.errors import require
from advlens.models.base import TextModel
from advlens.models.classifier import Classifier
from advlens.models.layer_split import split_at_layer
from advlens.text.segments import Text

_CHANGE_SAMPLE_TOKENS = 1024  # finding a token's nearest embedding costs more than attacking it
_DISTANCE_CHUNK_SIZE = 256


def robust_accuracy(
    model: Classifier, texts: Sequence[Text], labels: Labels, attack: EmbeddingAttack, *, layer: int = 0
) -> float:
    """Measure the fraction of texts that are classified correctly, both clean and at every iterate of the attack.

    Args:
        model: The classifier.
        texts: Strings, or pairs of strings.
        labels: A class index or label name for each text.
        attack: The attack, such as `PGD(eps=0.05)`.
        layer: 0 for the word embeddings, or the layer whose output is perturbed, as in `split_at_layer`.

    Returns:
        A fraction in [0, 1].
    """
    examples = model.create_examples(texts, labels)
    return float(compute_robust_mask(split_at_layer(model, layer, examples.tokens), examples, attack).double().mean())


def compute_robust_mask(model: Classifier, examples: Examples, attack: EmbeddingAttack) -> Tensor:
    """Return which of `examples` the attack does not break, shape (examples,), on the CPU."""

    def attack_batch(batch: Tokens, indices: Tensor) -> Tensor:
        return ~attack.perturb(model, batch, examples.labels[indices], stop_on_success=True).success

    return model.map_batches(attack_batch, examples.tokens, f"Attacking at ε = {attack.eps:g}")


def find_minimum_eps(
    model: Classifier, examples: Examples, correct: Tensor, attack: EmbeddingAttack, grid: Sequence[float]
) -> Tensor:
    """Find the smallest ε of `grid` that breaks each example.

    Every example is attacked at `attack.eps`. On either side of that, the radii are tried from the largest down, until
    the attack fails: it is then taken to fail in the smaller balls too. A success takes a step or two and a failure
    takes them all, so this order fails least often.

    Args:
        model: The classifier.
        examples: The texts and their labels.
        correct: Which of them the model classifies correctly, shape (examples,).
        attack: The attack at the headline radius.
        grid: The other radii, in the attack's unit.

    Returns:
        Shape (examples,): 0 where `correct` is false, and infinite where no radius succeeds.
    """
    minimum_eps = torch.where(correct, math.inf, 0.0).double()

    def search_downwards(indices: Tensor, radii: Iterable[float]) -> None:
        for eps in sorted(radii, reverse=True):
            if not len(indices):
                return
            indices = indices[~compute_robust_mask(model, examples[indices], attack.replace_eps(eps))]
            minimum_eps[indices] = eps

    search_downwards(correct.nonzero()[:, 0], {eps for eps in [*grid, attack.eps] if 0 < eps <= attack.eps})
    search_downwards(minimum_eps.isinf().nonzero()[:, 0], {eps for eps in grid if eps > attack.eps})
    return minimum_eps


def compute_token_preserving_radius(model: TextModel, tokens: Tokens, norm: NormName) -> float:
    """Return a radius, in embedding units, below which no perturbation changes the nearest embedding of a token.

    It is the largest ball of `norm` within half of the smallest L2 distance from one of `tokens` to another row.
    """
    embedding_matrix = model.table.detach().float()
    distance = math.inf
    for ids in tokens.ids[tokens.editable].unique().split(_DISTANCE_CHUNK_SIZE):
        if len(ids):
            distances = torch.cdist(embedding_matrix[ids.to(model.device)], embedding_matrix)
            distance = min(distance, float(distances.topk(2, largest=False).values[:, 1].min()))
    diagonal = torch.ones(1, embedding_matrix.shape[1])  # where an L∞ ball extends farthest
    return distance / 2 * float(NORMS[norm].measure_rows(diagonal) / diagonal.norm())


def compute_token_change_rate(model: TextModel, tokens: Tokens, delta: Tensor) -> float:
    """Estimate how often `delta` changes a token's nearest vocabulary embedding (L2 distance).

    Args:
        model: Provides the embedding matrix, shape (vocab_size, embedding_dim).
        tokens: The batch. Special tokens are excluded.
        delta: The perturbation in embedding units, shape (token_count, embedding_dim).

    Returns:
        A fraction in [0, 1], over a strided sample of fewer than 2,048 tokens.
    """
    require(not model.input_layer, f"the hidden states of layer {model.input_layer} have no nearest token")
    token_indices = tokens.editable.cpu().nonzero()[:, 0]
    token_indices = token_indices[:: max(1, len(token_indices) // _CHANGE_SAMPLE_TOKENS)]
    embedding_matrix = model.table
    clean = embedding_matrix[tokens.ids[token_indices].to(model.device)]
    nearest_ids = model.find_nearest_tokens(clean + delta[token_indices].to(model.device))
    # Embeddings are compared rather than ids, because a vocabulary can hold equal rows.
    return float((embedding_matrix[nearest_ids] != clean).any(1).cpu().double().mean())
