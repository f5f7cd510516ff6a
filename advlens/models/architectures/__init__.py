"""The model families that the packed encoder runs. Each module is named after a `model_type`."""

from advlens.models.architectures.base import Architecture, LayerWeights, get_dropout_probability
from advlens.models.architectures.bert import BertArchitecture

__all__ = ["Architecture", "BertArchitecture", "LayerWeights", "get_dropout_probability"]
