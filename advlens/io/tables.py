"""Reading a table from CSV, TSV, Excel, JSON, JSON Lines or Parquet."""

__lazy_modules__ = ["pyarrow.parquet"]

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from advlens.errors import InputError, get_first_line, require
from advlens.io.delimited import DelimitedText, Record, get_row_width, split_first_row
from advlens.io.files import FilePath, get_file_format, open_text, parse_json, resolve_file
from advlens.io.workbooks import read_worksheets

TABLE_FORMATS = (".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson", ".json", ".parquet")
_DELIMITERS = {".csv": ",\t;|", ".tsv": "\t,;|"}  # in order of preference
_HEADER_SEARCH_LINES = 30


def normalize_column_name(name: object) -> str:
    """Return the form in which column names are compared: case-folded, without surrounding whitespace."""
    return str(name).strip().casefold()


def read_table(
    path: FilePath,
    expected_columns: Collection[str] = (),
    *,
    column_names: Sequence[str] | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Read a table without converting any cell: "NA" and "007" in a CSV file stay strings.

    Args:
        path: A file in one of `TABLE_FORMATS`. The text formats may be gzipped.
        expected_columns: Names that identify the header below a title. Without them, the header is the first
            non-blank row.
        column_names: The columns of a CSV, TSV or Excel file that has no header.
        encoding: The encoding of the text formats.

    Returns:
        The non-blank rows, indexed by their 1-based line or row numbers. For Parquet, `attrs["class_names"]` maps each
        `datasets.ClassLabel` column to its names.
    """
    file_format = get_file_format(path)
    require(file_format in TABLE_FORMATS, f"{path} is not in a supported format: use {', '.join(TABLE_FORMATS)}")
    expected_names = set(map(normalize_column_name, expected_columns))
    if file_format == ".xlsx":
        table = _read_workbook(path, expected_names, column_names)
    elif file_format in _DELIMITERS:
        table = _read_delimited(path, expected_names, column_names, encoding)
    elif column_names is not None:
        raise InputError(f"{path} names its columns; column_names is only for CSV, TSV and Excel files")
    elif file_format == ".parquet":
        table = _read_parquet(path)
    else:
        table = _read_json_rows(path, encoding)
    require(len(table), f"{path} has no rows")
    return table


def _read_parquet(path: FilePath) -> pd.DataFrame:
    try:
        with ParquetFile(resolve_file(path)) as parquet_file:
            arrow_table = parquet_file.read()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path} as Parquet: {get_first_line(error)}") from error
    table = arrow_table.to_pandas(ignore_metadata=True)
    table.index = pd.RangeIndex(1, len(table) + 1)
    for index, field in enumerate(arrow_table.schema):
        if pa.types.is_nested(field.type):  # lists, as in JSON, instead of NumPy arrays
            table.isetitem(index, pd.Series(arrow_table[index].to_pylist(), index=table.index, dtype=object))

    metadata = json.loads((arrow_table.schema.metadata or {}).get(b"huggingface", "{}"))
    class_names = {}
    for column, feature in metadata.get("info", {}).get("features", {}).items():
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            class_names[column] = feature["names"]
    table.attrs["class_names"] = class_names
    return table


def _read_json_rows(path: FilePath, encoding: str) -> pd.DataFrame:
    with open_text(path, encoding) as stream:
        lines = list(stream)
    first_line = next(filter(str.strip, lines), "")
    rows: dict[int, Any] = {}
    if get_file_format(path) == ".json" and first_line.lstrip().startswith("["):
        rows = dict(enumerate(parse_json("".join(lines), str(path)), 1))
    else:
        for line_number, line in enumerate(lines, 1):
            if line.strip():
                rows[line_number] = parse_json(line, f"{path}, line {line_number} (JSON Lines)")
    for row_number, row in rows.items():
        if not isinstance(row, dict):
            raise InputError(f"{path}, row {row_number}: expected a JSON object, got {row!r:.40}")
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)


@dataclass(frozen=True)
class _HeaderCandidate:
    index: int
    width: int
    match_count: int  # distinct expected names among its cells
    has_number: bool


def _count_matches(cells: Sequence[str], expected_names: set[str]) -> int:
    return len(expected_names.intersection(map(normalize_column_name, cells)))


def _can_follow_title(candidate: _HeaderCandidate, earlier_rows: list[_HeaderCandidate]) -> bool:
    """Return whether `earlier_rows` can be a title, so that `candidate` is not a data row under another header."""
    if candidate.has_number and candidate.match_count < 2:
        return False
    full_rows = [row for row in earlier_rows if row.width >= candidate.width]
    if not full_rows:
        return True
    if any(row.match_count for row in full_rows):
        return False
    # A title that contains a delimiter is as wide as a header.
    follows_blank_row = earlier_rows[-1].index < candidate.index - 1
    if candidate.match_count >= 2:
        return follows_blank_row or len(full_rows) == 1
    return candidate.width == 1 and follows_blank_row and len(full_rows) == 1


def _find_header_index(rows: Sequence[Sequence[str]], expected_names: set[str]) -> int | None:
    """Return the index of the first non-blank row, or of a row below a title that has more of `expected_names`."""
    header = None
    earlier_rows: list[_HeaderCandidate] = []
    for index, cells in enumerate(rows[:_HEADER_SEARCH_LINES]):
        width = get_row_width(cells)
        if not width:
            continue
        has_number = any(cell.strip().lstrip("+-").replace(".", "").isdecimal() for cell in cells)
        candidate = _HeaderCandidate(index, width, _count_matches(cells, expected_names), has_number)
        if header is None or (
            candidate.match_count > header.match_count and _can_follow_title(candidate, earlier_rows)
        ):
            header = candidate
        earlier_rows.append(candidate)
    if header is None:
        return None
    return header.index


def _select_delimiter(line: str, delimiters: str, expected_names: set[str]) -> str:
    """Return the delimiter that gives `line` the most expected names, or else the first one that splits it."""

    def rank_delimiter(delimiter: str) -> tuple[int, bool]:
        cells = split_first_row([line], delimiter)
        return _count_matches(cells, expected_names), len(cells) > 1

    return max(delimiters, key=rank_delimiter)


def _read_delimited(
    path: FilePath, expected_names: set[str], column_names: Sequence[str] | None, encoding: str
) -> pd.DataFrame:
    with open_text(path, encoding) as stream:
        lines = list(stream)
    delimiters = _DELIMITERS[get_file_format(path)]
    top_rows = []
    for line in lines[:_HEADER_SEARCH_LINES]:
        top_rows.append(split_first_row([line], _select_delimiter(line, delimiters, expected_names)))
    header_index = _find_header_index(top_rows, expected_names)
    if header_index is None:
        raise InputError(f"{path} is empty")
    if column_names is not None:
        return _build_table(column_names, _parse_headerless(path, lines, delimiters, len(column_names)))

    delimiter = _select_delimiter(lines[header_index], delimiters, expected_names)
    header_cells = split_first_row(lines[header_index:], delimiter)
    header, *records = DelimitedText(path, lines, delimiter, len(header_cells), header_index).parse_records()
    return _build_table(header.cells, records)


def _parse_headerless(path: FilePath, lines: list[str], delimiters: str, column_count: int) -> list[Record]:
    """Parse with the delimiter that gives the most records `column_count` cells."""
    if column_count == 1:
        return DelimitedText(path, lines, delimiters[0], column_count).parse_records()
    top_text = "".join(lines[:_HEADER_SEARCH_LINES])
    errors = []
    parses: dict[str, list[Record]] = {}
    complete_counts = {}
    for delimiter in filter(top_text.__contains__, delimiters):
        try:
            records = DelimitedText(path, lines, delimiter, column_count).parse_records()
        except InputError as error:
            errors.append(error)
            continue
        complete_count = sum(len(record.cells) >= column_count for record in records)
        if 2 * complete_count > len(records):
            parses[delimiter] = records
            complete_counts[delimiter] = complete_count
    if not parses and errors:
        raise errors[0]
    require(parses, f"{path} has fewer columns than the {column_count} in column_names")
    highest_count = max(complete_counts.values())
    best_delimiters = [delimiter for delimiter, count in complete_counts.items() if count == highest_count]
    require(len(best_delimiters) == 1, f"{path} can be split at each of {best_delimiters}: add a header row")
    return parses[best_delimiters[0]]


def _read_workbook(path: FilePath, expected_names: set[str], column_names: Sequence[str] | None) -> pd.DataFrame:
    worksheets = read_worksheets(path)
    header_indices = {}
    matching_titles = []
    for title, rows in worksheets.items():
        header_index = _find_header_index(rows, expected_names)
        if header_index is not None:
            header_indices[title] = header_index
            if _count_matches(rows[header_index], expected_names):
                matching_titles.append(title)
    titles = matching_titles or list(header_indices)
    require(titles, f"{path} is empty")
    require(len(titles) == 1, f"{path} has tables in the worksheets {titles}: save each one as a separate file")

    records = []
    for row_number, cells in enumerate(worksheets[titles[0]], 1):
        if get_row_width(cells):
            records.append(Record(row_number, row_number, cells))
    if column_names is not None:
        width = max(get_row_width(record.cells) for record in records)
        require(width <= len(column_names), f"{path} has {width} columns, but column_names has {len(column_names)}")
        return _build_table(column_names, records)
    header, *records = [record for record in records if record.first_line > header_indices[titles[0]]]
    return _build_table(header.cells, records)


def _build_table(header: Sequence[str], records: list[Record]) -> pd.DataFrame:
    """Pad the records to one width. A column with content but no header cell is named ""."""
    header_width = get_row_width(header)
    width = header_width
    for record in records:
        width = max(width, get_row_width(record.cells))
    padding = [""] * width
    columns = [*header, *padding][:width]
    normalized_columns = list(map(normalize_column_name, columns))
    rows = {}
    for record in records:
        cells = [*record.cells, *padding][:width]
        # Concatenated files repeat their header.
        is_header = (
            header_width > 1
            and normalize_column_name(cells[0]) == normalized_columns[0]
            and list(map(normalize_column_name, cells)) == normalized_columns
        )
        if not is_header:
            rows[record.first_line] = cells
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=columns, dtype=object)
