"""The interface between a Hugging Face encoder and the packed encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

from torch import Tensor, nn

from advlens.data.tokens import Tokens

Pooling = Literal["first", "last", "mean"]
RotaryEmbedding = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From positions, shape (tokens,), to their cosines and sines, each of shape (tokens, head_dim)."""


@dataclass(frozen=True, kw_only=True)
class LayerWeights:
    """The modules of one transformer layer, under the same names for every family.

    A projection is an `nn.Linear`, or a `Conv1D` of transformers.

    Attributes:
        head_count: Attention heads.
        qkv: The query, key and value projections, or one projection that concatenates them.
        attention_output: The projection after attention.
        attention_norm: The normalisation of the attention block.
        ffn_input: The first projection of the feed-forward block.
        activation: Applied between `ffn_input` and `ffn_output`.
        ffn_output: The second projection of the feed-forward block.
        ffn_norm: The normalisation of the feed-forward block.
        attention_dropout: On the attention weights.
        attention_output_dropout: After `attention_output`.
        ffn_output_dropout: After `ffn_output`.
        normalizes_first: Each block normalises its input, not its sum with the residual.
        rotary_embedding: Rotates the queries and keys by their position.
        window: The largest distance between a query and a key.
        is_causal: A query attends to no later key. It excludes `window`.
    """

    head_count: int
    qkv: Sequence[nn.Linear]
    attention_output: nn.Linear
    attention_norm: Any
    ffn_input: nn.Linear
    activation: Callable[[Tensor], Tensor]
    ffn_output: nn.Linear
    ffn_norm: Any
    attention_dropout: float = 0.0
    attention_output_dropout: float = 0.0
    ffn_output_dropout: float = 0.0
    normalizes_first: bool = False
    rotary_embedding: RotaryEmbedding | None = None
    window: int | None = None
    is_causal: bool = False


def is_transposed_linear(module: nn.Module) -> bool:
    """Whether `module` is transformers' `Conv1D`, a linear layer whose weight has shape (input_size, output_size)."""
    return type(module).__name__ == "Conv1D" and type(module).__module__.startswith("transformers.")


def get_dropout_probability(dropout: nn.Module) -> float:
    """Return the probability that the module `dropout` applies now: 0 in eval mode."""
    return dropout.p if isinstance(dropout, nn.Dropout) and dropout.training else 0.0


class Architecture(ABC):
    """Maps one model family onto the packed encoder. In every method, `model` is the Hugging Face model.

    Attributes:
        fits_float16: The family's activations stay within float16's range, so a GPU need not use bfloat16.
    """

    fits_float16 = False

    def supports(self, model: Any) -> bool:
        """Whether this mapping reproduces `model`, given its config."""
        config = model.config
        has_absolute_positions = getattr(config, "position_embedding_type", "absolute") == "absolute"
        return has_absolute_positions and not getattr(config, "is_decoder", False)

    @abstractmethod
    def map_layers(self, model: Any) -> list[LayerWeights]:
        """Return the layers in order. This is called for every forward pass."""

    @abstractmethod
    def embed(
        self, model: Any, embeddings: Tensor, tokens: Tokens, dropout: Callable[[Tensor, float], Tensor]
    ) -> Tensor:
        """Return the first layer's input, shape (tokens, hidden_size), from word embeddings, (tokens, dim)."""

    def finalize(self, model: Any, hidden: Tensor) -> Tensor:
        """Return the encoder's output from that of its last layer, both of shape (rows, hidden_size)."""
        return hidden

    def get_pooling(self, model: Any) -> Pooling:
        """Return whether the classifier reads each text's first token, its last one or the mean of its tokens."""
        return "first"

    @abstractmethod
    def classify(self, model: Any, hidden: Tensor) -> Tensor:
        """Return a sequence classifier's logits from pooled hidden states, shape (texts, hidden_size)."""

    def predict_tokens(self, model: Any, hidden: Tensor) -> Tensor:
        """Return a masked language model's logits from hidden states, shape (rows, hidden_size)."""
        raise NotImplementedError(f"{type(self).__name__} maps no masked language model")


def find_architecture(model_type: str) -> Architecture | None:
    """Return the `ARCHITECTURE` of the module in this package that is named after `model_type`, if there is one."""
    name = model_type.replace("-", "_")
    if not name.isidentifier() or not find_spec(f"{__package__}.{name}"):
        return None
    return getattr(import_module(f"{__package__}.{name}"), "ARCHITECTURE", None)
