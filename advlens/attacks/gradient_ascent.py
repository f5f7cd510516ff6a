"""The one gradient-attack loop: projected gradient ascent with a replaceable step rule."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import torch
from torch import Tensor

from advlens.attacks.norms import Norm, Radius
from advlens.attacks.objectives import Objective
from advlens.attacks.victims import Victim
from advlens.data.tokens import Packing, move_to_device

# On a GPU, finished examples leave the batch only when that saves more than the copies cost.
_MIN_GPU_COMPACTION_FRACTION = 0.08
_MIN_GPU_COMPACTION_ROWS = 1024


@dataclass(frozen=True, eq=False)
class AttackResult:
    """Each example's best iterate. Every tensor but `delta` has shape (examples,).

    Attributes:
        delta: The perturbation in embedding units, shape (rows, dim).
        loss: The objective's loss.
        success: Also true where the loss or gradient was not finite, which is never robustness.
        predictions: The class with the largest output.
        steps: The step at which the best iterate was reached.
        norms: The largest norm of a row of `delta`, in embedding units.
    """

    delta: Tensor
    loss: Tensor
    success: Tensor
    predictions: Tensor
    steps: Tensor
    norms: Tensor

    def update(self, example_indices: Tensor, row_indices: Tensor, other: "AttackResult") -> None:
        """Overwrite the given examples, and their rows of `delta`, with those of `other`."""
        for item in fields(self):
            indices = row_indices if item.name == "delta" else example_indices
            getattr(self, item.name).index_copy_(0, indices, getattr(other, item.name))

    def select(self, example_indices: Tensor, row_indices: Tensor) -> "AttackResult":
        """Return a copy of the given examples, and of their rows of `delta`."""
        columns = {}
        for item in fields(self):
            columns[item.name] = getattr(self, item.name)[row_indices if item.name == "delta" else example_indices]
        return AttackResult(**columns)

    def merge(self, other: "AttackResult", packing: Packing) -> "AttackResult":
        """Return each example's worst case of two results: a success, and otherwise the higher loss."""
        is_improved = torch.where(self.success == other.success, other.loss > self.loss, other.success)
        columns = {}
        for item in fields(self):
            mask = is_improved[packing.example_indices, None] if item.name == "delta" else is_improved
            columns[item.name] = torch.where(mask, getattr(other, item.name), getattr(self, item.name))
        return AttackResult(**columns)


def concatenate_results(results: Sequence[AttackResult]) -> AttackResult:
    """Join the results of consecutive batches."""
    if len(results) == 1:
        return results[0]
    columns = {}
    for item in fields(AttackResult):
        columns[item.name] = torch.cat([getattr(result, item.name) for result in results])
    return AttackResult(**columns)


@dataclass(frozen=True, eq=False)
class AttackStep:
    """What a step rule sees. Every tensor has one row per token, so a rule needs no knowledge of the batch.

    Attributes:
        index: Steps taken so far from this start.
        delta: The current perturbation, shape (tokens, dim), in embedding units.
        gradient: The gradient of the loss at `delta`, shape (tokens, dim).
        size: The scheduled step size, in embedding units.
        norm: The ball's norm.
        radius: The ball's radius, in embedding units.
        state: The rule's tensors, each with one row per token. They are kept from step to step.
    """

    index: int
    delta: Tensor
    gradient: Tensor
    size: Radius
    norm: Norm
    radius: Radius
    state: dict[str, Tensor]
    _example_loss: Tensor = field(repr=False)
    _packing: Packing = field(repr=False)

    @cached_property
    def loss(self) -> Tensor:
        """The loss at `delta` of each token's text, shape (tokens, 1)."""
        return self._example_loss[self._packing.example_indices, None]


def compute_steepest_step(step: AttackStep) -> Tensor:
    """Return `step.delta` moved by `step.size` in the direction in which the loss rises fastest."""
    direction = step.norm.normalize_gradient(step.gradient)
    if isinstance(step.size, Tensor):
        return torch.addcmul(step.delta, direction, step.size)
    return torch.add(step.delta, direction, alpha=step.size)


