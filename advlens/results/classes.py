"""Results per class."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from advlens.statistics import estimate_median, estimate_proportion


def build_class_table(
    labels: np.ndarray,
    class_names: Sequence[str],
    rates: Mapping[str, np.ndarray],
    medians: Mapping[str, np.ndarray] | None = None,
) -> pd.DataFrame:
    """Return the columns `class` and `n`, and each estimate with its 95% interval, for every class in `labels`.

    Args:
        labels: Class indices, shape (texts,).
        class_names: The name of each class index.
        rates: Boolean outcomes, shape (texts,), by the column that receives their rate.
        medians: Numbers, shape (texts,), by the column that receives their median.
    """
    records = []
    for label in np.unique(labels):
        mask = labels == label
        record: dict[str, str | float] = {"class": class_names[label], "n": int(mask.sum())}
        for name, outcomes in rates.items():
            record |= estimate_proportion(outcomes[mask]).to_columns(name)
        for name, values in (medians or {}).items():
            record |= estimate_median(values[mask]).to_columns(name)
        records.append(record)
    return pd.DataFrame(records)
