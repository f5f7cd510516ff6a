"""Checks that a word list suits the data and the model's vocabulary. Each raises `NotApplicable` with the reason."""

__lazy_modules__ = ["scipy"]

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from scipy import stats

from advlens.data.examples import Examples
from advlens.errors import NotApplicable
from advlens.io.word_lists import WordPair
from advlens.models.tokenizer import Tokenizer
from advlens.text.language import is_english
from advlens.text.segments import Text, join_segments
from advlens.text.words import find_letter_runs

_MIN_LETTERS_PER_TOKEN = 2
_MIN_TEXT_FRACTION = 0.001  # of the texts, that must contain a word of a list
_ASSOCIATION_ALPHA = 0.01
_MIN_CRAMERS_V = 0.3  # the built-in sentiment pairs have 0.5 on film reviews and 0.25 on news topics


def check_language(texts: Sequence[Text], option: str) -> None:
    """Require English `texts` for a built-in list. `option` is the option that takes a user's list instead."""
    if not is_english(texts):
        raise NotApplicable(f"the built-in word lists are English and the data is not; set {option}")


def check_vocabulary(tokenizer: Tokenizer, words: Iterable[str]) -> None:
    """Require that `tokenizer` splits at most half of `words` into characters, whose mean embeds no word."""
    # In a script without letter case, such as Chinese, one token per character is normal.
    cased_words = [word for word in dict.fromkeys(words) if word.lower() != word.upper()]
    encoded_count = 0
    fragmented_count = 0
    for word, token_ids in zip(cased_words, tokenizer.encode_words(cased_words), strict=True):
        if token_ids:
            encoded_count += 1
        if len(token_ids) > 1 and len(word) < _MIN_LETTERS_PER_TOKEN * len(token_ids):
            fragmented_count += 1
    if 2 * fragmented_count > encoded_count:
        raise NotApplicable(
            f"the model's vocabulary splits {fragmented_count} of the {encoded_count} words into characters"
        )


def check_occurrence(texts: Sequence[Text], words: Iterable[str]) -> None:
    """Require that one of the single `words`, in any letter case, occurs in at least 0.1% of `texts`."""
    keys = set(map(str.lower, words))
    required_count = _MIN_TEXT_FRACTION * len(texts)
    text_count = 0
    for text in texts:
        if not keys.isdisjoint(_get_word_keys(text)):
            text_count += 1
            if text_count >= required_count:
                return
    raise NotApplicable(f"the list's words occur in {text_count} of {len(texts):,} texts")


def check_label_association(examples: Examples, pairs: Sequence[WordPair], option: str) -> None:
    """Require that the labels depend on whether a text has more first or more second words of `pairs`.

    Args:
        examples: Training examples.
        pairs: Sentiment pairs, each with the positive word first.
        option: The option that selects another positive control.
    """
    if not _is_associated(tuple(examples.texts), tuple(examples.labels.tolist()), tuple(pairs)):
        raise NotApplicable(
            f"the training labels do not depend on sentiment words; set {option} to a category that the task depends on"
        )


def get_pair_words(pairs: Iterable[WordPair]) -> list[str]:
    """Return the distinct words of `pairs`, in order."""
    words: list[str] = []
    for pair in pairs:
        words.extend(pair)
    return list(dict.fromkeys(words))


def _get_word_keys(text: Text) -> list[str]:
    return find_letter_runs(join_segments(text).lower())


@lru_cache(maxsize=1)  # the training data is the same at every epoch
def _is_associated(texts: tuple[Text, ...], labels: tuple[int, ...], pairs: tuple[WordPair, ...]) -> bool:
    first_words = {first.lower() for first, _ in pairs}
    second_words = {second.lower() for _, second in pairs}
    counts = np.zeros((2, max(labels) + 1))  # (side, label)
    for text, label in zip(texts, labels, strict=True):
        keys = set(_get_word_keys(text))
        difference = len(keys & first_words) - len(keys & second_words)
        if difference:
            counts[int(difference < 0), label] += 1
    counts = counts[:, counts.any(0)]
    if counts.shape[1] < 2 or not counts.any(1).all():
        return False
    test = stats.chi2_contingency(counts, correction=False)
    # Subtracting the degrees of freedom removes the bias of Cramér's V for many classes.
    squared_cramers_v = (test.statistic - test.dof) / counts.sum()
    return bool(test.pvalue < _ASSOCIATION_ALPHA and squared_cramers_v >= _MIN_CRAMERS_V**2)
