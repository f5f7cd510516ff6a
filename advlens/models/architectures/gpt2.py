"""GPT-2, as a sequence classifier or a base model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from advlens.data.tokens import Tokens
from advlens.models.architectures.base import Architecture, LayerWeights, Pooling, get_dropout_probability

_FUSED_GELU = partial(F.gelu, approximate="tanh")


def _get_activation(mlp: Any) -> Callable[[Tensor], Tensor]:
    """Transformers computes `gelu_new` in eight separate operations."""
    return _FUSED_GELU if type(mlp.act).__name__ == "NewGELUActivation" else mlp.act


class Gpt2Architecture(Architecture):
    def supports(self, model: Any) -> bool:
        config = model.config
        has_standard_scale = config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx
        return has_standard_scale and not config.reorder_and_upcast_attn and getattr(config, "is_causal", True)

    def map_layers(self, model: Any) -> list[LayerWeights]:
        layers = []
        for block in model.base_model.h:
            weights = LayerWeights(
                head_count=block.attn.num_heads,
                qkv=(block.attn.c_attn,),
                attention_output=block.attn.c_proj,
                attention_norm=block.ln_1,
                ffn_input=block.mlp.c_fc,
                activation=_get_activation(block.mlp),
                ffn_output=block.mlp.c_proj,
                ffn_norm=block.ln_2,
                attention_dropout=get_dropout_probability(block.attn.attn_dropout),
                attention_output_dropout=get_dropout_probability(block.attn.resid_dropout),
                ffn_output_dropout=get_dropout_probability(block.mlp.dropout),
                normalizes_first=True,
                is_causal=True,
            )
            layers.append(weights)
        return layers

    def embed(
        self, model: Any, embeddings: Tensor, tokens: Tokens, dropout: Callable[[Tensor, float], Tensor]
    ) -> Tensor:
        base = model.base_model
        return dropout(embeddings + base.wpe(tokens.packing.positions), get_dropout_probability(base.drop))

    def finalize(self, model: Any, hidden: Tensor) -> Tensor:
        return model.base_model.ln_f(hidden)

    def get_pooling(self, model: Any) -> Pooling:
        return "last"

    def classify(self, model: Any, hidden: Tensor) -> Tensor:
        return model.score(hidden)


ARCHITECTURE = Gpt2Architecture()
