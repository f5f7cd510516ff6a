"""Selecting the text, label and group columns of a table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from advlens.data.classes import MAX_CLASS_COUNT, NULL_MARKERS, format_label, normalize_label
from advlens.data.groups import normalize_groups
from advlens.errors import InputError, require
from advlens.io.tables import normalize_column_name

_TEXT_COLUMNS = ("text", "sentence", "review", "content", "tweet", "comment", "document")
_PAIR_COLUMNS = (
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text1", "text2"),
)
LABEL_COLUMNS = ("label", "labels", "sentiment", "class", "target", "category", "gold_label")
INDEX_COLUMN = re.compile(r"|(.*_)?id|idx|index|unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True, eq=False)
class Split:
    """The texts and labels of one split of a source.

    Attributes:
        table: The columns `text` (a string or a pair) and `label` (a string, empty for a null), by row number.
            If the source table has the group column, also `group` (a string or None).
        location: The file or Hub split that error messages name.
        column_names: All columns of the source table.
        label_column: The source's label column, or None if it has none.
        class_names: The names of a `ClassLabel` column, in index order.
        label_error: Why the label column is invalid, if it is. `predict` does not need it to be valid.
        empty_text_count: The number of rows that were skipped because their text is empty.
        unused_columns: Without a label column, the distinct normalised values of each column that may be one.
    """

    table: pd.DataFrame
    location: str
    column_names: list[str]
    label_column: str | None = None
    class_names: list[str] | None = None
    label_error: str | None = None
    empty_text_count: int = 0
    unused_columns: dict[str, set[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Columns:
    """The user's column options. None selects a column by its conventional name."""

    text: str | None = None
    pair: str | None = None
    label: str | None = None
    group: str | None = None
    ignore_labels: bool = False

    @property
    def names_label_column(self) -> bool:
        """Whether the user has named a column of labels, which must then exist and hold some."""
        return self.label is not None and not self.ignore_labels

    def get_expected_names(self) -> list[str]:
        """Return the names that identify a header row."""
        names = list(filter(None, (self.text, self.pair, self.label, self.group)))
        if self.text is None:
            names.extend(_TEXT_COLUMNS)
            for pair in _PAIR_COLUMNS:
                names.extend(pair)
        if self.label is None:
            names.extend(LABEL_COLUMNS)
        return names

    def extract_split(
        self,
        table: pd.DataFrame,
        location: str,
        class_names: Mapping[str, list[str]],
        *,
        skip_empty_texts: bool = False,
    ) -> Split:
        """Extract the texts and labels of a source table.

        Args:
            table: The source table, indexed by row number.
            location: The file or Hub split that error messages name.
            class_names: The names of each `ClassLabel` column.
            skip_empty_texts: Skip and count rows with an empty text, instead of raising `InputError`.
        """
        segment_columns = []
        text_columns = self._find_text_columns(table, location)
        for column in text_columns:
            segment_columns.append(_read_texts(table[column], location, skip_empty_texts))
        texts: list[Any] = segment_columns[0]
        has_text = list(map(bool, texts))
        if len(segment_columns) == 2:
            texts = list(zip(*segment_columns, strict=True))
            has_text = list(map(all, texts))
        require(any(has_text), f"{location} has only empty texts")

        label_column = None
        label_class_names = None
        label_error = None
        labels = [""] * len(table)
        try:
            if not self.ignore_labels:
                label_column = _find_column(table, self.label, LABEL_COLUMNS, "label_column", location)
            if label_column is not None:
                label_class_names = class_names.get(label_column)
                labels = _read_labels(table[label_column], label_class_names, location)
        except InputError as error:
            label_error = str(error)
        extracted = pd.DataFrame({"text": pd.Series(texts, index=table.index, dtype=object), "label": labels})
        if (group_column := _find_column(table, self.group, (), "group_column", location)) is not None:
            require(group_column not in text_columns, f"data.group_column is {self.group!r}, which is a text column")
            groups = _read_groups(table[group_column], class_names.get(group_column), location)
            extracted["group"] = pd.Series(groups, index=table.index, dtype=object)
        unused_columns = {}
        if label_column is None and not self.ignore_labels:
            unused_columns = _collect_distinct_values(table, ignored_columns=[*text_columns, group_column])
        return Split(
            table=extracted[has_text],
            location=location,
            column_names=list(table.columns),
            label_column=label_column,
            class_names=label_class_names,
            label_error=label_error,
            empty_text_count=has_text.count(False),
            unused_columns=unused_columns,
        )

    def _find_text_columns(self, table: pd.DataFrame, location: str) -> list[str]:
        text_name = self.text
        pair_name = self.pair
        if text_name is None and pair_name is None:
            normalized_names = set(map(normalize_column_name, table.columns))
            text_name, pair_name = next(filter(normalized_names.issuperset, _PAIR_COLUMNS), (None, None))
        column_list = _format_columns(table)
        text_column = _find_column(table, text_name, _TEXT_COLUMNS, "text_column", location)
        if text_column is None:
            cause = "has no text column" if text_name is None else f"has no column {text_name!r}"
            raise InputError(
                f"{location} {cause}: set data.text_column to one of {column_list}, "
                "or, if the file has no header, set data.column_names"
            )
        if pair_name is None:
            return [text_column]
        pair_column = _find_column(table, pair_name, (), "pair_column", location)
        if pair_column is None:
            raise InputError(f"data.pair_column is {pair_name!r}, but {location} has the columns {column_list}")
        require(pair_column != text_column, f"data.pair_column is {pair_name!r}, which is also the text column")
        return [text_column, pair_column]


