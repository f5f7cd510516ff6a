"""Normalising the group of each text, for metrics by group."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pandas as pd

from advlens.data.classes import AMBIGUOUS_MARKERS, DASHES, NULL_MARKERS, format_label, is_integer
from advlens.errors import InputError


def normalize_groups(values: Iterable[Any], location: str) -> list[str | None]:
    """Return the name of each text's group, or None where it is missing.

    Names match in any case and take their most frequent spelling, and 1.0 is "1". "NA" and "None" are missing values
    among numbers, and groups among words.

    Args:
        values: One scalar per text.
        location: The argument or the column that error messages name.
    """
    spellings = []
    for value in values:
        if not pd.api.types.is_scalar(value):
            raise InputError(f"{location} has the value {value!r:.40}, but each text needs at most one group")
        spellings.append(format_label(value))
    names: dict[str, str] = {}
    for spelling, _ in Counter(spellings).most_common():
        key = spelling.casefold()
        if key not in NULL_MARKERS and key not in DASHES:
            names.setdefault(key, spelling)
    certain_keys = set(names) - AMBIGUOUS_MARKERS
    if len(certain_keys) > 1 and all(map(is_integer, certain_keys)):
        names = {key: names[key] for key in certain_keys}
    return [names.get(spelling.casefold()) for spelling in spellings]
