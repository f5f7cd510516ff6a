"""The interface of attacks on word embeddings."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor

from advlens.attacks.gradient_ascent import AttackResult, concatenate_results
from advlens.attacks.norms import NORMS, NormName
from advlens.attacks.objectives import Margin, Objective
from advlens.attacks.victims import TextVictim, Victim
from advlens.data.tokens import Tokens, move_to_device
from advlens.errors import require_choice, require_minimum
from advlens.models.logit_model import LogitModel

EpsUnit = Literal["relative", "absolute"]


class EmbeddingAttack(ABC):
    """An attack that moves each token's embedding within a ball. Subclasses are frozen dataclasses that define `run`.

    Attributes:
        norm: The ball around each token.
        eps: Its radius, in `eps_unit`.
        eps_unit: `relative` is a multiple of the embedding matrix's coordinate standard deviation (linf) or mean row
            norm (l2), read from the current weights. At a hidden layer, the hidden states replace that matrix.
    """

    norm: NormName
    eps: float
    eps_unit: EpsUnit = "relative"

    def __post_init__(self) -> None:
        require_choice("norm", self.norm, NORMS)
        require_choice("eps_unit", self.eps_unit, get_args(EpsUnit))
        require_minimum("eps", self.eps, 0)

    def __str__(self) -> str:
        return f"{'L∞' if self.norm == 'linf' else 'L2'} {type(self).__name__} at {self.eps_unit} ε = {self.eps:g}"

    @abstractmethod
    def run(
        self, victim: Victim, objective: Objective, embedding_matrix: Tensor, *, stop_on_success: bool = False
    ) -> AttackResult:
        """Attack one batch.

        Args:
            victim: Gives the outputs under a perturbation of shape (tokens, dim).
            objective: The loss to raise, and the criterion of success.
            embedding_matrix: Sets the scale of a relative ε, shape (vocab_size, dim).
            stop_on_success: Any successful perturbation will do, so an example needs no work after its first.
        """

    def compute_training_delta(self, victim: Victim, objective: Objective, embedding_matrix: Tensor) -> Tensor:
        """Return the perturbation to train on, shape (tokens, dim). The arguments are those of `run`."""
        return self.run(victim, objective, embedding_matrix).delta

    def compute_radius(self, embedding_matrix: Tensor) -> Tensor:
        """Return `eps` in embedding units, as a scalar on the device of `embedding_matrix`, (vocab_size, dim)."""
        if self.eps_unit == "relative":
            return self.eps * NORMS[self.norm].compute_scale(embedding_matrix)
        return torch.full((), self.eps, device=embedding_matrix.device)

    def replace_eps(self, eps: float) -> Self:
        """Return this attack with another radius, in the same unit."""
        return replace(self, eps=eps)  # type: ignore[type-var]

    def increase_effort(self, step_factor: int, extra_restarts: int = 0) -> Self:
        """Return this attack with `step_factor` times its steps and more random starts, if it has such options."""
        return self

    def get_settings(self) -> dict[str, Any]:
        """Return everything that decides the attack's strength, as JSON values."""
        settings: dict[str, Any] = {"class_path": f"{type(self).__module__}.{type(self).__qualname__}"}
        for name, value in vars(self).items():
            settings[name] = value if isinstance(value, str | int | float | None) else repr(value)
        return settings

    def perturb(
        self,
        model: LogitModel,
        tokens: Tokens,
        labels: Tensor,
        *,
        stop_on_success: bool = False,
        targeted: bool = False,
    ) -> AttackResult:
        """Attack one batch of texts. In reduced precision, uncertain outcomes are confirmed in float32.

        Args:
            model: The victim.
            tokens: One of `model.split_batches`.
            labels: Class indices, shape (texts,).
            stop_on_success: As in `run`.
            targeted: `labels` are the classes to reach, and no other prediction is a success.

        Returns:
            The result, on the model's device.
        """

        def attack_slice(part: Tokens, indices: Tensor) -> AttackResult:
            victim = TextVictim(model, model.embed(part), part)
            part_labels = move_to_device(labels[indices], model.device)
            objective = Margin(part_labels, targeted, tolerance=model.get_margin_tolerance())
            result = self.run(victim, objective, model.table, stop_on_success=stop_on_success)
            if objective.tolerance:
                with model.use_compute_dtype("float32"):
                    self._confirm_result(model, victim, objective, result, stop_on_success)
            return result

        with model.frozen(), model.cache_weights():
            return concatenate_results(model.map_within_memory(attack_slice, tokens))

    def _confirm_result(
        self, model: LogitModel, victim: TextVictim, objective: Margin, result: AttackResult, stop_on_success: bool
    ) -> None:
        """Score the best iterates near the boundary again, and attack again where a value overflowed."""
        loss = result.loss.cpu()
        has_overflowed = result.success.cpu() & ~((loss > objective.tolerance) & loss.isfinite())
        is_uncertain = (loss.abs() <= objective.tolerance) & ~has_overflowed
        if is_uncertain.any():
            host_indices = is_uncertain.nonzero()[:, 0]
            indices = move_to_device(host_indices, model.device)
            _, rows = victim.packing.select(host_indices)
            tokens = victim.tokens.select(host_indices)
            outputs = model(model.embed(tokens) + result.delta[rows], tokens)  # a hidden layer's input was rounded too
            exact_objective = Margin(objective.labels[indices], objective.targeted)
            result.loss[indices] = exact_objective.compute_loss(outputs)
            result.success[indices] = exact_objective.is_successful(outputs)
            result.predictions[indices] = outputs.argmax(1)
        if has_overflowed.any():
            host_indices = has_overflowed.nonzero()[:, 0]
            indices = move_to_device(host_indices, model.device)
            tokens = victim.tokens.select(host_indices)
            repeated = self.perturb(
                model, tokens, objective.labels[indices], stop_on_success=stop_on_success, targeted=objective.targeted
            )
            result.update(indices, victim.packing.select(host_indices)[1], repeated)
