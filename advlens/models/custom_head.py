"""A user's own head on a Hugging Face model, behind the interface of a sequence classifier."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn


class CustomHeadModel(nn.Module):
    """Lets `Classifier` wrap any function from token ids to logits that calls one Hugging Face model.

    Args:
        owner: Holds all weights that `compute_logits` uses.
        backbone: The Hugging Face model in `owner` whose word embeddings `compute_logits` looks up.
        compute_logits: Maps a dict of `input_ids`, `attention_mask` and, if the model reads them, `token_type_ids`,
            each of shape (texts, length), to logits of shape (texts, class_count).
        class_count: The number of classes. They keep the names in the backbone's config if it has as many.
    """

    def __init__(
        self, owner: nn.Module, backbone: Any, compute_logits: Callable[[dict[str, Tensor]], Tensor], class_count: int
    ) -> None:
        super().__init__()
        self.owner = owner
        self.backbone: Any = backbone
        self.training = backbone.training
        self.name_or_path = backbone.name_or_path
        self.config = copy.deepcopy(backbone.config)
        self.config.num_labels = class_count
        self.config.problem_type = None
        self._compute_logits = compute_logits

    @property
    def base_model(self) -> Any:
        return self.backbone.base_model

    def get_input_embeddings(self) -> nn.Module:
        return self.backbone.get_input_embeddings()

    def can_generate(self) -> bool:
        return False

    def forward(self, output_hidden_states: bool = False, **inputs: Tensor) -> Any:
        from transformers.modeling_outputs import SequenceClassifierOutput  # takes seconds to import

        inputs.setdefault("attention_mask", torch.ones_like(inputs["input_ids"]))
        hidden_states = []

        def request_hidden_states(_: nn.Module, arguments: Any, options: dict[str, Any]) -> Any:
            return arguments, options | {"output_hidden_states": True}

        def record_hidden_states(_: nn.Module, __: Any, output: Any) -> None:
            hidden_states.append(getattr(output, "hidden_states", None))

        with ExitStack() as stack:
            if output_hidden_states:
                stack.enter_context(self.base_model.register_forward_pre_hook(request_hidden_states, with_kwargs=True))
                stack.enter_context(self.base_model.register_forward_hook(record_hidden_states))
            logits = self._compute_logits(inputs)
        return SequenceClassifierOutput(logits=logits, hidden_states=hidden_states[0] if hidden_states else None)
