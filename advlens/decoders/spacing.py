"""Whether a space separates a prompt from the word that continues it."""

import re
import unicodedata

# Prefixes of the Unicode character names of scripts that do not separate words by spaces.
_UNSPACED_SCRIPTS = (
    "BALINESE",
    "BOPOMOFO",
    "CJK",
    "FULLWIDTH",
    "HALFWIDTH",
    "HIRAGANA",
    "IDEOGRAPHIC",
    "JAVANESE",
    "KATAKANA",
    "KHMER",
    "LAO",
    "MYANMAR",
    "NEW TAI LUE",
    "TAI LE",
    "TAI THAM",
    "THAI",
    "TIBETAN",
    "YI ",
)
_JOINING_PUNCTUATION = "¿¡/\\#@&*·"
# Which mark of a family opens a quotation depends on the language, so only their count shows that one is closed.
_QUOTE_FAMILIES = ('"“”„', "'‘’‚", "«»", "‹›", "`")
_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")


def needs_space(text: str, word: str) -> bool:
    """Whether `word` starts a new word after `text`, in a script that separates words by spaces."""
    first_character = word[0]
    if not first_character.isalnum() or _is_unspaced(first_character):
        return False
    return _ends_with_complete_word(text)


def _is_unspaced(character: str) -> bool:
    is_wide_punctuation = unicodedata.east_asian_width(character) == "W" and unicodedata.category(character)[0] == "P"
    return is_wide_punctuation or unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def _ends_with_complete_word(text: str) -> bool:
    last_character = text[-1]
    if _is_unspaced(last_character):
        return False
    for quote_marks in _QUOTE_FAMILIES:
        if last_character in quote_marks:
            without_apostrophes = _APOSTROPHE.sub("", text)
            return sum(map(without_apostrophes.count, quote_marks)) % 2 == 0
    category = unicodedata.category(last_character)
    if category == "Po":
        return last_character not in _JOINING_PUNCTUATION
    if category == "Sc":  # "5 €" is complete, and "$" precedes its number
        return text[:-1].rstrip()[-1:].isdigit()
    return category[0] in "LMN" or category in ("Pe", "So")  # letters, marks, numbers; closing brackets, emoji
