"""Auto-PGD (Croce and Hein 2020): momentum, and a step size that adapts to each text."""

from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from advlens.attacks.gradient_ascent import AttackStep, GradientAscent
from advlens.attacks.pgd import PGD

_FIRST_STEP_SIZE = 2.0  # as a multiple of the radius
_MOMENTUM = 0.25
_MIN_RISE_FRACTION = 0.75


@cache
def compute_checkpoint_intervals(step_count: int) -> dict[int, int]:
    """Return, for each step index at which APGD may halve its step size, the steps since the previous such index."""
    interval = max(1, int(0.22 * step_count))
    decrement = max(1, int(0.03 * step_count))
    min_interval = max(1, int(0.06 * step_count))
    intervals = {}
    index = interval
    while index < step_count:
        intervals[index] = interval
        interval = max(min_interval, interval - decrement)
        index += interval
    return intervals


@dataclass(frozen=True)
class APGD(PGD):
    """Auto-PGD on the margin. A text whose loss stalls returns to its best iterate and halves its step size.

    Args:
        norm: The ball around each token.
        eps: Its radius, in `eps_unit`.
        steps: Gradient steps from each start.
        eps_unit: `relative` scales with the embedding matrix.
        step_size: The first step, as a multiple of `eps`. The default is 2.
        restarts: Random starts, after the one from the clean text.
        seed: Seeds the random starts.
        targets: Attack this many of each text's likeliest other classes in turn.
    """

    steps: int = 30

    def create_ascent(self, embedding_matrix: Tensor) -> GradientAscent:
        ascent = super().create_ascent(embedding_matrix)
        first_size = (self.step_size or _FIRST_STEP_SIZE) * ascent.radius
        return replace(ascent, step_sizes=[first_size] * self.steps)

    def compute_next_delta(self, step: AttackStep) -> Tensor:
        state = step.state
        direction = step.norm.normalize_gradient(step.gradient)
        if step.index == 0:
            _initialize_state(step, direction)
            return step.delta + step.size * direction

        _record_iterate(step, direction)
        delta = step.delta
        interval = compute_checkpoint_intervals(self.steps).get(step.index)
        if interval is not None:
            has_stalled = _halve_stalled_steps(state, interval)
            delta = torch.where(has_stalled, state["best_delta"], delta)
            direction = torch.where(has_stalled, state["best_direction"], direction)

        projected = step.norm.project(torch.addcmul(delta, direction, state["size_factor"] * step.size), step.radius)
        next_delta = delta + (1 - _MOMENTUM) * (projected - delta) + _MOMENTUM * (delta - state["previous_delta"])
        state["previous_delta"] = delta
        return next_delta


def _initialize_state(step: AttackStep, direction: Tensor) -> None:
    step.state.update(
        previous_delta=step.delta,
        previous_loss=step.loss,
        best_delta=step.delta,
        best_direction=direction,
        best_loss=step.loss,
        checkpoint_loss=step.loss,
        rise_count=torch.zeros_like(step.loss),
        size_factor=torch.ones_like(step.loss),
        was_halved=torch.ones_like(step.loss, dtype=torch.bool),
    )


def _record_iterate(step: AttackStep, direction: Tensor) -> None:
    state = step.state
    state["rise_count"] = state["rise_count"] + (step.loss > state["previous_loss"])
    state["previous_loss"] = step.loss
    is_best = step.loss > state["best_loss"]
    state["best_loss"] = torch.where(is_best, step.loss, state["best_loss"])
    state["best_delta"] = torch.where(is_best, step.delta, state["best_delta"])
    state["best_direction"] = torch.where(is_best, direction, state["best_direction"])


def _halve_stalled_steps(state: dict[str, Tensor], interval: int) -> Tensor:
    """Update `state` at a checkpoint after `interval` steps. Return where the step was halved, shape (tokens, 1)."""
    is_oscillating = state["rise_count"] <= _MIN_RISE_FRACTION * interval
    is_unchanged = ~state["was_halved"] & (state["best_loss"] <= state["checkpoint_loss"])
    has_stalled = is_oscillating | is_unchanged
    state["size_factor"] = torch.where(has_stalled, state["size_factor"] / 2, state["size_factor"])
    state["was_halved"] = has_stalled
    state["checkpoint_loss"] = state["best_loss"]
    state["rise_count"] = torch.zeros_like(state["rise_count"])
    return has_stalled
