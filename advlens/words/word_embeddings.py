"""Similarity and sentiment polarity of single words under a sentence encoder."""

from collections.abc import Sequence
from functools import cache, cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from advlens.io.word_lists import read_pairs
from advlens.models.scorers import load_sentence_encoder
from advlens.text.english import get_analyses

_BATCH_SIZE = 512


class WordEmbeddings:
    """Cached unit vectors of words.

    Args:
        encoder: The Hub id or directory of a sentence encoder.
    """

    def __init__(self, encoder: str) -> None:
        self._encoder = load_sentence_encoder(encoder)
        self._cache: dict[str, Tensor] = {}
        positive_words, negative_words = zip(*read_pairs()["sentiment"], strict=True)
        differences = self.embed_words(positive_words) - self.embed_words(negative_words)
        self._polarity_axis = F.normalize(differences.mean(0), dim=0)

    def embed_words(self, words: Sequence[str]) -> Tensor:
        """Return unit vectors on the CPU, shape (len(words), hidden_size)."""
        new_words = [word for word in dict.fromkeys(words) if word not in self._cache]
        if new_words:
            self._cache.update(zip(new_words, self._encoder.encode(new_words), strict=True))
        return torch.stack([self._cache[word] for word in words])

    def compare_pairs(self, pairs: Sequence[tuple[str, str]]) -> tuple[Tensor, Tensor]:
        """Return each pair's cosine similarity and its distance along the polarity axis, both shape (len(pairs),)."""
        first_words, second_words = zip(*pairs, strict=True)
        first_vectors = self.embed_words(first_words)
        second_vectors = self.embed_words(second_words)
        polarity_changes = ((first_vectors - second_vectors) @ self._polarity_axis).abs()
        return torch.linalg.vecdot(first_vectors, second_vectors), polarity_changes

    @cached_property
    def _dictionary(self) -> tuple[list[str], Tensor]:
        words = [word for word in self._encoder.tokenizer.whole_words if len(word) > 2 and get_analyses(word)]
        return words, self.embed_words(words)

    def find_neighbours(self, words: Sequence[str], count: int) -> list[list[str]]:
        """Return the `count` nearest English words of the encoder's vocabulary for each of `words`, nearest first."""
        dictionary_words, dictionary_vectors = self._dictionary
        neighbours = []
        for vectors in self.embed_words(words).split(_BATCH_SIZE):
            similarities = vectors @ dictionary_vectors.T
            for indices in similarities.topk(min(count, len(dictionary_words))).indices.tolist():
                neighbours.append([dictionary_words[index] for index in indices])
        return neighbours


@cache
def load_word_embeddings(encoder: str) -> WordEmbeddings:
    """Return the process-wide `WordEmbeddings` of `encoder`."""
    return WordEmbeddings(encoder)
