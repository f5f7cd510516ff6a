"""The mean attribution of a word, with an interval that treats the text as the independent unit."""

__lazy_modules__ = ["scipy", "scipy.stats"]

import numpy as np
import pandas as pd
from scipy import stats

from advlens.statistics import ALPHA


def estimate_clustered_means(values: pd.Series, keys: pd.Series, clusters: pd.Series) -> pd.DataFrame:
    """Estimate the mean of `values` for each of `keys`, where the values of one of `clusters` are not independent.

    The standard error is that of the jackknife that leaves out one cluster at a time, and the interval is Student's.

    Returns:
        `count`, `cluster_count`, `mean`, `low` and `high`, indexed by key. The interval needs two clusters.
    """
    observations = pd.DataFrame({"value": values, "key": keys, "cluster": clusters})
    by_cluster = observations.groupby(["key", "cluster"])["value"].agg(["sum", "count"])
    remainders = by_cluster.groupby("key").transform("sum") - by_cluster
    jackknife_means = (remainders["sum"] / remainders["count"]).groupby("key")
    totals = by_cluster.groupby("key").sum()
    cluster_counts = jackknife_means.size()
    means = totals["sum"] / totals["count"]
    standard_errors = np.sqrt(jackknife_means.var(ddof=0) * (cluster_counts - 1))
    half_widths = standard_errors * stats.t.ppf(1 - ALPHA / 2, cluster_counts - 1)
    columns = {"count": totals["count"], "cluster_count": cluster_counts, "mean": means}
    return pd.DataFrame(columns | {"low": means - half_widths, "high": means + half_widths})
