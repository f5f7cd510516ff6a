"""The SVD of the perturbations, gradients or embeddings of many texts."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.gradients import compute_margin_gradient
from advlens.attacks.outcome import AttackOutcome
from advlens.data.examples import Examples, Labels
from advlens.data.tokens import Tokens, move_to_device
from advlens.distributed import map_all_shards
from advlens.errors import require
from advlens.linalg import Subspace, SubspaceFitter, decompose_gram_matrix
from advlens.models.base import TextModel
from advlens.models.classifier import Classifier
from advlens.models.layer_split import split_at_layer
from advlens.models.logit_model import LogitModel
from advlens.text.segments import Text

_KEPT_TEXT_COUNT = 32


@dataclass(frozen=True, eq=False)
class Perturbations:
    """What is kept of an attack on many texts. All but `grams` is on the CPU.

    Only `folds` and `success` grow with the number of texts.

    Attributes:
        grams: For each fold, the Gram matrices of the perturbations of two random halves of its texts, (2, dim, dim).
        folds: The fold of each text, shape (texts,).
        success: Whether the attack broke each text, shape (texts,).
        kept: The first few texts.
        delta: Their perturbations in embedding units, shape (tokens of `kept`, dim), zero at special tokens.
        layer: The attacked layer. Above 0, special tokens are perturbed too.
    """

    grams: dict[int, Tensor]
    folds: Tensor
    success: Tensor
    kept: Examples
    delta: Tensor
    layer: int = 0

    @cached_property
    def subspace(self) -> Subspace:
        """The SVD of the perturbations of all tokens."""
        return decompose_gram_matrix(self._sum_folds().sum(0), self.layer)

    @cached_property
    def halves(self) -> tuple[Subspace, Subspace]:
        """The same for two random halves of the texts. Their disagreement is the sampling noise."""
        first_gram, second_gram = self._sum_folds()
        return decompose_gram_matrix(first_gram, self.layer), decompose_gram_matrix(second_gram, self.layer)

    def exclude_folds(self, excluded_folds: Collection[int]) -> Perturbations:
        """Return the perturbations of the texts in all other folds. No text is attacked again."""
        is_included = ~torch.isin(self.folds, torch.tensor(list(excluded_folds)))
        kept_indices = is_included[: len(self.kept)].nonzero()[:, 0]
        _, token_indices = self.kept.tokens.packing.select(kept_indices)
        return Perturbations(
            grams={fold: gram for fold, gram in self.grams.items() if fold not in excluded_folds},
            folds=self.folds[is_included],
            success=self.success[is_included],
            kept=self.kept[kept_indices],
            delta=self.delta[token_indices],
            layer=self.layer,
        )

    def _sum_folds(self) -> Tensor:
        first_gram, *other_grams = self.grams.values()
        return sum(other_grams, start=first_gram)


def collect_perturbations(
    model: LogitModel,
    examples: Examples,
    attack: EmbeddingAttack,
    kept_count: int = _KEPT_TEXT_COUNT,
    *,
    folds: Tensor | None = None,
    outcome: AttackOutcome | None = None,
) -> Perturbations:
    """Attack all `examples`, and keep the SVD of the perturbations and those of the first `kept_count` texts.

    With `folds`, the fold of each text, shape (texts,), `Perturbations.exclude_folds` can leave out any of them. With
    the `outcome` of this attack on `examples`, no text is attacked again.
    """
    require(attack.eps > 0, "eps is 0, so there are no perturbations to take the SVD of")
    dim = model.table.shape[1]
    if folds is None:
        folds = torch.zeros(len(examples), dtype=torch.int64)
    distinct_folds, fold_indices = folds.unique(return_inverse=True)
    fitters = [SubspaceFitter(dim) for _ in range(2 * len(distinct_folds))]
    half_indices = torch.randperm(len(examples), generator=torch.Generator().manual_seed(0)) % 2
    fitter_indices = 2 * fold_indices + half_indices

    def attack_batch(indices: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        tokens = examples.tokens.select(indices)
        if outcome is None:
            result = attack.perturb(model, tokens, examples.labels[indices])
            batch_delta, batch_success = result.delta, result.success
        else:
            batch_delta = torch.cat([outcome.deltas[index] for index in indices.tolist()]).to(model.device)
            batch_success = outcome.success[indices]
        for fitter_index, fitter in enumerate(fitters):
            token_indices = (fitter_indices[indices] == fitter_index)[tokens.packing.example_indices].nonzero()[:, 0]
            fitter.update(batch_delta.index_select(0, move_to_device(token_indices, model.device)))
        kept_deltas = {}
        for index, delta in zip(indices.tolist(), batch_delta.split(tokens.packing.lengths.tolist()), strict=True):
            if index < kept_count:
                kept_deltas[index] = delta.to("cpu", copy=True)
        return batch_success.cpu(), kept_deltas

    batches = model.split_batches(examples.tokens)
    with model.frozen(), model.cache_weights():
        outputs = map_all_shards(attack_batch, batches, "Collecting perturbations", accumulators=fitters)
    success = torch.empty(len(examples), dtype=torch.bool)
    deltas: dict[int, Tensor] = {}
    for indices, (batch_success, kept_deltas) in zip(batches, outputs, strict=True):
        success[indices] = batch_success
        deltas |= kept_deltas
    for fitter in fitters:
        fitter.all_reduce()
    grams = torch.stack([fitter.gram for fitter in fitters]).split(2)
    return Perturbations(
        grams=dict(zip(distinct_folds.tolist(), grams, strict=True)),
        folds=folds,
        success=success,
        kept=examples[torch.arange(len(deltas))],
        delta=torch.cat([deltas[index] for index in range(len(deltas))]),
        layer=model.input_layer,
    )


def fit_subspace(
    model: Classifier, texts: Sequence[Text], labels: Labels, attack: EmbeddingAttack, *, layer: int = 0
) -> Subspace:
    """Take the uncentred SVD of the attack's perturbations of every token of every text.

    Args:
        model: The classifier.
        texts: Strings, or pairs of strings.
        labels: A class index or label name for each text.
        attack: The attack, such as `PGD(eps=0.05)`.
        layer: 0 for the word embeddings, or the layer whose output is perturbed, as in `split_at_layer`.

    Returns:
        A basis of shape (embedding_dim, embedding_dim), strongest direction first, and its singular values.
    """
    examples = model.create_examples(texts, labels)
    return collect_perturbations(split_at_layer(model, layer, examples.tokens), examples, attack).subspace


def fit_gradient_subspace(model: LogitModel, examples: Examples) -> Subspace:
    """Take the SVD of the raw gradient. Unlike an attack, it gives more weight to the tokens that matter more."""
    fitter = SubspaceFitter(model.table.shape[1])

    def add_batch(indices: Tensor) -> None:
        tokens = examples.tokens.select(indices)
        gradient = compute_margin_gradient(model, tokens, examples.labels[indices]).nan_to_num(0, 0, 0)
        fitter.update(gradient * model.mark_editable(tokens.to(model.device)).editable[:, None])

    with model.frozen(), model.cache_weights():
        map_all_shards(add_batch, model.split_batches(examples.tokens), "Collecting gradients", accumulators=[fitter])
    fitter.all_reduce()
    return fitter.compute_subspace(model.input_layer)


def fit_embedding_subspace(model: TextModel, tokens: Tokens) -> Subspace:
    """Take the SVD of the embeddings of `tokens`: the control for "any strong direction would do"."""
    if model.input_layer:
        return _fit_hidden_subspace(model, tokens)
    ids, counts = tokens.ids[tokens.editable].unique(return_counts=True)
    fitter = SubspaceFitter(model.table.shape[1])
    fitter.update(model.table[ids].cpu() * counts.double().sqrt()[:, None])
    return fitter.compute_subspace()


def _fit_hidden_subspace(model: TextModel, tokens: Tokens) -> Subspace:
    fitter = SubspaceFitter(model.table.shape[1])

    def select_states(part: Tokens, _: Tensor) -> Tensor:
        return model.embed(part) * part.editable[:, None]

    def add_batch(indices: Tensor) -> None:
        fitter.update(torch.cat(model.map_within_memory(select_states, tokens.select(indices))))

    with model.frozen(), model.cache_weights():
        map_all_shards(add_batch, model.split_batches(tokens), "Collecting hidden states", accumulators=[fitter])
    fitter.all_reduce()
    return fitter.compute_subspace(model.input_layer)
