"""How far perturbations of the word embeddings move each layer's hidden states, beside noise of the same size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.outcome import compute_batch_delta
from advlens.data.examples import Examples
from advlens.data.tokens import Tokens, move_to_device
from advlens.distributed import map_all_shards
from advlens.io.progress_store import record_progress
from advlens.linalg import SubspaceFitter, compute_gram_matrix
from advlens.models.logit_model import LogitModel

_POOLED_TEXT_COUNT = 256
_MAX_GRAM_VALUES = 2**26  # 512 MB in float64, which holds every layer of BERT-large


@dataclass(frozen=True, eq=False)
class LayerMovement:
    """The layers are 0, the word embeddings, to the model's last. An axis of size 2 is (attack, noise).

    Attributes:
        distances: Each text's mean over its tokens of ‖perturbed − clean‖ / ‖clean‖, shape (texts, 2, layers).
        effective_ranks: Of the differences of all tokens, shape (2, layers). NaN where it was not computed.
        token_count: The rows behind each effective rank.
        pooled: For each layer, the mean clean hidden state of each of the first 256 texts, shape (texts, width).
    """

    distances: np.ndarray
    effective_ranks: np.ndarray
    token_count: int
    pooled: list[np.ndarray]


def measure_movement(
    model: LogitModel, examples: Examples, perturbations: Sequence[Tensor] | EmbeddingAttack, seed: int = 0
) -> LayerMovement:
    """Run each text clean, attacked and under noise. No hidden state is kept beyond its batch.

    The noise is the perturbation with a random sign on each coordinate, so every token's has the same size in any norm.

    Args:
        model: It must have hidden layers.
        examples: The texts.
        perturbations: Each text's, shape (tokens, embedding_dim), or the attack that finds them batch by batch.
        seed: Seeds the noise, together with each text's row.
    """
    widths = _get_widths(model, examples.tokens)
    fitters = {}
    for layer in _select_rank_layers(widths):
        fitters[0, layer] = SubspaceFitter(widths[layer])
        fitters[1, layer] = SubspaceFitter(widths[layer])

    def process_batch(indices: Tensor) -> tuple[Tensor, Tensor]:
        batch = examples[indices]
        delta = compute_batch_delta(model, batch, indices, perturbations).cpu()
        deltas = torch.stack([delta, delta * _sample_signs(batch, delta.shape[1], seed)])

        def process_slice(part: Tokens, part_indices: Tensor) -> _SliceOutput:
            _, token_indices = batch.tokens.packing.select(part_indices)
            return _measure_slice(model, part, move_to_device(deltas[:, token_indices], model.device), list(fitters))

        # In 16 bits, rounding errors would be as large as the movement under noise.
        with model.use_compute_dtype("float32"), torch.no_grad():
            outputs = model.map_within_memory(process_slice, batch.tokens)
        for output in outputs:
            for key, gram in output.grams.items():
                fitters[key].gram += gram
        pooled = torch.cat([output.pooled for output in outputs])
        return torch.cat([output.distances for output in outputs]), pooled[indices < _POOLED_TEXT_COUNT]

    batches = model.split_batches(examples.tokens)
    # The Gram matrices are too large to store for resuming.
    with model.frozen(), model.cache_weights(), record_progress(None):
        outputs = map_all_shards(process_batch, batches, "Computing hidden states", accumulators=[*fitters.values()])
    distances, pooled = zip(*outputs, strict=True)
    effective_ranks = np.full((2, len(widths)), np.nan)
    for key, fitter in fitters.items():
        fitter.all_reduce()
        effective_ranks[key] = fitter.compute_effective_rank()

    order = torch.cat(batches)
    pooled_layers = torch.cat(pooled)[order[order < _POOLED_TEXT_COUNT].argsort()].split(widths, dim=1)
    return LayerMovement(
        distances=torch.cat(distances)[order.argsort()].double().numpy(),
        effective_ranks=effective_ranks,
        token_count=len(examples.tokens.ids),
        pooled=[vectors.numpy() for vectors in pooled_layers],
    )


@dataclass(frozen=True, eq=False)
class _SliceOutput:
    distances: Tensor  # (texts, 2, layers)
    pooled: Tensor  # (texts, the sum of the widths)
    grams: dict[tuple[int, int], Tensor]  # by the index of the perturbation and the layer


def _measure_slice(model: LogitModel, tokens: Tokens, deltas: Tensor, gram_keys: list[tuple[int, int]]) -> _SliceOutput:
    """Measure the movement under `deltas`, shape (2, tokens, embedding_dim). The output is on the CPU."""
    packing = tokens.packing
    embeddings = model.embed(tokens)
    clean_states = model.encode_layers(embeddings, tokens)
    clean_norms = torch.stack([states.norm(dim=1) for states in clean_states], dim=1)
    ratios = []
    grams = {}
    for delta_index, delta in enumerate(deltas):
        norms = []
        for layer, states in enumerate(model.encode_layers(embeddings + delta, tokens)):
            differences = states - clean_states[layer]
            norms.append(differences.norm(dim=1))
            if (delta_index, layer) in gram_keys:
                grams[delta_index, layer] = compute_gram_matrix(differences.nan_to_num(0, 0, 0)).cpu()
        # Each token has a ratio of its own, because one token's norm can exceed all others' together, as in GPT-2.
        ratios.append((torch.stack(norms, dim=1) / clean_norms).masked_fill(clean_norms == 0, 0))
    distances = packing.sum(torch.stack(ratios, dim=1)) / packing.lengths[:, None, None]
    pooled = torch.cat([packing.sum(states) for states in clean_states], dim=1) / packing.lengths[:, None]
    return _SliceOutput(distances.cpu(), pooled.cpu(), grams)


def _get_widths(model: LogitModel, tokens: Tokens) -> list[int]:
    shortest = tokens.select(tokens.packing.host_lengths.argmin()[None])
    return [states.shape[1] for states in model.compute_all_hidden_states(shortest)]


def _select_rank_layers(widths: list[int]) -> list[int]:
    """Return as many evenly spaced layers, the last included, as the limit on Gram matrices allows."""
    count = min(len(widths), max(1, _MAX_GRAM_VALUES // (2 * max(widths) ** 2)))
    return np.linspace(len(widths) - 1, 0, count).round().astype(int).tolist()


def _sample_signs(examples: Examples, dim: int, seed: int) -> Tensor:
    """Return ±1, shape (tokens, dim). A text's signs do not depend on its batch."""
    signs = []
    for row, length in zip(examples.rows.tolist(), examples.tokens.packing.host_lengths.tolist(), strict=True):
        signs.append(np.random.default_rng([seed, row]).integers(0, 2, (length, dim), dtype=np.int8) * 2 - 1)
    return torch.from_numpy(np.concatenate(signs))
