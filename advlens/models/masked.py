"""The wrapper for masked language models."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from advlens.data.tokens import Tokens
from advlens.errors import require
from advlens.models.base import TextModel
from advlens.models.hf_forward import compute_token_outputs
from advlens.models.loading import get_default_device, load_pretrained
from advlens.models.packed_encoder import create_packed_encoder

WordInContext = tuple[str, str, str]
"""The text before a word, the word, and the text after it."""

_CONTEXT_CHARACTERS = 200  # on each side of the mask


class MaskedModel(TextModel):
    """A Hugging Face masked language model and its tokenizer. Wrapping them changes neither."""

    def __init__(self, hf: Any, tokenizer: Any) -> None:
        require(tokenizer.mask_token, f"{hf.name_or_path} has no mask token")
        super().__init__(hf, tokenizer)
        self.encoder = create_packed_encoder(hf)
        self._mask_token = tokenizer.mask_token
        self._mask_id = tokenizer.mask_token_id
        self._words = [word for word in self.tokenizer.whole_words if word.islower() and len(word) > 1]
        self._word_ids = torch.tensor([self.tokenizer.whole_words[word] for word in self._words])

    def fill(self, gaps: Sequence[WordInContext], hint: float, count: int) -> list[list[str]]:
        """Return the most probable substitutes of each word, best first. They are lowercase words of one token.

        Args:
            gaps: The words to mask, each as `(before, word, after)`.
            hint: The weight, from 0 to 1, of the original word's embedding in the mask's.
            count: Substitutes per word.
        """
        word_vectors = self.word_vectors([word for _, word, _ in gaps])
        mask_vector = self.table[self._mask_id].float().cpu()
        hint_vectors = torch.stack([word_vectors.get(word, mask_vector) for _, word, _ in gaps])
        word_ids = self._word_ids.to(self.device)

        def predict_batch(batch: Tokens, text_indices: Tensor) -> Tensor:
            mask_indices = (batch.ids == self._mask_id).nonzero()[:, 0]
            embeddings = self.embed(batch)
            batch_hints = hint_vectors[text_indices].to(embeddings)
            embeddings[mask_indices] = embeddings[mask_indices].lerp(batch_hints, hint)
            with self.autocast():
                logits = self._compute_mask_logits(embeddings.to(self.weight_dtype), batch, mask_indices)
            return logits[:, word_ids].topk(min(count, len(word_ids))).indices

        substitutes = []
        for word_indices in self.map_batches(predict_batch, self._tokenize_masked(gaps), "Filling").tolist():
            substitutes.append([self._words[index] for index in word_indices])
        return substitutes

    def _tokenize_masked(self, gaps: Sequence[WordInContext]) -> Tokens:
        """Tokenise each context with one mask. A context shrinks until truncation no longer removes its mask."""
        context_sizes = [_CONTEXT_CHARACTERS] * len(gaps)
        while True:
            tokens = self.tokenize(list(map(self._render_masked, gaps, context_sizes)))
            mask_counts = tokens.packing.sum((tokens.ids == self._mask_id).int())
            invalid_indices = (mask_counts != 1).nonzero()[:, 0].tolist()
            if not invalid_indices:
                return tokens
            for index in invalid_indices:
                require(context_sizes[index], f"{self.hf.name_or_path} does not read {self._mask_token} as one token")
                context_sizes[index] //= 2

    def _render_masked(self, gap: WordInContext, context_size: int) -> str:
        before, _, after = gap
        before = before[max(0, len(before) - context_size) :].replace(self._mask_token, "")
        after = after[:context_size].replace(self._mask_token, "")
        return before + self._mask_token + after

    def _compute_mask_logits(self, embeddings: Tensor, tokens: Tokens, mask_indices: Tensor) -> Tensor:
        """Return the logits at each text's mask, shape (text_count, vocab_size)."""
        if self.encoder is not None and self.encoder.is_usable():
            return self.encoder.predict_tokens(embeddings, tokens, mask_indices)
        return compute_token_outputs(self.hf, embeddings, tokens, self.tokenizer.use_type_ids)[mask_indices]


@cache
def load_masked_model(name: str) -> MaskedModel:
    """Load the masked language model with this Hub id or directory, once per process."""
    loaded = load_pretrained("AutoModelForMaskedLM", name)
    require(not loaded.untrained, f"{name} is not a trained masked language model")
    return MaskedModel(loaded.model.requires_grad_(False), loaded.tokenizer).to(get_default_device())
