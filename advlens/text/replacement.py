"""Word replacement that preserves letter case and the agreement of "a" and "an"."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_TRAILING_ARTICLE = re.compile(r"(?<![\w'’.-])(an?)(\s+)$", re.IGNORECASE)
_ARTICLE_WINDOW_SIZE = 8  # characters before a replacement that are searched for an article
_VOWEL_SOUND = re.compile(
    r"(?!uni(?![nmd])|us[aeu]|uti|ur[aei]|ubi|eu|ewe|once|one\b)([aeiou8]|hour|hon[eo]|heir)", re.IGNORECASE
)


class Replacement(NamedTuple):
    """Replaces the characters from offset `start` up to, but excluding, offset `end` with `text`."""

    start: int
    end: int
    text: str


def match_case(template: str, word: str) -> str:
    """Return `word` in upper case if `template` is, capitalised if `template` is, and otherwise unchanged."""
    if template.isupper() and len(template) > 1:
        return word.upper()
    if template[:1].isupper():
        return word[:1].upper() + word[1:]
    return word


def apply_replacements(text: str, replacements: Iterable[Replacement], articles: bool = True) -> str:
    """Return `text` with `replacements` applied.

    Args:
        text: The string that the offsets of `replacements` refer to.
        replacements: Non-overlapping replacements, in any order.
        articles: Whether to make a preceding "a" or "an" agree with the new word.
    """
    fragments = []
    offset = 0
    for replacement in sorted(replacements):
        if articles:
            fragments.append(_correct_article(text, offset, replacement))
        else:
            fragments.append(text[offset : replacement.start])
        fragments.append(replacement.text)
        offset = replacement.end
    fragments.append(text[offset:])
    return "".join(fragments)


def _correct_article(text: str, offset: int, replacement: Replacement) -> str:
    """Return `text[offset:replacement.start]`, with a trailing article that agrees with `replacement.text`."""
    prefix = text[offset : replacement.start]
    needs_an = bool(_VOWEL_SOUND.match(replacement.text))
    if needs_an == bool(_VOWEL_SOUND.match(text, replacement.start)):
        return prefix
    match = _TRAILING_ARTICLE.search(prefix, max(0, len(prefix) - _ARTICLE_WINDOW_SIZE))
    if match is None:
        return prefix
    old_article, whitespace = match.groups()
    is_upper_case = replacement.text.isupper()
    if old_article == "A" and not is_upper_case and text[: offset + match.start()].rstrip()[-1:].isalnum():
        return prefix  # "vitamin A deficiency" has no article
    article = old_article[0]
    if needs_an:
        article += "N" if is_upper_case and old_article.isupper() else "n"
    return prefix[: match.start()] + article + whitespace
