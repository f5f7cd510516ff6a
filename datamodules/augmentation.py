"""Applying counterfactual swaps to a split's texts."""

import pandas as pd

from advlens.errors import InputError
from advlens.swaps.groups import Swaps
from advlens.swaps.swapper import Swapper
from advlens.text.language import is_english
from advlens.text.segments import Text, get_segments, make_text


def require_matching_language(table: pd.DataFrame, swaps: Swaps, option: str) -> None:
    """Raise `InputError`, naming `option`, if `swaps` are built-in English lists and the texts of `table` are not."""
    if any(swapper.requires_english for swapper in swaps.values()) and not is_english(list(table.text)):
        raise InputError(
            f"the built-in swaps are English, but the texts are not: set {option} to a swap table in their language"
        )


def swap_table(table: pd.DataFrame, swapper: Swapper) -> pd.DataFrame:
    """Return a copy of `table` with `swapper` applied to its `text` column."""

    def swap_text(text: Text) -> Text:
        return make_text(map(swapper, get_segments(text)))

    return table.assign(text=table.text.map(swap_text))


def augment_table(table: pd.DataFrame, swaps: Swaps) -> pd.DataFrame:
    """Append to `table` each text that one of `swaps` changes, with the original's label and no group."""
    tables = [table]
    for swapper in swaps.values():
        swapped_table = swap_table(table, swapper)
        if "group" in table:
            swapped_table["group"] = None  # the swap may have changed the group that the text is about
        tables.append(swapped_table[swapped_table.text != table.text])
    return pd.concat(tables)