def compute_input_gradient(loss: Tensor, delta: Tensor) -> Tensor:
    """Return the gradient of the examples' total `loss` with respect to `delta`."""
    return torch.autograd.grad(loss.sum(), delta)[0]


def compute_decaying_step_sizes[Size: (float, Tensor)](first_size: Size, step_count: int) -> list[Size]:
    """Return `step_count` sizes that fall evenly from `first_size` to `first_size / step_count`."""
    return [first_size * (1 - index / step_count) for index in range(step_count)]


@dataclass(eq=False)
class _ActiveBatch:
    """The examples that are still under attack."""

    victim: Victim
    objective: Objective
    delta: Tensor
    best: AttackResult
    example_indices: Tensor  # in the whole batch
    row_indices: Tensor
    surrogate: Objective | None
    state: dict[str, Tensor] = field(default_factory=dict)

    def select(self, host_indices: Tensor) -> "_ActiveBatch":
        _, rows = self.victim.packing.select(host_indices)
        indices = move_to_device(host_indices, self.delta.device)
        return _ActiveBatch(
            victim=self.victim.select(host_indices),
            objective=self.objective.select(indices),
            delta=self.delta[rows],
            best=self.best.select(indices, rows),
            example_indices=self.example_indices[indices],
            row_indices=self.row_indices[rows],
            surrogate=self.surrogate and self.surrogate.select(indices),
            state={name: tensor[rows] for name, tensor in self.state.items()},
        )


