"""The Hierarchical Attention Network (Yang et al. 2016), as a Hugging Face model.

Importing this module registers it with transformers' auto classes.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers.modeling_outputs import SequenceClassifierOutput

from advlens.data.tokens import Packing

HAN_PREFIX = "han:"
_SENTENCE_END_TOKENS = [".", "!", "?", ";"]
_DROPOUT_RATE = 0.3


class HanConfig(transformers.PretrainedConfig):
    """The sizes of a `HanClassifier`.

    Args:
        vocab_size: Rows of the embedding matrix.
        embedding_size: Width of the word embeddings.
        hidden_size: Width of each direction of each GRU.
        stops: Ids of the tokens that end a sentence.
    """

    model_type = "advlens-han"

    def __init__(
        self,
        vocab_size: int = 1,
        embedding_size: int = 128,
        hidden_size: int = 50,
        stops: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocab_size = vocab_size
        self.embedding_size = embedding_size
        self.hidden_size = hidden_size
        self.stops = list(stops)
        self.max_position_embeddings = 512


class _AttentionEncoder(nn.Module):
    """A bidirectional GRU and attention pooling, which encode each sequence of vectors as one vector."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        output_size = 2 * hidden_size
        self.gru = nn.GRU(input_size, hidden_size, bidirectional=True, batch_first=True)
        self.attention = nn.Sequential(
            nn.Linear(output_size, output_size), nn.Tanh(), nn.Linear(output_size, 1, bias=False)
        )

    def forward(self, vectors: Tensor, sequences: Packing) -> Tensor:
        """(vector_count, input_size) → (sequence_count, 2 * hidden_size)."""
        padded = sequences.pad(vectors)
        packed = pack_padded_sequence(padded, sequences.lengths.cpu(), batch_first=True, enforce_sorted=False)
        with torch.backends.cudnn.flags(enabled=self.training):  # cuDNN's GRU has no backward pass in eval mode
            packed_states, _ = self.gru(packed)
        states, _ = pad_packed_sequence(packed_states, batch_first=True, total_length=padded.shape[1])
        weights = self.attention(states).masked_fill(~sequences.mask[..., None], -torch.inf).softmax(1)
        return (weights * states).sum(1)


class HanClassifier(transformers.PreTrainedModel):
    """Encodes the tokens of each sentence, then the sentences of each text, and classifies the result."""

    config_class = HanConfig

    def __init__(self, config: HanConfig) -> None:
        super().__init__(config)
        self.embeddings = nn.Embedding(config.vocab_size, config.embedding_size)
        self.norm = nn.LayerNorm(config.embedding_size)
        self.dropout = nn.Dropout(_DROPOUT_RATE)
        self.words = _AttentionEncoder(config.embedding_size, config.hidden_size)
        self.sentences = _AttentionEncoder(2 * config.hidden_size, config.hidden_size)
        self.classifier = nn.Linear(2 * config.hidden_size, config.num_labels)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Keep torch's initialisation."""

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any) -> SequenceClassifierOutput:
        """Classify right-padded `input_ids`, shape (text_count, length)."""
        if attention_mask is None:
            attention_mask = torch.ones_like(input_ids)
        is_token = attention_mask.bool()
        starts_sentence = torch.isin(input_ids, input_ids.new_tensor(self.config.stops)).roll(1, 1)
        has_next_token = F.pad(is_token[:, 1:], (0, 1))
        starts_sentence &= is_token & has_next_token  # the closing special token is not a sentence
        starts_sentence[:, 0] = True

        tokens_per_sentence = starts_sentence[is_token].cumsum(0).bincount()[1:]
        token_vectors = self.dropout(self.norm(self.embeddings(input_ids)[is_token]))
        sentence_vectors = self.words(token_vectors, Packing(tokens_per_sentence))
        text_vectors = self.sentences(sentence_vectors, Packing(starts_sentence.sum(1)))
        return SequenceClassifierOutput(logits=self.classifier(self.dropout(text_vectors)))


transformers.AutoConfig.register(HanConfig.model_type, HanConfig)
transformers.AutoModelForSequenceClassification.register(HanConfig, HanClassifier)


def create_han(embedding_matrix: Tensor, tokenizer: Any, class_count: int) -> HanClassifier:
    """Return an untrained network over a pretrained model's word embeddings.

    Args:
        embedding_matrix: The word embeddings, shape (vocab_size, embedding_dim). They are copied.
        tokenizer: The Hugging Face tokenizer whose ids index them.
        class_count: Number of classes.
    """
    vocab_size, embedding_size = embedding_matrix.shape
    vocabulary = tokenizer.get_vocab()
    stops = [vocabulary[token] for token in _SENTENCE_END_TOKENS if token in vocabulary]
    config = HanConfig(
        vocab_size, embedding_size, stops=stops, num_labels=class_count, pad_token_id=tokenizer.pad_token_id
    )
    network = HanClassifier(config).eval()
    with torch.no_grad():
        network.embeddings.weight.copy_(embedding_matrix)
    return network
