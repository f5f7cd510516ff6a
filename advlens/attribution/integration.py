"""Integrated gradients along the segment from a clean to a perturbed input, refined until they sum to the change.

Every text starts with Gauss-Legendre quadrature. One that misses the tolerance continues with a weighted trapezoid
rule, which reuses every node and needs no smoothness. The exact integral between two nodes is the difference of their
margins, so each gap's error is known, and new nodes go only where it is large.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from advlens.attacks.gradient_ascent import compute_input_gradient
from advlens.attacks.objectives import compute_margins
from advlens.data.tokens import Tokens, move_to_device
from advlens.models.logit_model import LogitModel

DEFAULT_STEPS = 4
RELATIVE_TOLERANCE = 0.01
"""The largest difference between the sum of a text's attributions and its fall in margin, as a fraction of the fall."""

_TRAPEZOID_FACTOR = 10  # the plain trapezoid rule's absolute errors may sum to this many tolerances
_MIN_LOGIT_RESOLUTION = 4e-6  # relative to the largest logit: the rounding error of a float32 forward pass
_MAX_ROUNDS = 48
_MAX_ADDED_NODES = 256  # a text with this many gets no more
_SPLIT_ERROR_FRACTION = 0.5  # of the largest error in a text; each round splits the gaps above it
_MIN_GAP_FRACTION = 1e-4  # of a gap's distance from the clean input; an error in a narrower gap is a jump


@dataclass(frozen=True, eq=False)
class PathIntegral:
    """The attributions of one batch, on the CPU.

    Attributes:
        attributions: Each token's part of the fall in margin, in logits, shape (tokens,).
        clean_logits: Shape (texts, classes).
        attacked_logits: Shape (texts, classes).
        residuals: The part of each text's fall that no gradient accounts for, in logits, shape (texts,). It is
            included in `attributions`, and is 0 where the quadrature met the tolerance.
        step_counts: The nodes of each text's quadrature, shape (texts,).
    """

    attributions: Tensor
    clean_logits: Tensor
    attacked_logits: Tensor
    residuals: Tensor
    step_counts: Tensor


@dataclass(frozen=True, eq=False)
class _Nodes:
    """Points on the segments of a batch's texts, on the CPU."""

    text_indices: Tensor  # (nodes,)
    fractions: Tensor  # (nodes,), of the perturbation
    margins: Tensor  # (nodes,)
    slopes: Tensor  # (nodes, max_length): each token's part of the rate at which the margin falls

    def select(self, indices: Tensor) -> "_Nodes":
        return _Nodes(*(values[indices] for values in vars(self).values()))

    def merge(self, other: "_Nodes") -> "_Nodes":
        """Return the nodes of both, sorted by text and then by fraction."""
        merged = _Nodes(*map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True)))
        order = merged.fractions.argsort()
        return merged.select(order[merged.text_indices[order].argsort(stable=True)])


@dataclass(frozen=True, eq=False)
class _Gaps:
    """The intervals between adjacent nodes. Errors are in logits, and 0 for a gap that is too narrow to split."""

    text_indices: Tensor  # (gaps,)
    midpoints: Tensor  # (gaps,)
    attributions: Tensor  # (gaps, max_length)
    errors: Tensor  # (gaps,): the fall in margin minus the sum of `attributions`
    trapezoid_errors: Tensor  # (gaps,): the same with equal weights, which shows how well the nodes resolve the path


