"""A blinded human study of adversarial texts: the rating sheet, its key, and the statistics of completed sheets."""

__lazy_modules__ = ["nltk.metrics.agreement", "nltk.metrics.distance"]

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from nltk.metrics.agreement import AnnotationTask
from nltk.metrics.distance import binary_distance, interval_distance

from advlens.errors import InputError, require
from advlens.io.files import FilePath
from advlens.io.tables import normalize_column_name, read_table
from advlens.results.result import Chart, Result
from advlens.statistics import estimate_mean

_SHEET_COLUMNS = ["id", "label", "naturalness"]
_KEY_COLUMNS = ["id", "version", "label", "classes"]
_VERSIONS = ("original", "adversarial")
_NATURALNESS_SCORES = ("1", "2", "3", "4", "5")
_BOUNDS = {"accuracy": (0, 1), "naturalness": (1, 5)}
_CLASS_SEPARATOR = "|"


def build_blinded_sheet(attacks: pd.DataFrame, size: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Sample successful attacks, and show half of them in their adversarial version and half in their original.

    Args:
        attacks: The `attacks` table of a run.
        size: The maximum number of texts.
        seed: Seeds the sample, its order and each text's version.

    Returns:
        The raters' sheet and its key.
    """
    successes = attacks[attacks.outcome == "success"]
    require(len(successes) > 1, "the run has fewer than two successful attacks to rate")
    sample = successes.sample(min(size, len(successes)), random_state=seed).reset_index(drop=True)
    # A rater who saw both versions of a text could tell which one is edited.
    is_adversarial = np.random.default_rng(seed).permutation(len(sample)) % 2 == 0
    texts = sample.adversarial.where(is_adversarial, sample.original)
    texts = texts.str.replace(r"^(\s*[=+\-@])", r"'\1", regex=True)  # a spreadsheet would evaluate these as formulas
    item_ids = [f"item-{index + 1}" for index in range(len(sample))]
    class_names = {*attacks.label_name.astype(str), *attacks.prediction_name.dropna().astype(str)} - {""}
    sheet = pd.DataFrame({"id": item_ids, "text": texts, "label": "", "naturalness": ""})
    key = pd.DataFrame(
        {
            "id": item_ids,
            "version": np.where(is_adversarial, "adversarial", "original"),
            "label": sample.label_name,
            "row": sample.row,
            "classes": _CLASS_SEPARATOR.join(sorted(class_names)),
        }
    )
    return sheet, key


def get_class_names(key: pd.DataFrame) -> list[str]:
    """Return the labels that raters may choose, from the `key` of a sheet."""
    return [name.strip() for name in key.classes.iloc[0].split(_CLASS_SEPARATOR)]


def _normalize_cell(value: object) -> str:
    """Return a cell case-folded and trimmed, with 4.0 and 4,0 as "4" and a null as ""."""
    if pd.isna(value) is True:
        return ""
    return re.sub(r"^(-?\d+)([.,]0*)?(e\+00)?$", r"\1", str(value).strip().casefold())


def _read_columns(path: FilePath, columns: list[str]) -> pd.DataFrame:
    """Read `columns` of a sheet or key as normalised strings, and check that no id is repeated."""
    table = read_table(path, columns).rename(columns=normalize_column_name)
    for column in columns:
        count = list(table.columns).count(column)
        require(count == 1, f"{path} has {count} columns named {column}; it needs one each of {', '.join(columns)}")
    table = table[columns].map(_normalize_cell)
    for line_number, item_id in table.id[table.id.duplicated()].items():
        raise InputError(f"{path}, line {line_number}: the id {item_id!r} occurs twice")
    return table


def _require_values(column: pd.Series, valid_values: Collection[str], description: str, path: FilePath) -> None:
    for line_number, value in column[~column.isin(valid_values)].items():
        raise InputError(f"{path}, line {line_number}: the {column.name} {value!r} is not {description}")


def read_key(path: FilePath) -> pd.DataFrame:
    """Read the `key.csv` at `path`, with its cells case-folded and trimmed."""
    key = _read_columns(path, _KEY_COLUMNS)
    _require_values(key.version, _VERSIONS, " or ".join(_VERSIONS), path)
    class_names = get_class_names(key)
    _require_values(key.label, set(class_names) - {""}, f"one of the classes {class_names}", path)
    return key


def read_sheet(path: FilePath, key: pd.DataFrame) -> pd.DataFrame:
    """Read a completed sheet.

    Args:
        path: One rater's sheet.
        key: The result of `read_key`.

    Returns:
        The columns `label` and `naturalness`, indexed by id. A blank rating is null.
    """
    sheet = _read_columns(path, _SHEET_COLUMNS)
    class_names = get_class_names(key)
    _require_values(sheet.id, set(key.id), "an id of the key", path)
    _require_values(sheet.label, [*class_names, ""], f"one of {class_names}", path)
    _require_values(sheet.naturalness, [*_NATURALNESS_SCORES, ""], "a whole number from 1 to 5", path)
    sheet = sheet.set_index("id")
    sheet = sheet.mask(sheet == "")
    require(sheet.notna().any(axis=None), f"{path} has no ratings: fill in its label and naturalness columns")
    return sheet.astype({"naturalness": float})


def compute_krippendorff_alpha(ratings: np.ndarray, nominal: bool) -> float:
    """Compute Krippendorff's alpha: 1 is perfect agreement and 0 is chance.

    Args:
        ratings: Shape (item_count, rater_count), with a null for no rating.
        nominal: The ratings are categories. Otherwise they are on an interval scale.

    Returns:
        Alpha, or NaN if the items with two or more ratings have fewer than two distinct values.
    """
    is_rated = pd.notna(ratings)
    is_paired = is_rated & (is_rated.sum(axis=1, keepdims=True) > 1)
    if len(set(ratings[is_paired])) < 2:
        return np.nan
    item_indices, rater_indices = np.nonzero(is_paired)
    annotations = zip(rater_indices.tolist(), item_indices.tolist(), ratings[is_paired].tolist(), strict=True)
    distance = binary_distance if nominal else interval_distance
    return float(AnnotationTask(annotations, distance).alpha())


def build_ratings_result(key: pd.DataFrame, sheets: Mapping[str, pd.DataFrame]) -> Result:
    """Estimate the raters' accuracy and naturalness for each version. Intervals are over texts, averaged over raters.

    Args:
        key: The result of `read_key`.
        sheets: The result of `read_sheet` for each rater.
    """
    key = key.set_index("id")
    labels = pd.DataFrame({rater: sheet.label for rater, sheet in sheets.items()}).reindex(key.index)
    naturalness = pd.DataFrame({rater: sheet.naturalness for rater, sheet in sheets.items()}).reindex(key.index)
    is_correct = labels.astype(object).eq(key.label, axis=0).astype(float).where(labels.notna())
    records = []
    scalars: dict[str, float] = {}
    for version in _VERSIONS:
        for measure, ratings in {"accuracy": is_correct, "naturalness": naturalness}.items():
            text_means = ratings[key.version == version].mean(axis=1).dropna()
            estimate = estimate_mean(text_means, bounds=_BOUNDS[measure])
            records.append({"version": version, "measure": measure, **estimate.to_columns("value"), "n": estimate.n})
            scalars |= estimate.to_columns(f"{version}/{measure}")
    scalars["label_agreement"] = compute_krippendorff_alpha(labels.to_numpy(object), nominal=True)
    scalars["naturalness_agreement"] = compute_krippendorff_alpha(naturalness.to_numpy(float), nominal=False)

    def format_scalar(name: str, format_spec: str) -> str:
        if np.isnan(scalars[name]):
            return "not rated"
        return format(scalars[name], format_spec)

    summary = (
        f"Raters: {len(sheets)}. Accuracy against the dataset's labels: {format_scalar('adversarial/accuracy', '.1%')} "
        f"on adversarial texts and {format_scalar('original/accuracy', '.1%')} on originals. Naturalness out of 5: "
        f"{format_scalar('adversarial/naturalness', '.2f')} and {format_scalar('original/naturalness', '.2f')}."
    )
    return Result(
        scalars=scalars,
        tables={"ratings": pd.DataFrame(records)},
        figures={"ratings": Chart(table="ratings", x="version", y="value", panel="measure")},
        label_columns={"ratings": ["version", "measure"]},
        summary=summary,
        notes=["Agreement is Krippendorff's alpha. It needs two or more raters of the same texts."],
    )
