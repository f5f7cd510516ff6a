"""The gradient that an attack starts from."""

import torch
from torch import Tensor

from advlens.attacks.gradient_ascent import compute_input_gradient
from advlens.attacks.objectives import Margin
from advlens.data.tokens import Tokens, move_to_device
from advlens.models.logit_model import LogitModel


def compute_margin_gradient(model: LogitModel, tokens: Tokens, labels: Tensor | None = None) -> Tensor:
    """Return the gradient of the attack's loss by each word embedding, shape (tokens, dim), on the model's device.

    Args:
        model: The victim.
        tokens: One batch.
        labels: Class indices, shape (texts,). The default is the model's own predictions.
    """

    def differentiate(part: Tokens, indices: Tensor) -> Tensor:
        embeddings = model.embed(part).requires_grad_()
        logits = model(embeddings, part)
        classes = logits.argmax(1) if labels is None else move_to_device(labels[indices], model.device)
        return compute_input_gradient(Margin(classes).compute_loss(logits), embeddings)

    with model.frozen(), torch.enable_grad():
        return torch.cat(model.map_within_memory(differentiate, tokens))
