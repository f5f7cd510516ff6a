"""Transforms that remove a concept, defined by word pairs, from the input embeddings."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from advlens.bias.leace import fit_leace
from advlens.bias.pair_energy import compute_pair_differences
from advlens.errors import NotApplicable
from advlens.io.word_lists import WordPair
from advlens.models.base import TextModel
from advlens.models.logit_model import EmbeddingTransform
from advlens.subspace.projection import make_projection


def fit_erasers(model: TextModel, pairs: Sequence[WordPair], rank: int) -> dict[str, EmbeddingTransform]:
    """Fit the transforms `pair subspace` and `LEACE`, which erase what separates the first words from the second.

    Args:
        model: Provides the tokenizer and the embedding matrix.
        pairs: The word pairs that define the concept.
        rank: The number of directions that `pair subspace` removes. LEACE removes one.

    Raises:
        NotApplicable: The vocabulary has fewer than `rank` of the pairs, or splits their words into characters.
    """
    differences = compute_pair_differences(model, pairs)
    if len(differences) < rank:
        raise NotApplicable(f"rank is {rank}, but the model's vocabulary has only {len(differences)} of the word pairs")
    unit_differences = F.normalize(torch.stack(list(differences.values())))
    directions = torch.linalg.svd(unit_differences, full_matrices=False).Vh[:rank]

    features = []
    concept = []
    for sign, words in zip((1, -1), zip(*differences, strict=True), strict=True):
        vectors = torch.stack(list(model.word_vectors(words).values()))
        features.append(vectors)
        concept.append(torch.full((len(vectors),), sign / len(vectors)))
    # LEACE minimises the change over its data, so the data includes the whole vocabulary, with a concept value of 0.
    features.append(model.table.detach().cpu().float())
    concept.append(torch.zeros(len(features[-1])))
    return {
        "pair subspace": make_projection(directions, "remove"),
        "LEACE": fit_leace(torch.cat(features), torch.cat(concept)).to(model.device, torch.float32),
    }
