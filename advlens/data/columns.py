"""Converting a caller's lists, arrays, tensors and data frame columns to lists of equal length."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import pandas as pd

from advlens.errors import require


def convert_columns(columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the values of each of `columns` by position, under the same names, which error messages use.

    The first column sets the length. Any other that is None is left out.
    """
    first_name = next(iter(columns))
    values: dict[str, list[Any]] = {}
    indexed_name = None  # of the first column that has a pandas index
    for name, column in columns.items():
        if column is None and name != first_name:
            continue
        values[name] = _convert_column(column, name)
        expected_count, count = len(values[first_name]), len(values[name])
        require(count == expected_count, f"there are {expected_count:,} {first_name}, but {name} has {count:,} values")
        if isinstance(column, pd.Series | pd.DataFrame):
            indexed_name = indexed_name or name
            index = columns[indexed_name].index
            require(
                column.index.equals(index) or set(column.index) != set(index),
                f"{name} has the index of the {indexed_name} in another order: pass {name}.loc[{indexed_name}.index] "
                f"to match them by index, or {name}.to_numpy() to match them by position",
            )
    return values


def _convert_column(column: Any, name: str) -> list[Any]:
    if isinstance(column, pd.DataFrame):
        require(
            column.shape[1] <= 2,
            f"{name} is a table with the columns {list(column.columns)}: pass one column, or two for sentence pairs",
        )
        column = column.squeeze(axis="columns").to_numpy()
    is_column = isinstance(column, Iterable) and not isinstance(column, str | bytes | Mapping | Set)
    require(is_column, f"{name} must be a list or a column with one value for each text, got {column!r:.60}")
    return list(column.tolist() if hasattr(column, "tolist") else column)
