"""The null distribution of the pair tests: random words with a given word's frequency and token count."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from advlens.models.base import TextModel
from advlens.models.tokenizer import Tokenizer
from advlens.text.segments import Text, join_segments
from advlens.text.words import find_letter_runs

_WINDOW_SIZE = 100  # a substitute is one of this many words that are nearest in frequency rank

TokenIds = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class _WordPool:
    """The words of one token count, in ascending order of frequency."""

    token_ids: np.ndarray  # (words, token_count)
    frequencies: np.ndarray  # (words,)


class MatchedWords:
    """Samples substitutes for a word from the words of a corpus and of the vocabulary.

    Args:
        model: Provides the tokenizer.
        corpus: The texts in which word frequencies are counted. If it is empty, token ids give the frequency rank,
            because vocabularies list frequent tokens first.
    """

    def __init__(self, model: TextModel, corpus: Iterable[Text]) -> None:
        texts = tuple(corpus)
        self._tokenizer = model.tokenizer
        self._ranks_by_id = not texts
        self._frequencies, self._pools = _build_pools(model.tokenizer, texts)

    def sample_token_ids(self, word: str, draw_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the token ids of `draw_count` substitutes, shape (draw_count, token_count).

        Args:
            word: A word that the tokenizer can encode.
            draw_count: The number of independent draws.
            rng: The source of randomness.
        """
        (token_ids,) = self._tokenizer.encode_words([word])
        pool = self._pools[min(self._pools, key=lambda token_count: abs(token_count - len(token_ids)))]
        frequency = -max(token_ids) if self._ranks_by_id else self._frequencies[tuple(token_ids)]
        start, end = np.searchsorted(pool.frequencies, [frequency, frequency + 1]).tolist()
        # All words of the same frequency are equally near, however many there are.
        half_width = max(0, _WINDOW_SIZE - (end - start)) // 2
        indices = rng.integers(max(0, start - half_width), min(len(pool.token_ids), end + half_width), draw_count)
        return pool.token_ids[indices]


@lru_cache(maxsize=1)  # the pools do not depend on the weights, so every epoch uses the same ones
def _build_pools(tokenizer: Tokenizer, texts: tuple[Text, ...]) -> tuple[Counter[TokenIds], dict[int, _WordPool]]:
    frequencies = _count_frequencies(tokenizer, texts)
    encodings = list(frequencies)
    # The shuffle breaks ties between equal frequencies.
    shuffled = [encodings[index] for index in np.random.default_rng(0).permutation(len(encodings))]
    encodings_by_length = defaultdict(list)
    for encoding in sorted(shuffled, key=frequencies.__getitem__):
        encodings_by_length[len(encoding)].append(encoding)
    pools = {}
    for token_count, members in encodings_by_length.items():
        pools[token_count] = _WordPool(np.array(members), np.array(list(map(frequencies.__getitem__, members))))
    return frequencies, pools


def _count_frequencies(tokenizer: Tokenizer, texts: tuple[Text, ...]) -> Counter[TokenIds]:
    """Count by token ids, so that "The" and "the" are one word exactly if the model reads them as one."""
    word_counts: Counter[str] = Counter()
    for text in texts:
        word_counts.update(find_letter_runs(join_segments(text)))
    frequencies: Counter[TokenIds] = Counter()
    for count, token_ids in zip(word_counts.values(), tokenizer.encode_words(list(word_counts)), strict=True):
        if token_ids:
            frequencies[tuple(token_ids)] += count
    for token_id in tokenizer.whole_words.values():
        frequencies.setdefault((token_id,), 0 if texts else -token_id)
    return frequencies
