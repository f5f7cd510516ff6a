"""Whether a corpus is in English, the language of the built-in word lists."""

__lazy_modules__ = ["lemminflect"]

from collections import Counter
from collections.abc import Sequence

import lemminflect

from advlens.text.segments import Text, join_segments
from advlens.text.words import find_letter_runs

# Frequent in English, and rare as words of other languages, unlike "in", "is", "was" and "a".
_FUNCTION_WORDS = frozenset(
    find_letter_runs(
        "the and of to with that this you it my for from are have has not what how she his they were been your"
    )
)
_SAMPLE_TEXT_COUNT = 200
_SAMPLE_TEXT_LENGTH = 500  # characters
_MIN_LETTER_COUNT = 200
_MIN_FUNCTION_WORD_FRACTION = 0.06  # 0.09 in news headlines, about 0.2 in prose, 0.001 in German news
_MIN_DICTIONARY_FRACTION = 0.5


def is_english(texts: Sequence[Text]) -> bool:
    """Return whether an even sample of `texts` is in English. Fewer than 200 letters are assumed to be."""
    word_counts: Counter[str] = Counter()
    for text in texts[:: max(1, len(texts) // _SAMPLE_TEXT_COUNT)]:
        word_counts.update(find_letter_runs(join_segments(text)[:_SAMPLE_TEXT_LENGTH].lower()))
    if sum(map(len, word_counts.elements())) < _MIN_LETTER_COUNT:
        return True
    function_word_count = sum(word_counts[word] for word in _FUNCTION_WORDS)
    if function_word_count >= _MIN_FUNCTION_WORD_FRACTION * word_counts.total():
        return True
    # Keywords and product titles have few function words, so they need the slower dictionary.
    dictionary_word_count = 0
    for word, count in word_counts.items():
        if word in _FUNCTION_WORDS or lemminflect.getAllLemmas(word):
            dictionary_word_count += count
    return dictionary_word_count >= _MIN_DICTIONARY_FRACTION * word_counts.total()
