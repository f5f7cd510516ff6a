"""BERT."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from advlens.data.tokens import Tokens
from advlens.models.architectures.base import Architecture, LayerWeights, get_dropout_probability


class BertArchitecture(Architecture):
    """The mapping of BERT. Families with its embeddings or layers override only what differs."""

    fits_float16 = True

    def map_layers(self, model: Any) -> list[LayerWeights]:
        layers = []
        for layer in model.base_model.encoder.layer:
            attention = layer.attention.self
            attention_output = layer.attention.output
            weights = LayerWeights(
                head_count=attention.num_attention_heads,
                qkv=(attention.query, attention.key, attention.value),
                attention_output=attention_output.dense,
                attention_norm=attention_output.LayerNorm,
                ffn_input=layer.intermediate.dense,
                activation=layer.intermediate.intermediate_act_fn,
                ffn_output=layer.output.dense,
                ffn_norm=layer.output.LayerNorm,
                attention_dropout=get_dropout_probability(attention.dropout),
                attention_output_dropout=get_dropout_probability(attention_output.dropout),
                ffn_output_dropout=get_dropout_probability(layer.output.dropout),
            )
            layers.append(weights)
        return layers

    def get_position_ids(self, model: Any, tokens: Tokens) -> Tensor:
        return tokens.packing.positions

    def embed(
        self, model: Any, embeddings: Tensor, tokens: Tokens, dropout: Callable[[Tensor, float], Tensor]
    ) -> Tensor:
        modules = model.base_model.embeddings
        if hasattr(modules, "token_type_embeddings"):
            embeddings = embeddings + modules.token_type_embeddings(tokens.type_ids.int())
        embeddings = embeddings + modules.position_embeddings(self.get_position_ids(model, tokens))
        return dropout(modules.LayerNorm(embeddings), get_dropout_probability(modules.dropout))

    def classify(self, model: Any, hidden: Tensor) -> Tensor:
        return model.classifier(model.dropout(model.base_model.pooler(hidden[:, None])))

    def predict_tokens(self, model: Any, hidden: Tensor) -> Tensor:
        return model.cls(hidden)


ARCHITECTURE = BertArchitecture()
