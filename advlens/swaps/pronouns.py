"""Rules that read the grammatical role of "her" and "his" from the neighbouring words."""

import re

from advlens.swaps.homographs import is_number
from advlens.swaps.lists import get_word_class
from advlens.swaps.split_text import SplitText

_PHRASE_SEPARATOR = re.compile(r"""\s+["“'‘(*$#]*""")  # whitespace, and optionally an opening quote: her "friend"
_PAST_TENSE = re.compile(r"\w{2,}(?<!e)(?<![^b]b)ed")  # not "speed" or "deathbed"
_WINDOW_SIZE = 4  # words after the pronoun that the rules read
CONJUNCTIONS = frozenset({"and", "or"})


def is_her_determiner(text: SplitText, index: int) -> bool:
    """Return whether "her" at the word `index` is a determiner ("her book") and not an object ("saw her")."""
    following = _get_following_keys(text, index)
    first, second = following[:2]
    previous = text.get_adjacent_word(index, -1).lower()
    if text.separators[index] == "/" and text.get_key(index - 1) == "she":
        return False
    if first and not previous:
        return first not in CONJUNCTIONS
    if first in {"back", "home"}:
        return previous not in get_word_class("motion_verbs")
    if first == "later":
        return not _ends_phrase(second) and previous in get_word_class("closed_class")
    if first == "every" and not _ends_phrase(second) and not _starts_time_adverbial(following):
        return True  # "watched her every move"
    if _starts_time_adverbial(following):
        return previous in get_word_class("time_governors")  # "on her last night", but "called her last night"
    if first in get_word_class("flat_adverbs") and (_ends_phrase(second) or _starts_time_adverbial(following[1:])):
        return _is_flat_adverb_nominal(previous, first, second)
    if not _starts_noun_phrase(following):
        return False
    return not _starts_complement(previous, first, second)


def is_his_determiner(text: SplitText, index: int) -> bool:
    """Return whether "his" at the word `index` is a determiner ("his book") and not a pronoun ("a friend of his")."""
    following = _get_following_keys(text, index)
    first, second = following[:2]
    previous = text.get_key(index - 1)
    if not first:
        # "his, um, talent" is an interrupted phrase. The pronoun follows a preposition, a copula or a comparison.
        is_pronoun_position = previous in get_word_class("closed_class") or previous == "s"
        ends_sentence = "." in text.separators[index + 1] or not text.get_word(index + 1)
        return not (is_pronoun_position or ends_sentence)
    if first in CONJUNCTIONS:
        return previous not in {"of", "is", "was"} or second in {"her", "their", "our", "my", "your"}
    if first in get_word_class("after_possessive_pronoun"):
        return False
    if first in {"too", "alone", "forever", "now", "again", "anymore", "instead", "either"} and _ends_phrase(second):
        return second in CONJUNCTIONS and first == "now"  # "his now and future wife"
    if previous != "of":
        precedes_adverb = _ends_phrase(second) or second in get_word_class("flat_adverbs")
        return not (first in get_word_class("finite_verbs") and precedes_adverb)
    # A double genitive, as in "a friend of his", is often the subject of the next verb.
    return not _starts_predicate(text, index, following)


def _get_following_keys(text: SplitText, index: int) -> list[str]:
    """Return the next keys up to any punctuation, padded with empty strings. A hyphenated word keeps its hyphen."""
    keys = [""] * _WINDOW_SIZE
    for position in range(_WINDOW_SIZE):
        word_index = index + position + 1
        if word_index == len(text.words) or not _PHRASE_SEPARATOR.fullmatch(text.separators[word_index]):
            break
        keys[position] = text.keys[word_index]
        if text.separators[word_index + 1] == "-":
            keys[position] += "-"
    return keys


def _is_adverb(key: str) -> bool:
    return key in get_word_class("modifiers") or (key.endswith("ly") and key not in get_word_class("not_adverbs"))


def _ends_phrase(key: str) -> bool:
    return not key or key in get_word_class("closed_class")


def _starts_noun_phrase(keys: list[str]) -> bool:
    first, second = keys[:2]
    if not _is_adverb(first):
        return not _ends_phrase(first)
    if first in {"only", "many", "very", "pretty"} and not _is_adverb(second):
        return not _ends_phrase(second)
    # "her truly great role", but "finds her truly great"
    adjective, noun = keys[2:4] if _is_adverb(second) else keys[1:3]
    return adjective.endswith("-") or not (_ends_phrase(adjective) or _ends_phrase(noun))


