"""The interface of adversarial training losses."""

from abc import ABC, abstractmethod

from torch import Tensor

from advlens.attacks.base import EmbeddingAttack
from advlens.attacks.pgd import PGD
from advlens.attacks.victims import TextVictim
from advlens.data.examples import Examples
from advlens.errors import require
from advlens.models.logit_model import LogitModel


class AdversarialLoss(ABC):
    """What an adversarial training step minimises."""

    @abstractmethod
    def compute_loss(self, model: LogitModel, batch: Examples, attack: EmbeddingAttack, loss_scale: float) -> Tensor:
        """Return the scalar loss of one batch.

        Args:
            model: In training mode. Run an attack inside `model.frozen()` to switch off dropout and weight gradients.
                With `--model.layer`, it is the result of `split_at_layer`.
            batch: On the model's device.
            attack: At the radius that the schedule has reached.
            loss_scale: The factor by which float16 training will multiply the result, and otherwise 1. Only a loss
                that takes weight gradients itself needs it.
        """

    def check_attack(self, attack: EmbeddingAttack) -> None:  # noqa: B027 (most losses accept any attack)
        """Raise `InputError`, before any training, if this loss cannot use `attack`."""


def create_victim(model: LogitModel, batch: Examples) -> TextVictim:
    """Return `model` on `batch` as a function of a perturbation. Gradients reach every weight below it.

    Args:
        model: The model under training.
        batch: On the model's device.
    """
    tokens = model.mark_editable(batch.tokens)
    if batch.embeddings is None:
        return TextVictim(model, model.embed(tokens), tokens)
    require(
        not model.has_bypass, "model.layer must be 0 with data.embeddings, because this model reads its input twice"
    )
    return TextVictim(model, model.convert_word_embeddings(batch.embeddings, tokens), tokens)


def require_single_ascent(loss_name: str, attack: EmbeddingAttack) -> None:
    """Raise `InputError` unless `attack` is one gradient ascent, which the loss `loss_name` can start and observe."""
    require(isinstance(attack, PGD), f"{loss_name} needs PGD or a subclass as its attack, got {type(attack).__name__}")
    restarts = getattr(attack, "restarts", 0)
    require(not restarts, f"{loss_name} ascends from one start, but restarts is {restarts}: set it to 0")
