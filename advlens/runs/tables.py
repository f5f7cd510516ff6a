"""The CSV files of a run directory, in which no text is a spreadsheet formula."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from advlens.errors import require
from advlens.io.atomic import write_atomically
from advlens.results.result import get_text_columns

# Leading apostrophes match too: a text that looks escaped is escaped again, which makes the escape reversible.
_FORMULA_START = re.compile(r"['\s]*[=+\-@]")


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write `table` to the CSV file `path`, with an apostrophe before each text or header that starts a formula."""
    escaped = table.set_axis(list(map(str, table.columns)), axis="columns")
    for column in get_text_columns(escaped):
        escaped[column] = escaped[column].astype(object).map(_escape_formula, na_action="ignore")
    headers = list(map(_escape_formula, escaped.columns))
    with write_atomically(path) as temporary_path:
        # With CRLF line ends, a text that contains a lone CR is quoted too.
        escaped.to_csv(temporary_path, index=False, header=headers, lineterminator="\r\n")


def read_table(path: Path, text_columns: Sequence[str], *, escaped: bool, max_rows: int | None = None) -> pd.DataFrame:
    """Read a stored table.

    Args:
        path: The CSV file.
        text_columns: The columns that stay strings, even where a cell reads "NA" or "1".
        escaped: Whether `write_table` escaped the file's formulas. Format 1 has no escapes.
        max_rows: The number of rows to read. None reads all.
    """
    require(path.is_file(), f"{path} is missing")
    decode = _unescape_formula if escaped else str
    try:
        headers = pd.read_csv(path, nrows=0).columns
    except pd.errors.EmptyDataError:  # the table has no columns
        return pd.DataFrame()

    converters = {}
    missing_values = {}
    for header in headers:
        if decode(header) in text_columns:
            converters[header] = decode
        else:
            missing_values[header] = [""]
    table = pd.read_csv(
        path,
        converters=converters,
        na_values=missing_values,
        keep_default_na=False,
        skip_blank_lines=False,
        nrows=max_rows,
    )
    return table.rename(columns=decode)


def _escape_formula(cell: object) -> str:
    text = str(cell)
    if _FORMULA_START.match(text):
        return "'" + text
    return text


def _unescape_formula(text: str) -> str:
    if _FORMULA_START.match(text):
        return text.removeprefix("'")
    return text
