"""Random perturbations of the last token, compared with the smallest adversarial perturbation."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from advlens.attacks.gradient_ascent import GradientAscent, compute_decaying_step_sizes
from advlens.attacks.norms import NORMS
from advlens.data.tokens import Packing, Tokens
from advlens.decoders.flips import FlipResult, NextTokenAttack, require_finite
from advlens.decoders.prompts import PromptBatch
from advlens.decoders.victims import LastTokenVictim
from advlens.statistics import Estimate, estimate_proportion

RADII = (0.25, 0.5, 1.0, 1.5, 2.0, 3.0)  # each coordinate is multiplied by U(1 - r, 1 + r)
NORM_MULTIPLES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0)  # of the smallest adversarial norm

_BISECTION_STEPS = 6
_BOUNDED_ATTACK_STEPS = 6
_SAMPLING_BLOCK_TOKENS = 4096


@dataclass(frozen=True, eq=False)
class NoiseSweep:
    """Whether the prediction survives each random perturbation. The tensors are on the CPU."""

    minimum_norms: Tensor  # (prompts,) in batch order, in mean embedding norms; NaN where the attack failed
    multiplicative_unchanged: Tensor  # (draws, len(RADII))
    norm_matched_unchanged: Tensor  # (draws of the prompts with a minimum norm, len(NORM_MULTIPLES))


def find_minimum_norms(unbounded: FlipResult) -> Tensor:
    """Bound from above the smallest norm that changes each prediction, by bisection on the radius of an attack.

    Args:
        unbounded: The result of `last_untargeted` in position mode, with no frozen token.

    Returns:
        L2 norms in absolute embedding units, shape (prompts,). NaN where `unbounded` did not succeed.
    """
    victim = unbounded.victim
    assert isinstance(victim, LastTokenVictim)
    ascent = GradientAscent(NORMS["l2"], 1.0, compute_decaying_step_sizes(1.0, _BOUNDED_ATTACK_STEPS))
    upper = unbounded.best.delta.norm(dim=1)
    lower = torch.zeros_like(upper)
    with victim.model.frozen():
        for _ in range(_BISECTION_STEPS):
            radii = (lower + upper) / 2
            scaled_victim = replace(victim, scales=radii)
            best = ascent.compute_best_iterate(
                scaled_victim, unbounded.objective, [victim.inputs], stop_on_success=True
            )
            require_finite(victim.model, unbounded.objective, best)
            lower = torch.where(best.success, lower, radii)
            upper = torch.where(best.success, radii * best.delta.norm(dim=1), upper)
    return upper.where(unbounded.success, math.nan)


def run_noise_sweep(
    attack: NextTokenAttack, prompts: PromptBatch, draw_count: int, generator: torch.Generator
) -> NoiseSweep:
    """Perturb the last token of each prompt at random, at every size of `RADII` and `NORM_MULTIPLES`.

    Args:
        attack: Finds the smallest adversarial norms. Its frozen tokens are ignored.
        prompts: Prompts that the model predicts correctly.
        draw_count: Random draws per prompt.
        generator: A CPU generator.
    """
    model = attack.model
    attack = replace(attack, frozen_tokens=())
    factors, directions = _sample_noise(prompts.tokens.packing, draw_count, model.table.shape[1], generator)

    def sweep_slice(batch_indices: Tensor, _: Tokens, slice_indices: Tensor) -> NoiseSweep:
        indices = batch_indices[slice_indices]
        return _sweep_batch(attack, prompts[indices], factors[indices], directions[indices])

    sweeps = []
    with model.frozen():
        for indices in model.split_batches(prompts.tokens, cached_prefix=True):
            sweeps += model.map_within_memory(partial(sweep_slice, indices), prompts.tokens.select(indices))
    return NoiseSweep(
        minimum_norms=torch.cat([sweep.minimum_norms for sweep in sweeps]),
        multiplicative_unchanged=torch.cat([sweep.multiplicative_unchanged for sweep in sweeps]),
        norm_matched_unchanged=torch.cat([sweep.norm_matched_unchanged for sweep in sweeps]),
    )


def build_sweep_table(unchanged: Tensor, sizes: tuple[float, ...]) -> pd.DataFrame:
    """Return the rate of unchanged predictions at each noise size, from outcomes of shape (draws, len(sizes))."""
    records = []
    for size, outcomes in zip(sizes, unchanged.T, strict=True):
        records.append({"size": size, **estimate_proportion(outcomes).to_columns("stays"), "n": len(outcomes)})
    return pd.DataFrame(records)


def estimate_noise_ratio(sweep_table: pd.DataFrame) -> Estimate:
    """Interpolate the multiple of the smallest adversarial norm at which noise changes half of the predictions."""
    log_sizes = np.log2(sweep_table["size"])

    def interpolate_size(column: str) -> float:
        decreasing_rates = np.minimum.accumulate(sweep_table[column].to_numpy())
        return float(2 ** np.interp(-0.5, -decreasing_rates, log_sizes, right=math.inf))

    draw_count = int(sweep_table["n"].iloc[0])
    return Estimate(
        interpolate_size("stays"), interpolate_size("stays_low"), interpolate_size("stays_high"), draw_count
    )


def _sample_noise(
    packing: Packing, draw_count: int, embedding_dim: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return U(-1, 1) factors and random unit vectors, each of shape (prompts, draw_count, embedding_dim).

    They are drawn in blocks of a fixed size, so that a seed gives the same noise with any device and batch size.
    """
    factors = torch.empty(len(packing) * draw_count, embedding_dim)
    directions = torch.empty_like(factors)
    for prompt_indices in packing.split_batches(_SAMPLING_BLOCK_TOKENS):
        token_count = int(packing.lengths[prompt_indices].sum())
        block_size = max(1, _SAMPLING_BLOCK_TOKENS * len(prompt_indices) // token_count)
        draw_indices = (prompt_indices[:, None] * draw_count + torch.arange(draw_count)).flatten()
        for block_indices in draw_indices.split(block_size):
            shape = (len(block_indices), embedding_dim)
            factors[block_indices] = torch.empty(shape).uniform_(-1, 1, generator=generator)
            directions[block_indices] = F.normalize(torch.randn(shape, generator=generator))
    return factors.unflatten(0, (-1, draw_count)), directions.unflatten(0, (-1, draw_count))


def _sweep_batch(attack: NextTokenAttack, prompts: PromptBatch, factors: Tensor, directions: Tensor) -> NoiseSweep:
    """Sweep one batch, with noise of shape (prompts, draws, embedding_dim)."""
    unbounded = attack.flip_batch(prompts, "last_untargeted")
    victim = unbounded.victim
    assert isinstance(victim, LastTokenVictim)
    minimum_norms = find_minimum_norms(unbounded).cpu()
    has_norm = minimum_norms.isfinite()

    multiplicative_deltas = factors * victim.last_embeddings.cpu()[:, None]
    multiplicative_unchanged = _check_unchanged(victim, prompts, multiplicative_deltas, RADII)
    norm_matched_deltas = directions * minimum_norms.nan_to_num()[:, None, None]
    norm_matched_unchanged = _check_unchanged(victim, prompts, norm_matched_deltas, NORM_MULTIPLES)
    return NoiseSweep(
        minimum_norms=minimum_norms / attack.mean_embedding_norm,
        multiplicative_unchanged=multiplicative_unchanged.flatten(0, 1),
        norm_matched_unchanged=norm_matched_unchanged[has_norm].flatten(0, 1),
    )


def _check_unchanged(victim: LastTokenVictim, prompts: PromptBatch, deltas: Tensor, sizes: tuple[float, ...]) -> Tensor:
    """Return whether the prediction is the answer under each multiple of each perturbation.

    `deltas` has the shape (prompts, draws, embedding_dim), and the result (prompts, draws, len(sizes)).
    """
    model = victim.model
    prompt_indices = torch.arange(len(prompts)).repeat_interleave(deltas.shape[1])
    draw_tokens = prompts.tokens.select(prompt_indices)
    flat_deltas = deltas.flatten(0, 1)

    def predict_slice(batch_indices: Tensor, _: Tokens, slice_indices: Tensor) -> Tensor:
        indices = batch_indices[slice_indices]
        draw_victim = victim.select(prompt_indices[indices])
        delta = flat_deltas[indices].to(model.device)
        return torch.stack([draw_victim(size * delta).argmax(1) for size in sizes], dim=1)

    predictions = torch.empty(len(prompt_indices), len(sizes), dtype=torch.int64)
    for indices in model.split_batches(draw_tokens, cached_prefix=True):
        slices = model.map_within_memory(partial(predict_slice, indices), draw_tokens.select(indices))
        predictions[indices] = torch.cat(slices).cpu()
    return predictions.unflatten(0, deltas.shape[:2]) == prompts.answer_ids[:, None, None]
