"""Gradient steps on a prompt's embeddings until the next token changes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from advlens.attacks.gradient_ascent import AttackResult, GradientAscent
from advlens.attacks.norms import NORMS
from advlens.attacks.objectives import LogOdds
from advlens.data.tokens import Tokens
from advlens.decoders.prompts import PromptBatch
from advlens.decoders.victims import LastTokenVictim, PositionVictim, PromptVictim, TableVictim
from advlens.errors import require, require_minimum, require_positive
from advlens.models.causal import LanguageModel

Mode = Literal["position", "table"]
Experiment = Literal[
    "last_targeted",
    "last_untargeted",
    "all_targeted",
    "all_untargeted",
    "all_frozen_target",
    "chosen_targeted",
    "chosen_untargeted",
]
TokenSelector = int | str
"""A token's position, from 0 at the start or -1 at the end of a prompt, or its text."""

_NORM_SAMPLE_STRIDE = 7  # the mean embedding norm is estimated from every seventh row of the embedding matrix


def get_scope(experiment: Experiment) -> str:
    """Return which tokens `experiment` perturbs: "last", "all" or "chosen"."""
    return experiment.partition("_")[0]


def compute_token_mask(model: LanguageModel, tokens: Tokens, selectors: Sequence[TokenSelector]) -> Tensor:
    """Return whether any of `selectors` matches each token, shape (tokens,). Surrounding spaces are ignored."""
    packing = tokens.packing
    positions_from_end = packing.positions - packing.lengths[packing.example_indices]
    mask = torch.zeros_like(tokens.editable)
    for selector in selectors:
        if isinstance(selector, int):
            mask |= (packing.positions == selector) | (positions_from_end == selector)
            continue
        for token_id in tokens.ids.unique().tolist():
            if model.decode_token(token_id).strip() == selector.strip():
                mask |= tokens.ids == token_id
    return mask


@dataclass(frozen=True, eq=False)
class Iterate:
    """One step of the attack on a single prompt."""

    token_deltas: Tensor  # (tokens, embedding_dim)
    logits: Tensor  # (vocab_size,)


@dataclass(frozen=True, eq=False)
class FlipResult:
    """The outcome of one experiment on one batch of prompts. Its tensors are on the model's device."""

    victim: PromptVictim
    objective: LogOdds
    best: AttackResult  # each prompt's first successful iterate, or else the one with the highest loss
    met_without_attack: Tensor  # (prompts,) the clean prediction already satisfies the objective
    perturbable: Tensor  # (prompts,) at least one embedding may be perturbed
    iterates: list[Iterate]  # empty unless the attack was traced

    @property
    def skipped(self) -> Tensor:
        """The prompts to which the experiment does not apply, shape (prompts,). They neither succeed nor fail."""
        return self.met_without_attack | ~self.perturbable

    @property
    def success(self) -> Tensor:
        """Whether the attack changed each prompt's next token as the objective requires, shape (prompts,)."""
        return self.best.success & ~self.skipped

    def compute_minimum_cosines(self, token_deltas: Tensor) -> Tensor:
        """Return each prompt's smallest cosine between a token's clean and perturbed embedding, shape (prompts,)."""
        clean_embeddings = self.victim.clean_embeddings
        cosines = F.cosine_similarity(clean_embeddings, clean_embeddings + token_deltas, dim=1)
        return self.victim.tokens.packing.pad(cosines).amin(1)


