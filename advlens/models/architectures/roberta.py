"""RoBERTa."""

from typing import Any

import torch
from torch import Tensor

from advlens.data.tokens import Tokens
from advlens.models.architectures.bert import BertArchitecture


class RobertaArchitecture(BertArchitecture):
    def get_position_ids(self, model: Any, tokens: Tokens) -> Tensor:
        """Count from just after the padding id, and skip any padding token that the text itself spells out."""
        padding_id = model.base_model.embeddings.padding_idx
        packing = tokens.packing
        is_real = tokens.ids != padding_id
        real_counts = packing.unpad(packing.pad(is_real).cumsum(1))
        return torch.where(is_real, real_counts, 0) + padding_id

    def classify(self, model: Any, hidden: Tensor) -> Tensor:
        return model.classifier(hidden[:, None])

    def predict_tokens(self, model: Any, hidden: Tensor) -> Tensor:
        return model.lm_head(hidden)


ARCHITECTURE = RobertaArchitecture()
