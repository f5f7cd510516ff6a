"""ModernBERT."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from advlens.data.tokens import Tokens
from advlens.models.architectures.base import Architecture, LayerWeights, Pooling, get_dropout_probability


def _apply_gate(mlp: Any, projected: Tensor) -> Tensor:
    inputs, gate = projected.chunk(2, dim=-1)
    return mlp.drop(mlp.act(inputs) * gate)


def _embed_positions(rotary_module: Any, layer_type: str, positions: Tensor) -> tuple[Tensor, Tensor]:
    cosines, sines = rotary_module(positions.float(), positions[None], layer_type)  # the first gives only the dtype
    return cosines[0], sines[0]


class ModernBertArchitecture(Architecture):
    def supports(self, model: Any) -> bool:
        return hasattr(model.base_model, "rotary_emb")  # transformers 4 keeps one in each layer

    def map_layers(self, model: Any) -> list[LayerWeights]:
        config = model.config
        rotary_embeddings = {}
        for layer_type in config.layer_types:
            rotary_embeddings[layer_type] = partial(_embed_positions, model.base_model.rotary_emb, layer_type)
        layers = []
        for layer, layer_type in zip(model.base_model.layers, config.layer_types, strict=True):
            weights = LayerWeights(
                head_count=config.num_attention_heads,
                qkv=(layer.attn.Wqkv,),
                attention_output=layer.attn.Wo,
                attention_norm=layer.attn_norm,
                ffn_input=layer.mlp.Wi,
                activation=partial(_apply_gate, layer.mlp),
                ffn_output=layer.mlp.Wo,
                ffn_norm=layer.mlp_norm,
                attention_dropout=layer.attn.attention_dropout if layer.attn.training else 0.0,
                attention_output_dropout=get_dropout_probability(layer.attn.out_drop),
                normalizes_first=True,
                rotary_embedding=rotary_embeddings[layer_type],
                window=config.local_attention // 2 if layer_type == "sliding_attention" else None,
            )
            layers.append(weights)
        return layers

    def embed(
        self, model: Any, embeddings: Tensor, tokens: Tokens, dropout: Callable[[Tensor, float], Tensor]
    ) -> Tensor:
        modules = model.base_model.embeddings
        return dropout(modules.norm(embeddings), get_dropout_probability(modules.drop))

    def finalize(self, model: Any, hidden: Tensor) -> Tensor:
        return model.base_model.final_norm(hidden)

    def get_pooling(self, model: Any) -> Pooling:
        return "mean" if model.config.classifier_pooling == "mean" else "first"

    def classify(self, model: Any, hidden: Tensor) -> Tensor:
        return model.classifier(model.drop(model.head(hidden)))

    def predict_tokens(self, model: Any, hidden: Tensor) -> Tensor:
        return model.decoder(model.head(hidden))


ARCHITECTURE = ModernBertArchitecture()