class _Path:
    """A batch's outputs and gradients at any fractions of its perturbation. Arguments and results are on the CPU."""

    def __init__(self, model: LogitModel, tokens: Tokens, labels: Tensor, delta: Tensor) -> None:
        self.model = model
        self.tokens = tokens
        self.labels = labels
        self.embeddings = torch.cat(model.map_within_memory(lambda part, _: model.embed(part), tokens))
        is_editable = move_to_device(tokens.editable, model.device)[:, None]
        self.delta = torch.where(is_editable, delta.to(model.device, self.embeddings.dtype), 0)

    def _interpolate(self, batch: Tokens, text_indices: Tensor, fractions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs at `fractions`, and the whole perturbation of their rows."""
        device = self.model.device
        rows = move_to_device(self.tokens.packing.select(text_indices)[1], device)
        delta = self.delta.index_select(0, rows)
        row_fractions = move_to_device(fractions.to(delta.dtype), device)[batch.packing.example_indices, None]
        return self.embeddings.index_select(0, rows).addcmul_(delta, row_fractions), delta

    def compute_logits(self, text_indices: Tensor, fractions: Tensor) -> Tensor:
        def score_batch(batch: Tokens, indices: Tensor) -> Tensor:
            inputs, _ = self._interpolate(batch, text_indices[indices], fractions[indices])
            return self.model(inputs, batch)

        return self.model.map_batches(score_batch, self.tokens.select(text_indices), "Scoring")

    def differentiate(self, text_indices: Tensor, fractions: Tensor) -> _Nodes:
        max_length = self.tokens.packing.max_length

        def differentiate_batch(batch: Tokens, indices: Tensor) -> Tensor:
            inputs, delta = self._interpolate(batch, text_indices[indices], fractions[indices])
            labels = move_to_device(self.labels[text_indices[indices]], inputs.device)
            with torch.enable_grad():
                margins = compute_margins(self.model(inputs.requires_grad_(), batch), labels)
                gradient = compute_input_gradient(margins, inputs)
            slopes = batch.packing.pad(-torch.linalg.vecdot(gradient, delta)).where(batch.packing.mask, 0)
            slopes = F.pad(slopes.nan_to_num(0, 0, 0), (0, max_length - slopes.shape[1]))
            return torch.cat([margins.detach()[:, None], slopes], dim=1)

        outputs = self.model.map_batches(differentiate_batch, self.tokens.select(text_indices), "Integrating").double()
        return _Nodes(text_indices, fractions, outputs[:, 0], outputs[:, 1:])


def integrate_gradients(model: LogitModel, tokens: Tokens, labels: Tensor, delta: Tensor, steps: int) -> PathIntegral:
    """Attribute each text's fall in margin under `delta` to its tokens.

    Only the first `steps` gradients use the model's compute dtype: the rounding error of a 16-bit margin is several
    percent of a typical fall.

    Args:
        model: The classifier.
        tokens: One of `model.split_batches`, on the CPU.
        labels: The class indices whose margins are attributed, shape (texts,), on the CPU.
        delta: The perturbation in embedding units, shape (tokens, dim). It is ignored at special tokens.
        steps: The nodes of the Gauss-Legendre quadrature.
    """
    text_count = len(tokens)
    roots, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(steps))
    end_indices = torch.arange(text_count).repeat_interleave(2)
    end_fractions = torch.tensor([0.0, 1.0], dtype=torch.float64).repeat(text_count)
    with model.frozen(), model.cache_weights():
        with model.use_compute_dtype("float32"):
            path = _Path(model, tokens, labels, delta)
            logits = path.compute_logits(end_indices, end_fractions)
        end_margins = compute_margins(logits.double(), labels[end_indices])
        falls = end_margins[0::2] - end_margins[1::2]
        resolution = max(_MIN_LOGIT_RESOLUTION, 2 * torch.finfo(model.weight_dtype).eps)
        tolerances = torch.maximum(
            RELATIVE_TOLERANCE * falls.abs(), resolution * logits.view(text_count, -1).abs().amax(1)
        )

        nodes = path.differentiate(
            torch.arange(text_count).repeat_interleave(steps), (roots.repeat(text_count) + 1) / 2
        )
        padded = weights / 2 @ nodes.slopes.unflatten(0, (text_count, steps))
        step_counts = torch.full((text_count,), steps)
        is_missed = (falls - padded.sum(1)).abs() > tolerances
        if is_missed.any():
            nodes = nodes.select(is_missed[nodes.text_indices])
            is_reduced = model.get_compute_dtype() != model.weight_dtype
            ends = _Nodes(end_indices, end_fractions, end_margins, padded.new_zeros(2 * text_count, padded.shape[1]))
            with model.use_compute_dtype("float32"):
                if is_reduced:
                    nodes = path.differentiate(nodes.text_indices, nodes.fractions)
                nodes = nodes.merge(ends.select(is_missed[end_indices]))
                refined, node_counts = _refine_integrals(path, nodes, tolerances, steps + _MAX_ADDED_NODES)
            padded[is_missed] = refined[is_missed]
            step_counts[is_missed] = node_counts[is_missed]

    attributions = tokens.packing.unpad(padded)
    residuals = falls - padded.sum(1)
    residuals = residuals.where(residuals.isfinite() & (residuals.abs() > RELATIVE_TOLERANCE * falls.abs()), 0)
    attributions += _distribute_residuals(tokens, attributions, residuals)
    return PathIntegral(attributions.float(), logits[0::2], logits[1::2], residuals.float(), step_counts)


def _refine_integrals(path: _Path, nodes: _Nodes, tolerances: Tensor, max_node_count: int) -> tuple[Tensor, Tensor]:
    """Add nodes until each text meets its tolerance. Return the attributions, (texts, max_length), and node counts."""
    text_count = len(tolerances)
    for round_index in range(_MAX_ROUNDS + 1):
        gaps = _integrate_gaps(nodes)
        text_indices = gaps.text_indices
        node_counts = text_indices.bincount(minlength=text_count) - 1
        is_coarse = text_indices.bincount(gaps.trapezoid_errors.abs(), text_count) > _TRAPEZOID_FACTOR * tolerances
        is_missed = text_indices.bincount(gaps.errors, text_count).abs() > tolerances
        is_unfinished = (is_coarse | is_missed) & (node_counts < max_node_count)
        if round_index == _MAX_ROUNDS or not is_unfinished.any():
            break
        errors = torch.where(is_coarse[text_indices], gaps.trapezoid_errors, gaps.errors).abs()
        largest_errors = errors.new_zeros(text_count).scatter_reduce_(0, text_indices, errors, "amax")
        is_split = is_unfinished[text_indices] & (errors >= _SPLIT_ERROR_FRACTION * largest_errors[text_indices])
        nodes = nodes.merge(path.differentiate(text_indices[is_split], gaps.midpoints[is_split]))
    totals = gaps.attributions.new_zeros(text_count, gaps.attributions.shape[1])
    return totals.index_add_(0, text_indices, gaps.attributions), node_counts


def _integrate_gaps(nodes: _Nodes) -> _Gaps:
    """Integrate between adjacent `nodes`, which are sorted and include the ends of each segment."""
    nodes = replace(nodes, slopes=_extrapolate_end_slopes(nodes))
    left_indices = (nodes.fractions < 1).nonzero()[:, 0]
    left, right = nodes.select(left_indices), nodes.select(left_indices + 1)
    widths = right.fractions - left.fractions
    trapezoids = widths[:, None] * (left.slopes + right.slopes) / 2
    trapezoid_errors = (left.margins - right.margins - trapezoids.sum(1)).nan_to_num(0, 0, 0)
    # The weight of the two nodes moves from 1/2, within [0, 1], towards the one that gives the known integral. That
    # is exact where the gradient jumps once, as it does when another class takes the lead.
    differences = widths[:, None] * (right.slopes - left.slopes)
    weight_shifts = (trapezoid_errors / differences.sum(1)).nan_to_num(0, 0, 0).clamp(-0.5, 0.5)
    corrections = weight_shifts[:, None] * differences
    can_split = widths > _MIN_GAP_FRACTION * right.fractions
    return _Gaps(
        text_indices=left.text_indices,
        midpoints=left.fractions + widths / 2,
        attributions=trapezoids + corrections,
        errors=(trapezoid_errors - corrections.sum(1)) * can_split,
        trapezoid_errors=trapezoid_errors * can_split,
    )


def _extrapolate_end_slopes(nodes: _Nodes) -> Tensor:
    """Return the slopes of `nodes`, with linear estimates at the ends of each segment, which have no gradient."""
    fractions = nodes.fractions
    slopes = nodes.slopes.clone()
    is_end = (fractions == 0) | (fractions == 1)
    ends = is_end.nonzero()[:, 0]
    directions = torch.where(fractions[ends] == 0, 1, -1)
    nearest, second = ends + directions, ends + 2 * directions
    ratios = (fractions[ends] - fractions[nearest]) / (fractions[nearest] - fractions[second])
    ratios = ratios.clamp_max(1) * ~is_end[second]
    slopes[ends] = slopes[nearest] + ratios[:, None] * (slopes[nearest] - slopes[second])
    return slopes


def _distribute_residuals(tokens: Tokens, attributions: Tensor, residuals: Tensor) -> Tensor:
    """Divide each text's residual among its tokens in proportion to their absolute attributions, or else evenly."""
    text_indices = tokens.packing.example_indices
    weights = attributions.abs()
    weights = weights.where(tokens.packing.sum(weights)[text_indices] > 0, tokens.editable.double())
    return (weights * (residuals / tokens.packing.sum(weights))[text_indices]).nan_to_num(0, 0, 0)
