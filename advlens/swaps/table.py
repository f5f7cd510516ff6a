"""Reading a user's swap table: one column per group, and corresponding words or phrases in each row."""

import re
import unicodedata

import pandas as pd

from advlens.errors import InputError, require
from advlens.io.files import FilePath
from advlens.io.tables import normalize_column_name, read_table
from advlens.swaps.split_text import SplitText

# Columns that describe a row and are not a group.
_METADATA_COLUMN = re.compile(
    r"(\w+[ _-])?(id|index)|#|no\.?|nr\.?|row|key|uuid|unnamed: \d+|notes?|comments?|remarks?|description|source|"
    r"category|pos"
)
_NUMBER = re.compile(r"[\d.,]+")
_DATE = re.compile(r"[\w ./-]*\b(19|20)\d\d\b[\d./-]*")
_MISSING_VALUE_MARKERS = frozenset({"N/A", "n/a", "NA", "NULL", "null", "NaN", "nan"})
_MAX_GROUP_NAME_LENGTH = 3  # words; a longer header cell is a title


def read_swap_table(path: FilePath) -> tuple[list[str], list[list[str]]]:
    """Read the table at `path`, without metadata columns such as `id` and `notes`.

    Returns:
        The group names, and for each row one word or phrase per group. A missing word is an empty string.
    """
    try:
        table = read_table(path)
    except InputError as error:
        raise InputError(f"{error} (a swap table starts with a row of group names, with no title above it)") from error
    groups = []
    columns = []
    for name, cells in table.items():
        column = [_parse_cell(cell, f"{path}, line {line_number}") for line_number, cell in cells.items()]
        column_name = normalize_column_name(name)
        is_unnamed_index = not column_name and all(map(_NUMBER.fullmatch, filter(None, column)))
        if not is_unnamed_index and not _METADATA_COLUMN.fullmatch(column_name):
            groups.append(str(name).strip())
            columns.append(column)
    _check_header(groups, path)
    _check_numeric_columns(groups, columns, path)
    entries = []
    for line_number, *entry in zip(table.index, *columns, strict=True):
        if any(entry):
            _check_entry(entry, f"{path}, line {line_number}")
            entries.append(entry)
    for group, column in zip(groups, columns, strict=True):
        require(any(column), f"{path}: the column {group!r} has no words")
    return groups, entries


def _parse_cell(cell: object, location: str) -> str:
    require(pd.api.types.is_scalar(cell), f"{location}: expected one word or phrase per cell, got {cell!r:.80}")
    if pd.isna(cell):
        return ""
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def _check_header(groups: list[str], path: FilePath) -> None:
    has_valid_names = all(1 <= len(group.split()) <= _MAX_GROUP_NAME_LENGTH for group in groups)
    # A date beside words, as in "Age swaps, 2024", is a title too.
    has_numbered_title = len({group[:1].isdigit() for group in groups}) > 1 and any(map(_DATE.fullmatch, groups))
    require(
        has_valid_names and not has_numbered_title and len(set(map(str.casefold, groups))) == len(groups) > 1,
        f"{path}: the first row must name two or more distinct groups, in at most {_MAX_GROUP_NAME_LENGTH} words each, "
        f"got {groups}; remove any title above it",
    )


def _check_numeric_columns(groups: list[str], columns: list[list[str]], path: FilePath) -> None:
    """Refuse a column of numbers beside columns of words: it is an identifier or a weight, not a group."""
    numeric_groups = []
    for group, column in zip(groups, columns, strict=True):
        if any(column) and all(map(_NUMBER.fullmatch, filter(None, column))):
            numeric_groups.append(group)
    require(
        len(numeric_groups) in {0, len(groups)},
        f"{path}: the columns {numeric_groups} hold numbers, not words; remove them, or name such a column `id`",
    )


def _check_entry(entry: list[str], location: str) -> None:
    phrases = list(filter(None, entry))
    require(len(phrases) > 1, f"{location}: expected a word for two or more groups, got {entry}")
    for phrase in phrases:
        require(
            phrase not in _MISSING_VALUE_MARKERS,
            f"{location}: {phrase!r} marks a missing value; leave the cell empty if the group has no word",
        )
        separators = SplitText(phrase).separators
        require(
            separators[0] == separators[-1] == "",
            f"{location}: a word or phrase must start and end with a letter or digit, got {phrase!r}",
        )