@dataclass(frozen=True)
class NextTokenAttack:
    """Normalised gradient steps on the log-odds of one token, with no bound on the perturbation.

    Args:
        model: The model to attack.
        step_size: The L2 norm of each step, in mean embedding norms.
        max_steps: An attack that needs more steps has failed.
        chosen_tokens: The tokens that the `chosen` experiments perturb.
        frozen_tokens: Tokens that no experiment perturbs.
    """

    model: LanguageModel
    step_size: float = 0.02
    max_steps: int = 100
    chosen_tokens: Sequence[TokenSelector] = ()
    frozen_tokens: Sequence[TokenSelector] = ()

    def __post_init__(self) -> None:
        require_positive("step_size", self.step_size)
        require_minimum("max_steps", self.max_steps, minimum=1)

    @cached_property
    def mean_embedding_norm(self) -> float:
        """The unit of `step_size`."""
        return float(NORMS["l2"].compute_scale(self.model.table[::_NORM_SAMPLE_STRIDE]))

    def flip_batch(
        self, prompts: PromptBatch, experiment: Experiment, mode: Mode = "position", trace: bool = False
    ) -> FlipResult:
        """Attack one batch.

        Args:
            prompts: One of the batches of `model.split_batches`. Table mode and `trace` take a single prompt.
            experiment: Which tokens are perturbed, and with which objective.
            mode: `position` perturbs each occurrence of a token; `table` perturbs rows of the embedding matrix.
            trace: Record every iterate.
        """
        require(
            len(prompts) == 1 or (mode == "position" and not trace),
            f"table mode and trace take one prompt at a time, got {len(prompts)}",
        )
        device = self.model.device
        if experiment.endswith("untargeted"):
            objective = LogOdds(prompts.answer_ids.to(device), targeted=False)
        else:
            objective = LogOdds(prompts.target_ids.to(device), targeted=True)
        iterates = []

        def record_iterate(delta: Tensor, logits: Tensor) -> None:
            iterates.append(Iterate(victim.compute_token_deltas(delta), logits[0]))

        with self.model.frozen():
            victim, perturbable = self._create_victim(prompts, experiment, mode)
            step_sizes = [self.step_size * self.mean_embedding_norm] * self.max_steps
            ascent = GradientAscent(NORMS["l2"], math.inf, step_sizes, observe=record_iterate if trace else None)
            best = ascent.compute_best_iterate(victim, objective, [victim.inputs], stop_on_success=True)

        require_finite(self.model, objective, best)
        met_without_attack = _satisfies(objective, prompts.predicted_ids.to(device))
        # Near a tie, rounding can make the first iterate's prediction differ from `predicted_ids`.
        met_without_attack |= best.success & (best.steps == 0)
        if trace and best.success[0]:
            del iterates[int(best.steps[0]) + 1 :]
        return FlipResult(victim, objective, best, met_without_attack, perturbable, iterates)

    def _create_victim(self, prompts: PromptBatch, experiment: Experiment, mode: Mode) -> tuple[PromptVictim, Tensor]:
        """Return the victim, and whether each prompt has an embedding to perturb, shape (prompts,)."""
        model = self.model
        tokens = prompts.tokens
        scope = get_scope(experiment)
        frozen_mask = compute_token_mask(model, tokens, self.frozen_tokens)
        if experiment == "all_frozen_target":
            frozen_mask |= tokens.ids == prompts.target_ids[tokens.packing.example_indices]
        if scope == "all":
            scope_mask = tokens.editable
        elif scope == "last":
            scope_mask = compute_token_mask(model, tokens, [-1])
        else:
            scope_mask = compute_token_mask(model, tokens, self.chosen_tokens)
        perturbed_mask = scope_mask & ~frozen_mask

        device = model.device
        if mode == "table":
            perturbed_ids = self._select_table_rows(prompts, experiment, perturbed_mask, frozen_mask)
            if len(perturbed_ids):
                perturbable = torch.ones(1, dtype=torch.bool, device=device)
                return TableVictim(model, tokens.to(device), perturbed_ids.to(device)), perturbable
            perturbed_mask = torch.zeros_like(perturbed_mask)

        perturbable = tokens.packing.pad(perturbed_mask).any(1)
        if scope == "last" and perturbable.all():
            return LastTokenVictim.create(model, tokens.to(device)), perturbable.to(device)
        victim = PositionVictim(model, tokens.to(device), perturbed_mask.to(device), tokens.packing.max_length)
        return victim, perturbable.to(device)

    def _select_table_rows(
        self, prompts: PromptBatch, experiment: Experiment, perturbed_mask: Tensor, frozen_mask: Tensor
    ) -> Tensor:
        """Return the sorted token ids whose rows table mode perturbs."""
        tokens = prompts.tokens
        if get_scope(experiment) == "all":
            candidate_ids = torch.arange(len(self.model.table))
        else:
            candidate_ids = tokens.ids[perturbed_mask].unique().long()
        frozen_ids = tokens.ids[frozen_mask | ~tokens.editable].long()
        if experiment == "all_frozen_target":
            frozen_ids = torch.cat([frozen_ids, prompts.target_ids])
        return candidate_ids[~torch.isin(candidate_ids, frozen_ids)]


def require_finite(model: LanguageModel, objective: LogOdds, best: AttackResult) -> None:
    """Raise `InputError` if `best` counts a non-finite loss or gradient as a success, although no token changed."""
    has_overflowed = best.success & ~(_satisfies(objective, best.predictions) & best.loss.isfinite())
    require(
        not has_overflowed.any(),
        f"the attack's loss or gradient is not finite in {model.get_compute_dtype()}: "
        "lower step_size, or choose a compute_dtype with a larger range",
    )


def _satisfies(objective: LogOdds, predicted_ids: Tensor) -> Tensor:
    return (predicted_ids == objective.labels) == objective.targeted
