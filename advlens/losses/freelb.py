"""The loss over all of the attack's iterates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.gradient_ascent import GradientAscent
from advlens.attacks.objectives import CrossEntropy
from advlens.attacks.pgd import PGD
from advlens.data.examples import Examples
from advlens.data.tokens import Tokens
from advlens.losses.base import create_victim, require_single_ascent
from advlens.losses.pgd import PGDLoss
from advlens.models.logit_model import LogitModel


class _AttachGradients(torch.autograd.Function):
    """Gives a scalar `value` the known `gradients` with respect to `tensors`."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: Sequence[Tensor | None], scale: float, *tensors: Tensor) -> Tensor:
        ctx.gradients = gradients
        ctx.scale = scale
        return value.clone()

    @staticmethod
    def backward(ctx: Any, value_gradient: Tensor) -> tuple[Tensor | None, ...]:
        factor = value_gradient / ctx.scale
        return None, None, None, *(None if gradient is None else gradient * factor for gradient in ctx.gradients)


def _share_dropout_masks(model: LogitModel) -> Callable[[Tensor, Tokens], Tensor]:
    """Return the model's forward pass, with the random generators rewound to their present state before each call."""
    device = model.device
    accelerator = None if device.type in {"cpu", "meta"} else torch.get_device_module(device)
    cpu_state = torch.get_rng_state()
    device_state = accelerator.get_rng_state(device) if accelerator else None

    def forward(embeddings: Tensor, tokens: Tokens) -> Tensor:
        torch.set_rng_state(cpu_state)
        if accelerator:
            accelerator.set_rng_state(device_state, device)
        return model(embeddings, tokens)

    return forward


@dataclass(frozen=True)
class FreeLBLoss(PGDLoss):
    """The mean cross-entropy over the attack's iterates, all under one dropout mask (Zhu et al. 2020).

    Each ascent step's backward pass also yields the weights' gradient. The result is an ordinary loss that carries
    their sum, so gradient accumulation, clipping and DDP work as usual.

    Args:
        clean_weight: Weight of the loss at the clean start. The other iterates divide the rest equally.
    """

    def check_attack(self, attack: EmbeddingAttack) -> None:
        require_single_ascent(type(self).__name__, attack)

    def create_ascent(self, attack: PGD, embedding_matrix: Tensor) -> GradientAscent:
        return attack.create_ascent(embedding_matrix)

    def compute_loss(self, model: LogitModel, batch: Examples, attack: EmbeddingAttack, loss_scale: float) -> Tensor:
        assert isinstance(attack, PGD)
        victim = replace(create_victim(model, batch), forward=_share_dropout_masks(model))
        ascent = self.create_ascent(attack, model.table)
        iterate_weight = (1 - self.clean_weight) / len(ascent.step_sizes)
        trainable = [weight for weight in model.parameters() if weight.requires_grad]
        # The inputs are outside the graph during the ascent. Their gradient is that of delta.
        gradient_sums: list[Tensor | None] = [None] * (1 + len(trainable))
        weighted_losses: list[Tensor] = []

        def accumulate_gradients(example_losses: Tensor, delta: Tensor) -> Tensor:
            loss_weight = iterate_weight if weighted_losses else self.clean_weight
            loss = example_losses.mean()
            weighted_losses.append(loss_weight * loss.detach())
            if not loss_weight:
                return torch.autograd.grad(loss * loss_scale, delta)[0]
            gradients = torch.autograd.grad(loss * (loss_weight * loss_scale), [delta, *trainable], allow_unused=True)
            for index, (total, gradient) in enumerate(zip(gradient_sums, gradients, strict=True)):
                gradient_sums[index] = gradient if total is None else total + gradient
            return gradients[0]

        start = torch.zeros_like(victim.inputs, dtype=torch.float32)
        ascent = replace(ascent, gradient=accumulate_gradients)
        delta = ascent.compute_last_iterate(victim.detach(), CrossEntropy(batch.labels), start)
        ascent_value = torch.stack(weighted_losses).sum()
        ascent_loss = _AttachGradients.apply(ascent_value, gradient_sums, loss_scale, victim.inputs, *trainable)
        return ascent_loss + iterate_weight * F.cross_entropy(victim(delta), batch.labels)
