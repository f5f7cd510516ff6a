"""Alternative spellings of a number that preserve its value."""

import re
from collections.abc import Iterator
from functools import cache

from advlens.biomed.terms import NUMBERED_NOUNS, ROMAN_VALUES, UNITS
from advlens.errors import InputError
from advlens.text.english import is_number_word
from advlens.text.replacement import match_case
from advlens.words.spans import EditableSpan

_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,2}|[1-9]\d{0,5}|0)(?:\.\d{1,4})?"
# Not part of a code, a ratio, a date, a power or a signed value: B12, 120/80, 1:100, 10(9), -5.
_NUMERAL = re.compile(
    rf"(?<![\w.,:/^+±−–<>=$-])(?<!\d\()(?P<low>{_DIGITS})(?:[-–](?P<high>{_DIGITS}))?(?P<percent> ?%)?"
    r"(?![\w/:^(%°+]|[.,–-]\d|-(?!(?:year|month|week|day|hour|minute|fold)))"
)
_WORD = re.compile(r"(?<![\w-])[A-Za-z]+(?:-[A-Za-z]+)?(?![\w-])")
_PREVIOUS_WORD = re.compile(r"([\w-]+) $")
_NEXT_WORD = re.compile(r" (\w+)")
_CONTEXT_CHARACTERS = 20
_ADVERBIAL_NUMBER_WORDS = frozenset({"first", "second", "seconds", "once", "twice"})  # they join no compound number


def find_number_spans(text: str) -> Iterator[EditableSpan]:
    """Yield a span for each number in `text`, with its respellings, and for each unit, with none."""
    for match in _NUMERAL.finditer(text):
        bounds = list(filter(None, match.group("low", "high")))
        values = [float(bound.replace(",", "")) for bound in bounds]
        is_valid_range = len(values) == 1 or values[0] < values[1]
        if is_valid_range and not any(map(_is_number, _get_adjacent_words(text, *match.span()))):
            spelling = " to ".join(map(_spell_number, bounds))
            if match["percent"]:
                spelling += " percent"
            yield EditableSpan(*match.span(), kind="number", respellings=(spelling,))

    for match in _WORD.finditer(text):
        word = match[0].lower()
        if match[0].isupper() and word in ROMAN_VALUES:
            yield EditableSpan(*match.span(), kind="number", respellings=_respell_roman_numeral(text, match))
        elif word in _get_values_by_spelling():
            yield EditableSpan(*match.span(), kind="number", respellings=_respell_number_word(text, match))
        elif not UNITS.isdisjoint(word.split("-")):
            yield EditableSpan(*match.span(), kind="number")


def _respell_roman_numeral(text: str, match: re.Match[str]) -> tuple[str, ...]:
    previous_word, _ = _get_adjacent_words(text, *match.span())
    if previous_word not in NUMBERED_NOUNS:
        return ()
    digits = str(ROMAN_VALUES[match[0].lower()])
    noun_start = match.start() - len(previous_word) - 1
    return match_case(text[noun_start : noun_start + 2], _spell_number(digits)), digits


def _respell_number_word(text: str, match: re.Match[str]) -> tuple[str, ...]:
    word = match[0].lower()
    previous_word, next_word = _get_adjacent_words(text, *match.span())
    is_pronoun = word == "one" and previous_word not in NUMBERED_NOUNS and next_word not in UNITS
    # "Two 5 mg tablets" must not become "2 5 mg tablets", nor "a hundred and two" "a hundred and 2".
    if is_pronoun or previous_word == "and" or _is_number(previous_word) or _is_number(next_word):
        return ()
    return (str(_get_values_by_spelling()[word]),)


def _spell_number(digits: str) -> str:
    try:
        from num2words import num2words
    except ImportError as error:
        raise InputError("spelling numbers needs num2words: run `pip install '.[biomed]'`") from error
    integer_part, _, decimals = digits.replace(",", "").partition(".")
    words = [num2words(int(integer_part)).replace(",", "")]
    if decimals:
        words += ["point", *map(num2words, decimals)]
    return " ".join(words)


@cache
def _get_values_by_spelling() -> dict[str, int]:
    return {_spell_number(str(value)): value for value in range(100)}


def _get_adjacent_words(text: str, start: int, end: int) -> tuple[str, str]:
    """Return the lower-case words that one space separates from a range of `text`, or "" where there is none."""
    previous_match = _PREVIOUS_WORD.search(text, max(0, start - _CONTEXT_CHARACTERS), start)
    next_match = _NEXT_WORD.match(text, end, end + _CONTEXT_CHARACTERS)
    previous_word = previous_match[1] if previous_match else ""
    next_word = next_match[1] if next_match else ""
    return previous_word.lower(), next_word.lower()


def _is_number(word: str) -> bool:
    if word in _ADVERBIAL_NUMBER_WORDS or word in ROMAN_VALUES:
        return False
    return word[:1].isdigit() or word == "point" or is_number_word(word)