def _format_columns(table: pd.DataFrame) -> str:
    """List the column names, truncated because a headerless file's are whole texts."""
    return str([str(name)[:40] for name in table.columns])


def _find_column(
    table: pd.DataFrame, requested_name: str | None, default_names: Sequence[str], option: str, location: str
) -> str | None:
    accepted_names = default_names
    if requested_name is not None:
        accepted_names = [normalize_column_name(requested_name)]
    # The first accepted name has priority. Any two of the others are ambiguous.
    matches = [name for name in table.columns if normalize_column_name(name) in accepted_names[:1]]
    if not matches:
        matches = [name for name in table.columns if normalize_column_name(name) in accepted_names]
    if len(matches) > 1 and matches.count(requested_name) == 1:
        return requested_name
    require(len(matches) < 2, f"{location} has the columns {matches}: keep one, or choose it with data.{option}")
    return next(iter(matches), None)


def _collect_distinct_values(table: pd.DataFrame, ignored_columns: list[str | None]) -> dict[str, set[str]]:
    """Return each column's non-null values, up to one more than the limit of classes. Row ids are omitted."""
    values_by_column = {}
    for name, column in table.items():
        normalized_name = normalize_column_name(name)
        is_row_id = INDEX_COLUMN.fullmatch(normalized_name) and "label" not in normalized_name
        if name in ignored_columns or (is_row_id and column.astype(str).is_unique):
            continue
        values: set[str] = set()
        for value in filter(pd.api.types.is_scalar, column):
            values.add(normalize_label(value))
            if len(values) > MAX_CLASS_COUNT:
                break
        values_by_column[str(name)] = values - NULL_MARKERS
    return values_by_column


def _read_texts(column: pd.Series, location: str, allow_empty: bool) -> list[str]:
    texts = []
    for row_number, value in column.items():
        if isinstance(value, str) and value.strip():
            texts.append(value.strip())
        elif allow_empty and (isinstance(value, str) or pd.isna(value) is True):
            texts.append("")
        else:
            raise InputError(
                f"{location}, row {row_number}: {column.name} is {value!r:.40}, not a text; fill in or delete the row"
            )
    return texts


def _read_groups(column: pd.Series, class_names: list[str] | None, location: str) -> list[str | None]:
    values = list(column) if class_names is None else _read_labels(column, class_names, location)
    column_location = f"the column {column.name!r} of {location} (data.group_column)"
    groups = normalize_groups(values, column_location)
    require(any(groups), f"{column_location} has only missing values")
    return groups


def _read_labels(column: pd.Series, class_names: list[str] | None, location: str) -> list[str]:
    labels = []
    for row_number, value in column.items():
        if not pd.api.types.is_scalar(value):
            raise InputError(
                f"{location}, row {row_number}: {column.name} is {value!r:.40}, but each text needs exactly one label; "
                "set data.label_column to a column of single labels"
            )
        label = format_label(value)
        if class_names is None or not label:
            labels.append(label)
        elif label == "-1":  # a ClassLabel's null
            labels.append("")
        elif label.isdecimal() and int(label) < len(class_names):
            labels.append(format_label(class_names[int(label)]))
        else:
            raise InputError(f"{location}, row {row_number}: {label!r} is not an index of the classes {class_names}")
    return labels
