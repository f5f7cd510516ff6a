"""Transforms that remove a concept from a hidden layer, fitted on the states of texts and their swapped versions.

A hidden state depends on its context, so word vectors do not give the concept's directions there.
"""

import itertools
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from advlens.bias.counterfactuals import create_counterfactuals
from advlens.bias.leace import LeaceEraser, solve_leace
from advlens.data.examples import Examples
from advlens.data.tokens import Packing, Tokens
from advlens.distributed import map_all_shards
from advlens.errors import NotApplicable
from advlens.linalg import SubspaceFitter
from advlens.models.classifier import Classifier
from advlens.swaps.swapper import Swapper
from advlens.text.segments import Text

MIN_FIT_TEXT_COUNT = 8
# The concept has its own direction at the swapped words, at the first and the last token, where a head reads the text,
# and at all other tokens. One direction for all is dominated by the last kind, and leaves the others intact.
_TOKEN_KIND_COUNT = 4


def create_centred_projection(directions: Tensor, mean: Tensor) -> LeaceEraser:
    """Return the map that sets the coordinates along orthonormal `directions`, (rank, dim), to those of `mean`, (dim,).

    Hidden states have a large mean. Setting a coordinate to zero would shift every text's prediction alike.
    """
    return LeaceEraser(mean, readout=directions.T, correction=directions)


def fit_hidden_erasers(
    model: Classifier, examples: Examples, swappers: Sequence[Swapper], rank: int, text_count: int
) -> dict[str, LeaceEraser]:
    """Fit the transforms `pair subspace` and `LEACE`, which erase what the swaps change in the hidden states.

    Args:
        model: The result of `split_at_layer`.
        examples: Texts to fit on. Their labels are not used.
        swappers: One for each of two or more groups.
        rank: The number of directions that `pair subspace` removes. LEACE removes up to four for each further group.
        text_count: The most texts that are used, among those that a swap changes.

    Raises:
        NotApplicable: The swaps change fewer than 8 texts, or their states span fewer than `rank` directions.
    """
    versions = _tokenize_versions(model, examples, swappers, text_count)
    dim = model.table.shape[1]
    concept_dim = _TOKEN_KIND_COUNT * (len(versions) - 1)
    differences = SubspaceFitter(dim)
    moments = SubspaceFitter(dim + concept_dim + 1)  # of the states, the concept and a constant

    def add_batch(indices: Tensor) -> None:
        first, *others = (tokens.select(indices) for tokens in versions)
        first_states, is_editable = _encode(model, first)
        for group_index, other in enumerate(others):
            first_rows, other_rows, kinds = _align_tokens(first, other)
            is_used = is_editable[first_rows]
            states = torch.stack([first_states[first_rows], _encode(model, other)[0][other_rows]])[:, is_used]
            concept = F.one_hot(kinds[is_used] + _TOKEN_KIND_COUNT * group_index, concept_dim)
            differences.update(states[0] - states[1])
            for sign, rows in zip((1, -1), states, strict=True):
                moments.update(torch.cat([rows, sign * concept, torch.ones(len(rows), 1)], dim=1))

    with model.frozen(), model.cache_weights():
        batches = model.split_batches(versions[0])
        map_all_shards(add_batch, batches, "Fitting erasers", accumulators=[differences, moments])
    differences.all_reduce()
    moments.all_reduce()

    row_count = float(moments.gram[-1, -1])
    if row_count < 2 * rank:
        raise NotApplicable(f"rank is {rank}, but the swaps give only {row_count / 2:.0f} pairs of hidden states")
    mean = moments.gram[-1, :-1] / row_count
    scatter = moments.gram[:-1, :-1] - row_count * mean.outer(mean)
    # With few rows, the unseen directions would seem free to change. Shrinkage leaves the erasure itself exact.
    covariance = scatter[:dim, :dim]
    covariance = covariance + covariance.trace() / row_count * torch.eye(dim)
    erasers = {
        "pair subspace": create_centred_projection(differences.compute_subspace().basis[:rank], mean[:dim]),
        "LEACE": solve_leace(mean[:dim], covariance, scatter[:dim, dim:], concept_norm=row_count**0.5),
    }
    return {method: eraser.to(model.device, torch.float32) for method, eraser in erasers.items()}


def _tokenize_versions(
    model: Classifier, examples: Examples, swappers: Sequence[Swapper], text_count: int
) -> list[Tokens]:
    """Return, for each swapper, its version of the first `text_count` texts that any of them changes."""
    versions: list[list[Text]] = [[] for _ in swappers]
    for indices in torch.arange(len(examples)).split(text_count):
        counterfactuals = create_counterfactuals(model.tokenizer, examples[indices], swappers)
        is_changed = np.stack([counterfactual.swap.changed for counterfactual in counterfactuals]).any(0)
        for texts, counterfactual in zip(versions, counterfactuals, strict=True):
            texts.extend(itertools.compress(counterfactual.swap.texts, is_changed))
        if len(versions[0]) >= text_count:
            break
    if len(versions[0]) < MIN_FIT_TEXT_COUNT:
        raise NotApplicable(
            f"the swaps change {len(versions[0])} of the {len(examples):,} texts to fit on, and erasure at a hidden "
            f"layer needs {MIN_FIT_TEXT_COUNT}"
        )
    return [model.tokenize(texts[:text_count]) for texts in versions]


def _encode(model: Classifier, tokens: Tokens) -> tuple[Tensor, Tensor]:
    """Return the hidden states, (tokens, dim), and which of them affect the logits, (tokens,), on the CPU."""
    parts = model.map_within_memory(lambda part, _: (model.embed(part).cpu(), part.editable.cpu()), tokens)
    states, is_editable = zip(*parts, strict=True)
    return torch.cat(states), torch.cat(is_editable)


def _align_tokens(first: Tokens, second: Tokens) -> tuple[Tensor, Tensor, Tensor]:
    """Pair the tokens of two versions of the same texts. A swapped word may have another number of tokens.

    Returns:
        Each pair's row in `first`, its row in `second`, and its kind, each of shape (pairs,).
    """
    pairs = []
    for first_range, second_range in zip(_get_ranges(first.packing), _get_ranges(second.packing), strict=True):
        first_ids = first.ids[first_range.start : first_range.stop].tolist()
        second_ids = second.ids[second_range.start : second_range.stop].tolist()
        text_pairs = []
        matcher = SequenceMatcher(a=first_ids, b=second_ids, autojunk=False)
        for tag, first_start, first_end, second_start, second_end in matcher.get_opcodes():
            # From the end, because a decoder has read a whole word only at its last token.
            for offset in range(-min(first_end - first_start, second_end - second_start), 0):
                kind = 0 if tag == "equal" else 1
                text_pairs.append([first_range[first_end + offset], second_range[second_end + offset], kind])
        text_pairs[0][2] = text_pairs[0][2] or 2
        text_pairs[-1] = [first_range[-1], second_range[-1], 3]
        pairs += text_pairs
    first_rows, second_rows, kinds = torch.tensor(pairs).unbind(1)
    return first_rows, second_rows, kinds


def _get_ranges(packing: Packing) -> list[range]:
    return list(itertools.starmap(range, itertools.pairwise([0, *packing.host_lengths.cumsum(0).tolist()])))
