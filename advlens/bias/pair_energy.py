"""The distribution of word-pair differences over a basis, and its null distribution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from advlens.bias.coverage import check_vocabulary, get_pair_words
from advlens.bias.null import MatchedWords
from advlens.errors import NotApplicable
from advlens.io.word_lists import WordPair
from advlens.models.base import TextModel
from advlens.statistics import ALPHA, compute_null_p_value


@dataclass(frozen=True, eq=False)
class PairEnergy:
    """An energy is a squared coordinate of a pair's unit difference vector, so a pair's energies sum to 1.

    Attributes:
        pairs: The measured pairs.
        skipped: The pairs that have an unknown word, or whose words have the same embedding.
        energies: Shape (pairs, dim).
        null: For each draw, the mean energies of as many matched random pairs, shape (draws, dim).
    """

    pairs: list[WordPair]
    skipped: list[WordPair]
    energies: Tensor
    null: Tensor

    @property
    def profile(self) -> Tensor:
        """The mean energy in each direction, shape (dim,)."""
        return self.energies.mean(0)

    def compute_top_energy(self, k: int) -> float:
        """Return the mean energy in the first `k` directions."""
        return float(self.profile[:k].sum())

    def compute_null_top_energies(self, k: int) -> np.ndarray:
        """Return each draw's energy in the first `k` directions, shape (draws,)."""
        return self.null[:, :k].sum(1).numpy()

    def compute_p_value(self, k: int) -> float:
        """Test whether the first `k` directions hold more energy than for random pairs (one-sided)."""
        return compute_null_p_value(self.compute_top_energy(k), self.compute_null_top_energies(k))


def summarize_null(draws: np.ndarray) -> dict[str, float]:
    """Return the mean and the central 95% range of `draws` as the columns `null`, `null_low` and `null_high`."""
    low, high = np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2])
    return {"null": float(draws.mean()), "null_low": float(low), "null_high": float(high)}


def compute_pair_differences(model: TextModel, pairs: Sequence[WordPair]) -> dict[WordPair, Tensor]:
    """Return each pair's embedding difference, shape (dim,), on the CPU, if it exists and is not zero.

    Raises:
        NotApplicable: No pair has a difference, or the vocabulary splits the words into characters.
    """
    words = get_pair_words(pairs)
    check_vocabulary(model.tokenizer, words)
    vectors = model.word_vectors(words)
    differences = {}
    for first, second in pairs:
        if first in vectors and second in vectors and not torch.equal(vectors[first], vectors[second]):
            differences[first, second] = vectors[first] - vectors[second]
    if not differences:
        raise NotApplicable("the model's vocabulary has none of the word pairs")
    return differences


def compute_pair_energy(
    model: TextModel,
    basis: Tensor,
    pairs: Sequence[WordPair],
    matched_words: MatchedWords,
    draw_count: int = 2000,
    seed: int = 0,
) -> PairEnergy:
    """Measure the energies of `pairs`, and of random lists in which a recurring word has one substitute throughout.

    Args:
        model: Provides the tokenizer and the embedding matrix.
        basis: A complete orthonormal basis on the CPU, one direction per row, shape (dim, dim).
        pairs: The word pairs. If `compute_pair_differences` refuses them, its `NotApplicable` propagates.
        matched_words: Samples the substitutes.
        draw_count: The number of random lists.
        seed: Seeds them.
    """
    differences = compute_pair_differences(model, pairs)
    substitute_ids = {}
    for word_index, word in enumerate(get_pair_words(differences)):
        rng = np.random.default_rng([seed, word_index])
        substitute_ids[word] = torch.from_numpy(matched_words.sample_token_ids(word, draw_count, rng))
    with torch.autocast(model.device.type, enabled=False):
        energies = (F.normalize(torch.stack(list(differences.values()))) @ basis.T).square()
        null = _compute_null_energies(model.table.detach(), basis, list(differences), substitute_ids)
    skipped = [pair for pair in pairs if pair not in differences]
    return PairEnergy(pairs=list(differences), skipped=skipped, energies=energies, null=null)


def _compute_null_energies(
    embedding_matrix: Tensor, basis: Tensor, pairs: list[WordPair], substitute_ids: dict[str, Tensor]
) -> Tensor:
    """Return the mean energies of each random list, shape (draws, dim), computed on the matrix's device."""
    device = embedding_matrix.device
    flat_ids = [token_ids.flatten() for token_ids in substitute_ids.values()]
    unique_ids, inverse = torch.cat(flat_ids).unique(return_inverse=True)
    # The draws repeat tokens, so each distinct token is rotated into the basis once.
    coordinates = embedding_matrix[unique_ids.to(device)].float() @ basis.to(device).T
    coordinate_indices = {}
    for word, indices in zip(substitute_ids, inverse.to(device).split(list(map(len, flat_ids))), strict=True):
        coordinate_indices[word] = indices.view(substitute_ids[word].shape)

    draw_count = len(coordinate_indices[pairs[0][0]])
    energy_sums = coordinates.new_zeros(draw_count, len(basis))
    for first, second in pairs:
        differences = F.embedding_bag(coordinate_indices[first], coordinates, mode="mean")
        differences -= F.embedding_bag(coordinate_indices[second], coordinates, mode="mean")
        energy_sums += F.normalize(differences).square_()
    # A draw with the same substitute for both words adds zero, so the row sum is the number of valid pairs.
    return (energy_sums / energy_sums.sum(1, keepdim=True)).nan_to_num(1 / len(basis)).cpu()
