"""ELECTRA."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from advlens.data.tokens import Tokens
from advlens.models.architectures.bert import BertArchitecture


class ElectraArchitecture(BertArchitecture):
    def embed(
        self, model: Any, embeddings: Tensor, tokens: Tokens, dropout: Callable[[Tensor, float], Tensor]
    ) -> Tensor:
        hidden = super().embed(model, embeddings, tokens, dropout)
        if hasattr(model.base_model, "embeddings_project"):
            return model.base_model.embeddings_project(hidden)
        return hidden

    def classify(self, model: Any, hidden: Tensor) -> Tensor:
        return model.classifier(hidden[:, None])

    def predict_tokens(self, model: Any, hidden: Tensor) -> Tensor:
        return model.generator_lm_head(model.generator_predictions(hidden))


ARCHITECTURE = ElectraArchitecture()
