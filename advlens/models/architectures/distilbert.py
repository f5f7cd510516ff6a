"""DistilBERT."""

from typing import Any

from torch import Tensor

from advlens.models.architectures.base import LayerWeights, get_dropout_probability
from advlens.models.architectures.bert import BertArchitecture


class DistilBertArchitecture(BertArchitecture):
    def map_layers(self, model: Any) -> list[LayerWeights]:
        layers = []
        for layer in model.base_model.transformer.layer:
            attention = layer.attention
            weights = LayerWeights(
                head_count=attention.n_heads,
                qkv=(attention.q_lin, attention.k_lin, attention.v_lin),
                attention_output=attention.out_lin,
                attention_norm=layer.sa_layer_norm,
                ffn_input=layer.ffn.lin1,
                activation=layer.ffn.activation,
                ffn_output=layer.ffn.lin2,
                ffn_norm=layer.output_layer_norm,
                attention_dropout=get_dropout_probability(attention.dropout),
                ffn_output_dropout=get_dropout_probability(layer.ffn.dropout),
            )
            layers.append(weights)
        return layers

    def classify(self, model: Any, hidden: Tensor) -> Tensor:
        return model.classifier(model.dropout(model.pre_classifier(hidden).relu()))

    def predict_tokens(self, model: Any, hidden: Tensor) -> Tensor:
        return model.vocab_projector(model.vocab_layer_norm(model.activation(model.vocab_transform(hidden))))


ARCHITECTURE = DistilBertArchitecture()