@dataclass(frozen=True)
class GradientAscent:
    """Raises an objective's loss within a ball. No step makes the host wait for the device.

    Attributes:
        norm: The norm of each row's ball.
        radius: Its radius, in embedding units.
        step_sizes: One for each step, in embedding units.
        gradient: From each example's loss and the perturbation, the gradient to follow.
        observe: Is called with each iterate of `compute_best_iterate` and its outputs.
        step_rule: Proposes the next iterate, which is then projected onto the ball.
    """

    norm: Norm
    radius: Radius
    step_sizes: Sequence[Radius]
    gradient: Callable[[Tensor, Tensor], Tensor] = compute_input_gradient
    observe: Callable[[Tensor, Tensor], None] | None = None
    step_rule: Callable[[AttackStep], Tensor] = compute_steepest_step

    def compute_last_iterate(self, victim: Victim, objective: Objective, start: Tensor) -> Tensor:
        """Return the last iterate, shape (rows, dim), unscored: in training, the next forward pass scores it."""
        delta = start * victim.editable[:, None]
        state: dict[str, Tensor] = {}
        for index in range(len(self.step_sizes)):
            with torch.enable_grad():
                loss = objective.compute_loss(victim(delta.requires_grad_()))
                gradient = self.gradient(loss, delta)
            delta = self._take_step(victim, index, delta, gradient, loss, state)
        return delta

    def compute_best_iterate(
        self,
        victim: Victim,
        objective: Objective,
        starts: Iterable[Tensor],
        *,
        stop_on_success: bool = False,
        surrogates: Sequence[Objective] = (),
    ) -> AttackResult:
        """Return each example's best iterate over all steps from all `starts`, each of shape (rows, dim).

        With `stop_on_success`, an example's first success is its best iterate, and the host reads the successes once
        between steps to drop finished examples.

        With `surrogates`, the steps from each start raise each of their losses in turn. `objective` still decides
        which iterate is best, and which is a success.
        """
        packing = victim.packing
        device = victim.inputs.device
        result = AttackResult(
            delta=torch.zeros(victim.inputs.shape, device=device),
            loss=torch.full((len(packing),), -torch.inf, device=device),
            success=torch.zeros(len(packing), dtype=torch.bool, device=device),
            predictions=torch.zeros(len(packing), dtype=torch.int64, device=device),
            steps=torch.zeros(len(packing), dtype=torch.int64, device=device),
            norms=torch.zeros(len(packing), device=device),
        )
        example_indices = torch.arange(len(packing), device=device)
        row_indices = torch.arange(len(result.delta), device=device)
        optional_surrogates: Sequence[Objective | None] = surrogates
        if not surrogates:
            optional_surrogates = [None]
        for start in starts:
            for surrogate in optional_surrogates:
                delta = start * victim.editable[:, None]
                batch = _ActiveBatch(victim, objective, delta, result, example_indices, row_indices, surrogate)
                self._ascend(batch, result, stop_on_success)
        result.norms.scatter_reduce_(0, packing.example_indices, self.norm.measure_rows(result.delta), "amax")
        return result

    def _ascend(self, batch: _ActiveBatch, result: AttackResult, stop_on_success: bool) -> None:
        def store_progress() -> None:
            if batch.best is not result:
                result.update(batch.example_indices, batch.row_indices, batch.best)

        is_finished = batch.best.success.cpu() if stop_on_success else None
        for index in range(len(self.step_sizes) + 1):
            if is_finished is not None:
                if is_finished.all():
                    break
                if _should_compact(batch.victim, is_finished):
                    store_progress()
                    batch = batch.select((~is_finished).nonzero()[:, 0])

            is_last = index == len(self.step_sizes)
            with torch.enable_grad():
                outputs = batch.victim(batch.delta.requires_grad_(not is_last))
                loss = batch.objective.compute_loss(outputs)
            self._record_iterate(batch, index, outputs.detach(), loss.detach(), stop_on_success)
            if is_last:
                break
            if stop_on_success:
                is_finished = batch.best.success.cpu()
                if is_finished.all():
                    break

            with torch.enable_grad():
                if batch.surrogate is not None:
                    loss = batch.surrogate.compute_loss(outputs)
                gradient = self.gradient(loss, batch.delta)
            batch.best.success.logical_or_(~batch.victim.packing.sum(gradient.sum(1)).isfinite())
            batch.delta = self._take_step(batch.victim, index, batch.delta, gradient, loss, batch.state)
        store_progress()

    def _record_iterate(
        self, batch: _ActiveBatch, index: int, outputs: Tensor, loss: Tensor, stop_on_success: bool
    ) -> None:
        best = batch.best
        delta = batch.delta.detach()
        if self.observe:
            self.observe(delta, outputs)
        success = batch.objective.is_successful(outputs)
        improved = loss > best.loss
        if stop_on_success:
            improved = (improved | success) & ~best.success
        torch.where(improved[batch.victim.packing.example_indices, None], delta, best.delta, out=best.delta)
        torch.where(improved, loss, best.loss, out=best.loss)
        torch.where(improved, outputs.argmax(1), best.predictions, out=best.predictions)
        best.steps.masked_fill_(improved, index)
        best.success.logical_or_(success | ~loss.isfinite())

    def _take_step(
        self, victim: Victim, index: int, delta: Tensor, gradient: Tensor, loss: Tensor, state: dict[str, Tensor]
    ) -> Tensor:
        step = AttackStep(
            index=index,
            delta=delta.detach(),
            gradient=gradient.nan_to_num(0, 0, 0),
            size=self.step_sizes[index],
            norm=self.norm,
            radius=self.radius,
            state=state,
            _example_loss=loss.detach(),
            _packing=victim.packing,
        )
        # A new tensor, so that the projection cannot overwrite one that the rule keeps in its state.
        proposal = torch.where(victim.editable[:, None], self.step_rule(step), 0)
        return self.norm.project(proposal, self.radius)


def _should_compact(victim: Victim, is_finished: Tensor) -> bool:
    # The work grows with the tokens, and a decoder's victim has one row for a whole prompt.
    packing = getattr(victim, "tokens", victim).packing
    finished_row_count = int(packing.host_lengths[is_finished].sum())
    if packing.lengths.is_cpu:
        return finished_row_count > 0
    return finished_row_count >= max(_MIN_GPU_COMPACTION_ROWS, _MIN_GPU_COMPACTION_FRACTION * packing.row_count)
