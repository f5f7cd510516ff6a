"""A classifier's accuracy and error rates in each group of texts, and the gaps between groups."""

__lazy_modules__ = ["pandas"]

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from advlens.bias.rate_gaps import NO_EVENT, RateEvents, compute_rate_gap, compute_rate_ranges
from advlens.data.columns import convert_columns
from advlens.data.groups import normalize_groups
from advlens.errors import NotApplicable, require, require_minimum
from advlens.statistics import adjust_holm, compute_wilson_interval
from advlens.text.segments import Text

DEFAULT_PERMUTATIONS = 2000
_MAX_CELL_COUNT = 200_000  # groups times classes
_GROUP_RATES = ("accuracy", "robust_accuracy")


@dataclass(frozen=True, eq=False)
class GroupMetrics:
    """Rates by group and their gaps. Each rate has the columns `<rate>_low` and `<rate>_high`, its 95% interval.

    Attributes:
        gaps: One row per metric, which is the index: `gap` with its interval, the range under permutation
            (`null_low`, `null_high`), `p_value`, `p_holm`, and the number of tested texts `n`.
        by_group: One row per group, the largest first: `n`, `compared`, `accuracy` and `robust_accuracy`.
        by_class: One row per class and compared group: `n`, `tpr`, `fpr` and `selection_rate`.
        class_gaps: One row per class: `tpr_gap`, `fpr_gap` and `selection_rate_gap`.
        ungrouped_count: The number of texts without a group, which count nowhere else.
    """

    gaps: pd.DataFrame
    by_group: pd.DataFrame
    by_class: pd.DataFrame
    class_gaps: pd.DataFrame
    ungrouped_count: int

    @property
    def has_labels(self) -> bool:
        return "accuracy" in self.gaps.index

    def _repr_html_(self) -> str:
        format_number = "{:.3f}".format
        gaps_html = self.gaps.to_html(float_format=format_number)
        return gaps_html + self.by_group.to_html(float_format=format_number, index=False, max_rows=40)


def compute_group_metrics(
    labels: Iterable[Any] | None,
    predictions: Iterable[Any],
    groups: Iterable[Any],
    *,
    robust: Iterable[bool | None] | None = None,
    texts: Sequence[Text] | None = None,
    min_group_size: int = 1,
    permutations: int = DEFAULT_PERMUTATIONS,
    seed: int = 0,
) -> GroupMetrics:
    """Compare accuracy, true and false positive rates and robust accuracy between groups of texts.

    A gap is the highest minus the lowest group's rate. For rates of a class, which is taken against all others, it
    is the root mean square over classes. The tests permute groups within each true class, so they stay valid when
    groups have different class proportions.

    Args:
        labels: Each text's true class, as an index or a name, shape (texts,). With None, only the predicted classes
            and `robust` are compared.
        predictions: Each text's predicted class, in the same form, shape (texts,).
        groups: Each text's group, shape (texts,). Names match in any case. A null, such as None, NaN, "" or
            "N/A", leaves the text out.
        robust: Whether each text stays correct under an attack, or None if it was not attacked, shape (texts,).
        texts: With them, the copies of a text in one group and class count once in intervals and tests.
        min_group_size: A group with fewer texts is listed in `by_group`, and left out of everything else.
        permutations: The number of permutations of each test, and of draws for each gap's interval.
        seed: Seeds them.

    Raises:
        NotApplicable: Fewer than two groups can be compared.
    """
    require_minimum("min_group_size", min_group_size, minimum=1)
    require_minimum("permutations", permutations, minimum=1)
    all_rows = _build_rows(labels, predictions, groups, robust, texts)
    rows = all_rows[all_rows.group != ""]
    sizes = rows.group.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    compared_count = int((sizes >= min_group_size).sum())
    if compared_count < 2:
        size_condition = f" of at least min_group_size={min_group_size} texts" if min_group_size > 1 else ""
        raise NotApplicable(f"a comparison needs two groups{size_condition}, and the texts have {compared_count}")
    class_indices, classes = pd.factorize(pd.concat([rows.label, rows.prediction]), sort=True)
    if compared_count * len(classes) > _MAX_CELL_COUNT:
        raise NotApplicable(
            f"{compared_count:,} groups are too many for {len(classes):,} classes: merge them, or raise min_group_size"
        )
    rows = rows.assign(
        label=class_indices[: len(rows)],
        prediction=class_indices[len(rows) :],
        group=sizes.index.get_indexer(rows.group),
    )

    by_group = pd.DataFrame(
        {"group": sizes.index, "n": sizes.to_numpy(), "compared": sizes.to_numpy() >= min_group_size}
    )
    for metric in _list_metrics(rows, labels is not None):
        if metric in _GROUP_RATES:
            by_group = by_group.assign(**_estimate_rates(metric, rows, len(classes), len(sizes)))

    rows = rows[rows.group < compared_count]
    by_class = pd.MultiIndex.from_product([classes, sizes.index[:compared_count]]).to_frame(False, ["class", "group"])
    by_class["n"] = np.bincount(rows.label * compared_count + rows.group, minlength=len(by_class))
    class_gaps = pd.DataFrame({"class": classes})
    gap_records: dict[str, dict[str, float]] = {}
    for metric in _list_metrics(rows, labels is not None):
        if metric not in _GROUP_RATES:
            by_class = by_class.assign(**_estimate_rates(metric, rows, len(classes), compared_count))
            class_gaps[f"{metric}_gap"] = compute_rate_ranges(by_class[metric].to_numpy().reshape(len(classes), -1))
        if metric == "fpr" and len(classes) == 2:  # one class's false positives are the other's false negatives
            gap_records[metric] = gap_records["tpr"]
            continue
        gap = compute_rate_gap(*_create_events(metric, rows, len(classes), compared_count), permutations, seed)
        gap_records[metric] = gap.estimate.to_columns("gap") | {
            "null_low": gap.null_range[0],
            "null_high": gap.null_range[1],
            "p_value": gap.p_value,
            "n": gap.estimate.n,
        }

    gaps = pd.DataFrame.from_dict(gap_records, orient="index").rename_axis("metric")
    family = _list_tested_metrics(list(gaps.index), len(classes))
    gaps.insert(len(gaps.columns) - 1, "p_holm", pd.Series(adjust_holm(gaps.p_value[family]), index=family))
    return GroupMetrics(gaps, by_group, by_class, class_gaps, int((all_rows.group == "").sum()))