def _starts_time_adverbial(keys: list[str]) -> bool:
    """Match "last night", "every day", "next Monday", "two years ago", "three times" and "right away"."""
    first, second, third = keys[:3]
    time_nouns = get_word_class("time_nouns")
    if first in {"last", "next", "every"}:
        # A following noun makes a compound, as in "her last summer job".
        return second in time_nouns and (_ends_phrase(third) or third in time_nouns or _is_adverb(third))
    if first in get_word_class("weekdays"):
        return _ends_phrase(second) or second in time_nouns
    if first == "one":
        return second in time_nouns and _ends_phrase(third)
    if first == "right":
        return second in {"away", "now", "then", "there", "here", "after", "before", "back"}
    if second == "ago" or (second == "earlier" and first.removesuffix("s") in time_nouns):
        return True
    if is_number(first) or first in {"several", "many", "countless", "multiple", "numerous"}:
        return second == "times" or (second.removesuffix("s") in time_nouns and third in {"ago", "later", "earlier"})
    return False


def _is_flat_adverb_nominal(previous: str, adverb: str, next_key: str) -> bool:
    """Distinguish "was her first" and "her first and best film" from "saw her first"."""
    if adverb == "best":
        return previous.removesuffix("s") not in {"know", "knew", "known", "like", "liked", "love", "loved", "suit"}
    if adverb not in {"first", "last", "next"}:
        return next_key in CONJUNCTIONS and previous in get_word_class("closed_class")  # "of her long and happy life"
    if next_key in CONJUNCTIONS or next_key in {"of", "few", "ever"}:
        return True
    return previous in get_word_class("closed_class") or previous in get_word_class("time_governors")


def _starts_complement(previous: str, first: str, second: str) -> bool:
    """Return whether "her", between `previous` and `first`, is an object that a complement follows."""
    verbs = get_word_class("verbs")
    if previous.startswith("help") and second in {"a", "an", "the", "her", "his"}:
        return True
    if previous.startswith(("mak", "made", "watch", "hear")) and second in {"her", "his", "their", "my", "herself"}:
        return True  # "makes her cover her face"
    if previous in get_word_class("appointing_verbs") and first in get_word_class("offices"):
        return _ends_phrase(second)
    if previous in get_word_class("ditransitive_verbs") and is_number(first) and second in get_word_class("currencies"):
        return True
    if previous in {"let", "lets", "letting"}:
        is_noun = first.endswith("s") or first in {"own", "hair", "guard"} or second in verbs
        return first in verbs or not is_noun
    if previous in get_word_class("ditransitive_verbs") and first in get_word_class("direct_objects"):
        return True
    takes_complement = previous in get_word_class("complex_transitive_verbs")
    if takes_complement and first in get_word_class("adjectives"):
        return _ends_phrase(second)  # "made her happy", but "saw her beautiful face"
    if takes_complement and first in verbs:
        return True
    has_participle_suffix = first.endswith("ing") or (takes_complement and first.endswith("ed"))
    if has_participle_suffix and len(first) > 4 and first not in get_word_class("not_participles"):
        # No noun follows the participle: "saw her running away", "has her killed".
        return _ends_phrase(second) or (takes_complement and first == "being")
    return False


def _starts_predicate(text: SplitText, index: int, keys: list[str]) -> bool:
    """Return whether `keys`, the words after "of his" at the word `index`, start with a finite verb."""
    while _is_adverb(keys[0]) or keys[0] in {"also", "later"}:
        keys = [*keys[1:], ""]
    verb, next_key = keys[:2]
    if verb in get_word_class("finite_verbs") or verb in {"is", "was", "has", "had", "does", "did", "would", "could"}:
        return True
    # After "a friend of his", a form that can also be a noun ("works") or an adjective ("named") is a verb.
    has_relational_head = text.get_key(index - 2).removesuffix("s") in get_word_class("relational_nouns")
    if verb in {"will", "can", "may", "might", "must"}:
        return next_key in get_word_class("verbs") or next_key in {"not", "never"} or has_relational_head
    if verb in get_word_class("ambiguous_verbs") and (has_relational_head or next_key in {"the", "a", "an"}):
        return True
    if verb.endswith("s"):
        has_demonstrative = text.get_key(index - 3) in {"this", "that"}
        return next_key in {"me", "him", "us", "them"} or (
            has_demonstrative and next_key in {"all", "out", "up", "off"}
        )
    if not _PAST_TENSE.fullmatch(verb) or verb in get_word_class("not_past_tenses"):
        return False
    # "a friend of his recommended it", but "one of his recommended books" and "of his tired and sick father"
    if next_key in {"", "and", "or", "but", "yet"}:
        return has_relational_head
    precedes_name = has_relational_head and text.get_word(index + 2).istitle()
    return _ends_phrase(next_key) or next_key in {"many", "several", "much"} or precedes_name
