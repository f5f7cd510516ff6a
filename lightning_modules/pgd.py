"""Fine-tuning against gradient attacks on the embeddings."""

from typing import Any

import torch
from torch import Tensor

from advlens.attacks.base import EmbeddingAttack, EpsUnit
from advlens.attacks.norms import NormName
from advlens.attacks.pgd import PGD
from advlens.attacks.selection import select_attack
from advlens.data.examples import Examples
from advlens.data.tokens import Tokens
from advlens.errors import require, require_minimum
from advlens.losses.base import AdversarialLoss
from advlens.losses.freelb import FreeLBLoss
from advlens.losses.pgd import PGDLoss
from advlens.models.classifier import Classifier
from advlens.models.layer_split import require_split, select_scale_texts, split_at_layer
from lightning_modules.optimization import get_loss_scale
from lightning_modules.standard import StandardClassifier

_DEFAULT_ATTACK = PGD(steps=3)


class PGDClassifier(StandardClassifier):
    """Fine-tune on embeddings that a gradient attack has perturbed.

    Args:
        norm: The ball around each token.
        eps: Its final radius, in `eps_unit`.
        eps_unit: `relative` scales with the current embedding matrix, or with the hidden states of `layer`.
        steps: Gradient steps of the attack on each batch.
        clean_weight: Weight of the loss on the clean batch. The attacked batch gets the rest.
        clean_start: Fraction of the training steps that come before any attack. Without them a model may collapse.
        ramp: Fraction of the training steps over which the radius then rises to `eps`.
        freelb: Train on every iterate of the attack, reusing its backward passes (Zhu et al. 2020).
        attack: Any `EmbeddingAttack`, instead of `norm`, `eps`, `eps_unit` and `steps`.
        loss: Any `AdversarialLoss`, instead of `clean_weight` and `freelb`.
        layer: 0 attacks the word embeddings, and any other number that layer's output. All layers are trained.
    """

    def __init__(
        self,
        norm: NormName = _DEFAULT_ATTACK.norm,
        eps: float = _DEFAULT_ATTACK.eps,
        eps_unit: EpsUnit = _DEFAULT_ATTACK.eps_unit,
        steps: int = _DEFAULT_ATTACK.steps,
        clean_weight: float = PGDLoss.clean_weight,
        clean_start: float = 0.3,
        ramp: float = 0.2,
        freelb: bool = False,
        attack: EmbeddingAttack | None = None,
        loss: AdversarialLoss | None = None,
        layer: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(0 <= clean_start < 1, f"model.clean_start must be in [0, 1), got {clean_start}")
        require(0 <= ramp <= 1 - clean_start + 1e-9, f"model.ramp must be in [0, 1 - clean_start], got {ramp}")
        self.attack = select_attack(attack, PGD(norm, eps, steps, eps_unit), vars(_DEFAULT_ATTACK))
        require(self.attack.eps > 0, "model.eps is 0, which trains without any attack: use StandardClassifier")
        if loss is None:
            loss = FreeLBLoss(clean_weight) if freelb else PGDLoss(clean_weight)
        else:
            require(not freelb, "model.freelb is true, but model.loss is given too: keep one")
            is_default_weight = clean_weight == PGDLoss.clean_weight
            require(is_default_weight, f"model.clean_weight is {clean_weight}, but model.loss is given too: keep one")
        loss.check_attack(self.attack)
        self.adversarial_loss = loss
        self.clean_start = clean_start
        self.ramp = ramp
        require_minimum("model.layer", layer, minimum=0)
        self.layer = layer
        self._scale_tokens: Tokens | None = None

    def load(self, data: Any, *, trainable: bool, checkpoint: dict[str, Any] | None = None) -> None:
        super().load(data, trainable=trainable, checkpoint=checkpoint)
        if trainable and self.layer:
            require_split(self.classifier, "model.layer", self.layer)
            self._scale_tokens = None

    def compute_current_eps(self) -> float:
        """Return the radius of this training step, in the attack's unit."""
        attacked_step_count = self.global_step + 1 - self.clean_start * self.total_steps
        ramp_step_count = max(self.ramp * self.total_steps, 1.0)
        return self.attack.eps * min(1.0, max(0.0, attacked_step_count / ramp_step_count))

    def training_loss(self, batch: Examples) -> Tensor:
        eps = self.compute_current_eps()
        # A Python number would be copied to the device, which waits for it.
        self.log("train/eps", torch.full((), eps, device=self.device), batch_size=len(batch))
        if not eps:
            return super().training_loss(batch)
        attack = self.attack.replace_eps(eps)
        return self.adversarial_loss.compute_loss(self._split_classifier(), batch, attack, get_loss_scale(self))

    def _split_classifier(self) -> Classifier:
        """Return the model from `layer` on. The same training texts set the scale of ε in every step and rank."""
        if not self.layer:
            return self.classifier
        if self._scale_tokens is None:
            self._scale_tokens = select_scale_texts(self._datamodule.examples("train").tokens)
        return split_at_layer(self.classifier, self.layer, self._scale_tokens)