def _build_rows(
    labels: Iterable[Any] | None,
    predictions: Iterable[Any],
    groups: Iterable[Any],
    robust: Iterable[bool | None] | None,
    texts: Sequence[Text] | None,
) -> pd.DataFrame:
    """Validate the arguments. Without `labels`, the column `label` holds the predictions."""
    columns = convert_columns(
        {"predictions": predictions, "labels": labels, "groups": groups, "robust": robust, "texts": texts}
    )
    for name, values in columns.items():
        is_scalar = name == "texts" or all(map(pd.api.types.is_scalar, values))
        require(is_scalar, f"{name} must have one value per text, not a list or a row of scores")

    rows = pd.DataFrame({"prediction": columns["predictions"], "label": columns.get("labels", columns["predictions"])})
    require(rows.notna().all(axis=None), "labels and predictions must not hold None or NaN: leave those texts out")
    is_numeric = rows.dtypes.map(pd.api.types.is_numeric_dtype)
    require(is_numeric.nunique() == 1, "labels and predictions must both be class indices, or both be class names")
    if is_numeric.all():
        require((rows.astype(float) % 1 == 0).all(axis=None), "labels and predictions must be classes, not scores")
        rows = rows.astype(int)
    rows["group"] = [group or "" for group in normalize_groups(columns["groups"], "groups")]
    rows["robust"] = pd.Series(columns.get("robust", [None] * len(rows)), dtype=object)
    require(rows.robust.dropna().isin([False, True]).all(), "robust must hold only True, False and None")
    rows["text"] = pd.factorize(pd.Series(columns.get("texts", range(len(rows))), dtype=object))[0]
    return rows


def _list_metrics(rows: pd.DataFrame, has_labels: bool) -> list[str]:
    metrics = ["accuracy", "tpr", "fpr"] if has_labels else []
    if rows.robust.notna().any():
        metrics.append("robust_accuracy")
    return [*metrics, "selection_rate"]


def _list_tested_metrics(metrics: list[str], class_count: int) -> list[str]:
    """Return the family of Holm's correction."""
    excluded = set()
    if "accuracy" in metrics:
        excluded.add("selection_rate")  # a perfect model's differs wherever the class proportions do
    if class_count <= 2:
        excluded.add("fpr")  # it is the test of the true positive rates
    return [metric for metric in metrics if metric not in excluded]


def _create_events(
    metric: str, rows: pd.DataFrame, class_count: int, group_count: int
) -> tuple[RateEvents, np.ndarray]:
    """Return the events of `metric`, and a mask that selects one copy of each of its texts."""
    if metric == "robust_accuracy":
        rows = rows[rows.robust.notna()]
    strata = labels = rows.label.to_numpy()
    predictions = rows.prediction.to_numpy()
    is_correct = labels == predictions
    match metric:
        case "tpr":
            events = np.where(is_correct, labels, NO_EVENT)
            is_trial = np.eye(class_count, dtype=bool)
        case "fpr":
            events = np.where(is_correct, NO_EVENT, predictions)
            is_trial = ~np.eye(class_count, dtype=bool)
        case "selection_rate":
            events = predictions
            strata = np.zeros_like(labels)
            is_trial = np.ones((1, class_count), dtype=bool)
        case _:
            events = np.where(is_correct if metric == "accuracy" else rows.robust.to_numpy(bool), 0, NO_EVENT)
            is_trial = np.ones((class_count, 1), dtype=bool)
    is_first_copy = ~rows.duplicated(["text", "label", "group"]).to_numpy()
    return RateEvents(events, strata, rows.group.to_numpy(), is_trial, group_count), is_first_copy


def _estimate_rates(metric: str, rows: pd.DataFrame, class_count: int, group_count: int) -> dict[str, np.ndarray]:
    """Return the columns of the rates of `metric` and their intervals, ordered by class and then by group."""
    events, is_first_copy = _create_events(metric, rows, class_count, group_count)
    rates = events.compute_rates().ravel()
    low, high = compute_wilson_interval(rates, events.select(is_first_copy).count_trials().ravel())
    columns = {metric: rates, f"{metric}_low": low, f"{metric}_high": high}
    if metric == "robust_accuracy":
        columns["attacked"] = events.count_trials().ravel().astype(int)
    return columns
