"""Word importance rankings."""

import math
import random
from collections.abc import Sequence
from itertools import chain

import numpy as np

from advlens.words.attacked_text import AttackedText, Edit
from advlens.words.scheduler import SearchCoroutine
from advlens.words.search.base import SearchContext

_MAX_BUDGET_FRACTION = 0.5  # of the remaining queries; the rest is reserved for edits
_MIN_GROUP_COUNT = 2
_BREAK_EVEN_EDITS_PER_SPAN = 2  # with so few, trying a span's edits is about as cheap as ranking it


def rank_spans(
    text: AttackedText, context: SearchContext, span_indices: Sequence[int] | None = None
) -> SearchCoroutine[list[int]]:
    """Sort spans by descending importance under `context.ranking`, for at most half of the remaining queries.

    If that is too few to mask each span, groups of adjacent spans are masked first, and then the spans of the most
    important groups. That uses fewer queries the fewer edits a span has, and none, for a random order, if spans have
    at most two edits on average.

    Args:
        text: The version whose spans are ranked.
        context: Provides the ranking method, the scores and the budget.
        span_indices: The spans to rank. The default is all.
    """
    indices = list(range(len(text.spans)) if span_indices is None else span_indices)
    if not indices:
        return []
    importances = yield from _compute_importances(text, context, indices)
    if importances is None:
        importances = np.array(random.Random(len(text.render_segment())).sample(range(len(indices)), len(indices)))
    return [indices[position] for position in np.argsort(-importances, kind="stable")]


def _compute_importances(
    text: AttackedText, context: SearchContext, indices: list[int]
) -> SearchCoroutine[np.ndarray | None]:
    """Return the importance of each span in `indices`, or None for a random order."""
    budget = context.remaining_queries * _MAX_BUDGET_FRACTION
    if context.ranking == "random" or budget < 1:
        return None
    if context.ranking == "gradient":
        gradients = yield from context.compute_gradients(text)
        return None if gradients is None else gradients.norms[indices].numpy()

    placeholder = context.unknown_token
    # Deleting the only word would leave an empty text.
    if context.ranking == "deletion" and text.word_count > 1:
        placeholder = ""
    if len(indices) > budget:
        return (yield from _compute_group_saliencies(text, context, indices, placeholder, budget))
    saliencies = yield from _compute_saliencies(text, context, [[index] for index in indices], placeholder)
    if context.ranking == "pwws":
        edits = yield from context.propose_edits(text, indices)
        if len(indices) + len(edits) <= budget:
            gains = yield from _compute_best_gains(text, context, indices, edits)
            weights = np.exp(saliencies - saliencies.max())
            return weights / weights.sum() * gains
    return saliencies


def _compute_saliencies(
    text: AttackedText, context: SearchContext, span_groups: list[list[int]], placeholder: str
) -> SearchCoroutine[np.ndarray]:
    """Return the goal probability with each group of spans masked."""
    scores = yield from context.compute_masked_scores(text, span_groups, placeholder)
    return np.array([score.goal_probability for score in scores])


def _compute_group_saliencies(
    text: AttackedText, context: SearchContext, indices: list[int], placeholder: str, max_queries: float
) -> SearchCoroutine[np.ndarray | None]:
    """Estimate the gain in goal probability from masking each span, in fewer than `max_queries` queries."""
    edits = yield from context.propose_edits(text, indices)
    if not edits:
        return None
    editable_indices = list(dict.fromkeys(edit.span_index for edit in edits))
    budget = math.floor(max_queries * (1 - _BREAK_EVEN_EDITS_PER_SPAN * len(editable_indices) / len(edits)))
    if budget < _MIN_GROUP_COUNT:
        return None
    (baseline,) = yield from context.compute_scores([text])
    group_count = min(len(editable_indices), max(_MIN_GROUP_COUNT, budget // 2))
    groups = [group.tolist() for group in np.array_split(editable_indices, group_count)]
    group_saliencies = yield from _compute_saliencies(text, context, groups, placeholder)
    gains = dict.fromkeys(indices, -math.inf)
    for group, saliency in zip(groups, group_saliencies, strict=True):
        gains |= dict.fromkeys(group, (saliency - baseline.goal_probability) / len(group))

    ranked_groups = [groups[position] for position in np.argsort(-group_saliencies, kind="stable")]
    refined_indices = list(chain.from_iterable(ranked_groups))[: budget - group_count]
    saliencies = yield from _compute_saliencies(text, context, [[index] for index in refined_indices], placeholder)
    gains.update(zip(refined_indices, saliencies - baseline.goal_probability, strict=True))
    return np.array([gains[index] for index in indices])


def _compute_best_gains(
    text: AttackedText, context: SearchContext, indices: list[int], edits: list[Edit]
) -> SearchCoroutine[np.ndarray]:
    """Return the largest gain in goal probability from one edit of each span."""
    baseline, *scores = yield from context.compute_scores(chain([text], map(text.apply_edit, edits)))
    best_probabilities = dict.fromkeys(indices, 0.0)
    for edit, score in zip(edits, scores, strict=True):
        best_probabilities[edit.span_index] = max(best_probabilities[edit.span_index], score.goal_probability)
    return np.array(list(best_probabilities.values())) - baseline.goal_probability
