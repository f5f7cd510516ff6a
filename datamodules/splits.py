"""Seeded, stratified splits and subsets."""

from itertools import combinations

import numpy as np
import pandas as pd

from advlens.data.examples import compute_stratified_order
from advlens.data.training_hashes import hash_text
from advlens.errors import require

_MAX_MOVED_FRACTION = 0.01  # of the smallest split; moving more rows would distort the sizes and class proportions


def add_sample_ranks(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Add `sample_rank`, each row's index in a shuffle that is stratified by `label` and seeded by `seed`."""
    return table.assign(sample_rank=np.argsort(compute_stratified_order(table.label, seed)))


def select_subset(table: pd.DataFrame, size: int | None) -> pd.DataFrame:
    """Return the `text`, `label` and any `group` of the `size` rows with the lowest `sample_rank`, in their order.

    Removing a row from `table` therefore changes only the subsets that contained it. A `size` of None selects all.
    """
    return table.iloc[_select_row_indices(table, size)].filter(["text", "label", "group"])


def _select_row_indices(table: pd.DataFrame, size: int | None) -> np.ndarray:
    return np.sort(np.argsort(table.sample_rank.to_numpy(), kind="stable")[:size])


def add_missing_splits(
    source_tables: dict[str, pd.DataFrame], val_fraction: float, test_fraction: float, seed: int
) -> dict[str, pd.DataFrame]:
    """Hold out the missing `test` and `val` splits from `train`. Copies of a text stay in one split.

    Args:
        source_tables: The source's labelled splits.
        val_fraction: The fraction of the distinct training texts, after the test split, to hold out for validation.
        test_fraction: The fraction of the distinct training texts to hold out for testing.
        seed: Seeds the splits and their sample ranks.

    Returns:
        Each split's table, with a `sample_rank` column.
    """
    tables = {split: add_sample_ranks(table, seed) for split, table in source_tables.items()}
    fractions = {"test": test_fraction, "val": val_fraction}
    missing_fractions = {split: fraction for split, fraction in fractions.items() if split not in tables}
    if "train" not in tables or not missing_fractions:
        return tables
    train_table = tables["train"].assign(text_hash=tables["train"].text.map(hash_text))
    # Format 1 split by exact text. Keep that split, and move the few near-copies that cross it, so that old and new
    # runs share their subsets. With many near-copies, split by hash instead.
    exact_tables = _split_table(train_table, "text", missing_fractions, seed)
    moved_tables, moved_count = _move_near_copies(exact_tables)
    if moved_count <= _MAX_MOVED_FRACTION * min(map(len, exact_tables.values())):
        return tables | moved_tables
    return tables | _split_table(train_table, "text_hash", missing_fractions, seed)


def _split_table(
    table: pd.DataFrame, key_column: str, fractions: dict[str, float], seed: int
) -> dict[str, pd.DataFrame]:
    """Hold out each of `fractions` in turn, keeping rows with equal `key_column` together. The rest is `train`."""
    tables = {}
    for split, fraction in fractions.items():
        distinct_rows = add_sample_ranks(table.drop_duplicates(key_column), seed)
        require(len(distinct_rows) > 1, f"the data has too few distinct texts to hold out a {split} split")
        size = max(table.label.nunique(), round(fraction * len(distinct_rows)))
        size = min(size, len(distinct_rows) - 1)
        held_out_keys = set(distinct_rows[key_column].iloc[_select_row_indices(distinct_rows, size)])
        is_held_out = table[key_column].map(held_out_keys.__contains__)
        tables[split] = add_sample_ranks(table[is_held_out], seed)
        table = table[~is_held_out]
    tables["train"] = add_sample_ranks(table, seed)
    return tables


def _move_near_copies(tables: dict[str, pd.DataFrame]) -> tuple[dict[str, pd.DataFrame], int]:
    """Move each row to the first of `tables` that has its `text_hash`, with the highest rank. Also count the moves."""
    tables = dict(tables)
    moved_count = 0
    for destination, origin in combinations(tables, 2):
        is_moved = tables[origin].text_hash.isin(tables[destination].text_hash)
        if is_moved.any():
            moved_rows = tables[origin][is_moved].assign(sample_rank=tables[destination].sample_rank.max() + 1)
            tables[destination] = pd.concat([tables[destination], moved_rows]).sort_index(kind="stable")
            tables[origin] = tables[origin][~is_moved]
            moved_count += len(moved_rows)
    return tables, moved_count
