"""The worst case over several attacks."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from advlens.attacks.apgd import APGD
from advlens.attacks.base import EmbeddingAttack, EpsUnit
from advlens.attacks.gradient_ascent import AttackResult
from advlens.attacks.norms import NormName
from advlens.attacks.objectives import LogOdds, Objective, is_untargeted_margin
from advlens.attacks.pgd import PGD
from advlens.attacks.victims import Victim, compute_clean_outputs
from advlens.data.tokens import move_to_device
from advlens.errors import require, require_minimum

_BALL_OPTIONS = ("norm", "eps", "eps_unit")
_DEFAULT_MEMBER_OPTIONS = ("steps", "restarts", "targets", "seed")
_APGD_STEP_FACTOR = 2
_REFINEMENT_GAIN_FRACTION = 0.05  # a text is refined if this much more gain in the loss would break it


@dataclass(frozen=True)
class AttackEnsemble(EmbeddingAttack):
    """Each text's worst case over several PGD and APGD attacks.

    The members are untargeted PGD, PGD aimed at each likely class, APGD against all other classes together, and APGD
    from the best iterate so far. On two classes the second and third are skipped. When any success will do, a member
    attacks only the texts that are still unbroken, and the last only those that are close to the decision boundary.

    Args:
        norm: The ball around each token.
        eps: Its radius, in `eps_unit`.
        steps: Gradient steps of PGD, from each start and for each target. APGD takes twice as many.
        eps_unit: `relative` is a multiple of the embedding matrix's coordinate standard deviation (linf) or mean row
            norm (l2), read from the current weights.
        restarts: Random starts of untargeted PGD, after the one from the clean text.
        targets: How many of each text's likeliest other classes are attacked. 0 omits the targeted member.
        seed: Seeds the random starts.
        members: Attacks to run instead of those four, in this order. They use the ensemble's ball.
    """

    norm: NormName = "linf"
    eps: float = 0.05
    steps: int = 10
    eps_unit: EpsUnit = "relative"
    restarts: int = 0
    targets: int = 9
    seed: int = 0
    members: Sequence[EmbeddingAttack] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_minimum("steps", self.steps, 1)
        require_minimum("restarts", self.restarts, 0)
        require_minimum("targets", self.targets, 0)
        if self.members is None:
            return
        object.__setattr__(self, "members", tuple(self.members))  # attacks are cache keys
        require(self.members, "members is empty: list at least one attack, or omit the option")
        for name in _DEFAULT_MEMBER_OPTIONS:
            value = getattr(self, name)
            is_default = value == getattr(AttackEnsemble, name)
            require(is_default, f"{name} is {value}, but members is given too: set {name} on each member")
        for member in self.members:
            self._require_same_ball(member)

    def _require_same_ball(self, member: Any) -> None:
        for item in fields(member):
            value = getattr(member, item.name)
            if item.name in _BALL_OPTIONS and value != item.default:
                expected = getattr(self, item.name)
                message = f"a member's {item.name} is {value!r}, but the ensemble's is {expected!r}"
                require(value == expected, f"{message}: set {item.name} on the ensemble only")

    def __str__(self) -> str:
        return f"the {'L∞' if self.norm == 'linf' else 'L2'} attack ensemble at {self.eps_unit} ε = {self.eps:g}"

    def create_members(self) -> list[EmbeddingAttack]:
        """Return `members`, or else the default PGD attacks, with the ensemble's ball."""
        if self.members is not None:
            ball = {name: getattr(self, name) for name in _BALL_OPTIONS}
            return [replace(member, **ball) for member in self.members]  # type: ignore[type-var]
        untargeted = PGD(self.norm, self.eps, self.steps, self.eps_unit, restarts=self.restarts, seed=self.seed)
        if not self.targets:
            return [untargeted]
        return [untargeted, replace(untargeted, restarts=0, targets=self.targets)]

    def replace_eps(self, eps: float) -> Self:
        if self.members is None:
            return replace(self, eps=eps)
        return replace(self, eps=eps, members=[member.replace_eps(eps) for member in self.members])

    def increase_effort(self, step_factor: int, extra_restarts: int = 0) -> Self:
        if self.members is None:
            return replace(self, steps=self.steps * step_factor, restarts=self.restarts + extra_restarts)
        return replace(self, members=[member.increase_effort(step_factor, extra_restarts) for member in self.members])

    def run(
        self, victim: Victim, objective: Objective, embedding_matrix: Tensor, *, stop_on_success: bool = False
    ) -> AttackResult:
        first_member, *later_members = self.create_members()
        result = first_member.run(victim, objective, embedding_matrix, stop_on_success=stop_on_success)
        batch = _RemainingBatch(victim, objective, result)
        if stop_on_success and not batch.keep_examples(~result.success):
            return result

        clean_outputs = compute_clean_outputs(batch.victim)
        class_count = clean_outputs.shape[1]
        has_target_choice = class_count > 2 and is_untargeted_margin(objective)
        clean_loss = result.loss.index_copy(0, batch.example_indices, batch.objective.compute_loss(clean_outputs))
        for member in later_members:
            if isinstance(member, PGD) and member.targets and not has_target_choice:
                continue
            batch.merge(member.run(batch.victim, batch.objective, embedding_matrix, stop_on_success=stop_on_success))
            if stop_on_success and not batch.keep_examples(~result.success):
                return result

        if self.members is not None:
            return result

        apgd = APGD(self.norm, self.eps, _APGD_STEP_FACTOR * self.steps, self.eps_unit)
        ascend = partial(apgd.create_ascent(embedding_matrix).compute_best_iterate, stop_on_success=stop_on_success)
        if class_count > 2 and is_untargeted_margin(batch.objective):
            # Every other class has a part in this loss, so it can reach one that is not among the targets.
            surrogates = [LogOdds(batch.objective.labels)]
            start = torch.zeros_like(batch.victim.inputs, dtype=torch.float32)
            batch.merge(ascend(batch.victim, batch.objective, [start], surrogates=surrogates))

        is_near_boundary = -result.loss <= _REFINEMENT_GAIN_FRACTION * (result.loss - clean_loss)
        if not stop_on_success or batch.keep_examples(is_near_boundary & ~result.success):
            batch.merge(ascend(batch.victim, batch.objective, [result.delta[batch.row_indices]]))
        return result


class _RemainingBatch:
    """The examples that later members attack. `result` covers the whole batch, and is updated in place."""

    def __init__(self, victim: Victim, objective: Objective, result: AttackResult) -> None:
        self.victim = victim
        self.objective = objective
        self.result = result
        self.example_indices = torch.arange(len(result.loss), device=result.loss.device)
        self.row_indices = torch.arange(len(result.delta), device=result.loss.device)

    def keep_examples(self, mask: Tensor) -> int:
        """Drop the examples where `mask`, over the whole batch, is false, and return how many remain."""
        host_indices = mask[self.example_indices].cpu().nonzero()[:, 0]
        if 0 < len(host_indices) < len(self.example_indices):
            indices = move_to_device(host_indices, mask.device)
            self.row_indices = self.row_indices[self.victim.packing.select(host_indices)[1]]
            self.example_indices = self.example_indices[indices]
            self.victim = self.victim.select(host_indices)
            self.objective = self.objective.select(indices)
        return len(host_indices)

    def merge(self, other: AttackResult) -> None:
        """Keep the worst case of `result` and of `other`, which covers the remaining examples."""
        current = self.result.select(self.example_indices, self.row_indices)
        self.result.update(self.example_indices, self.row_indices, current.merge(other, self.victim.packing))
