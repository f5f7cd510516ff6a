"""The pretrained models that score an edited text. Each is loaded once per process."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from advlens.data.tokens import Tokens
from advlens.errors import require
from advlens.models.base import TextModel
from advlens.models.classifier import Classifier
from advlens.models.hf_forward import compute_token_outputs
from advlens.models.loading import get_default_device, load_pretrained
from advlens.models.packed_encoder import create_packed_encoder
from advlens.models.tokenizer import get_length_limit
from advlens.text.segments import Text

TextScorer = Callable[[Sequence[Text]], Tensor]
"""Returns one score per text, shape (text_count,), on the CPU."""

_MAX_LENGTH = 256  # tokens per text, for fluency and entailment
_FLUENCY_BATCH_TOKENS = 1024  # each token has a row of logits as long as the vocabulary


class SentenceEncoder(TextModel):
    """Sentence embeddings by mean pooling, as in sentence-transformers."""

    def __init__(self, hf: Any, tokenizer: Any) -> None:
        super().__init__(hf, tokenizer)
        self.encoder = create_packed_encoder(hf)

    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return float32 unit vectors, shape (text_count, hidden_size), on the CPU."""
        return self.map_batches(self._encode_batch, self.tokenize(texts), "Encoding")

    def _encode_batch(self, tokens: Tokens, _: Tensor) -> Tensor:
        embeddings = self.embed(tokens).to(self.weight_dtype)
        with self.autocast():
            if self.encoder is not None and self.encoder.is_usable():
                hidden_states = self.encoder.encode(embeddings, tokens)
            else:
                hidden_states = compute_token_outputs(self.hf, embeddings, tokens, self.tokenizer.use_type_ids)
        return F.normalize(tokens.packing.sum(hidden_states.float()))


class FluencyScorer(TextModel):
    """Scores texts with a causal language model."""

    def __init__(self, hf: Any, tokenizer: Any) -> None:
        super().__init__(hf, tokenizer, min(_MAX_LENGTH, get_length_limit(hf)))
        self.batch_tokens = _FLUENCY_BATCH_TOKENS

    def forward(self, texts: Sequence[Text]) -> Tensor:
        """Return each text's log probability given its first token, in nats, shape (text_count,)."""
        return self.map_batches(self._score_batch, self.tokenize(texts), "Scoring fluency")

    def _score_batch(self, tokens: Tokens, _: Tensor) -> Tensor:
        with self.autocast():
            logits = compute_token_outputs(self.hf, self.embed(tokens), tokens, self.tokenizer.use_type_ids)
        losses = F.cross_entropy(logits.float(), tokens.ids.roll(-1).long(), reduction="none")
        has_next_token = tokens.packing.positions.roll(-1) > 0
        return -tokens.packing.sum(losses.where(has_next_token, 0))


@cache
def load_sentence_encoder(name: str) -> SentenceEncoder:
    """Load the encoder with this Hub id or directory."""
    loaded = load_pretrained("AutoModel", name)
    return SentenceEncoder(loaded.model.requires_grad_(False), loaded.tokenizer).to(get_default_device())


@cache
def load_fluency_scorer(name: str) -> TextScorer:
    """Load the causal language model `name`. The scorer gives each text's log probability given its first token."""
    loaded = load_pretrained("AutoModelForCausalLM", name)
    require(not loaded.untrained, f"{name} is not a trained causal language model")
    return FluencyScorer(loaded.model.requires_grad_(False), loaded.tokenizer).to(get_default_device())


@cache
def load_entailment_scorer(name: str) -> TextScorer:
    """Load the NLI classifier `name`. The scorer gives the probability of entailment for each pair."""
    loaded = load_pretrained("AutoModelForSequenceClassification", name)
    require(not loaded.untrained, f"{name} is not a trained entailment classifier")
    max_length = min(_MAX_LENGTH, get_length_limit(loaded.model))
    model = Classifier(loaded.model.requires_grad_(False), loaded.tokenizer, max_length).to(get_default_device())
    label_names = [label_name.lower() for label_name in model.label_names]
    require("entailment" in label_names, f"{name} has no class `entailment`, only {label_names}")
    entailment_index = label_names.index("entailment")

    def compute_entailment_probabilities(pairs: Sequence[Text]) -> Tensor:
        return model.logits(pairs).softmax(1)[:, entailment_index]

    return compute_entailment_probabilities
