"""Reading a plain text file with one text per line."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from advlens.errors import require
from advlens.io.files import open_text
from advlens.io.tables import normalize_column_name

TEXT_FORMAT = ".txt"
_MIN_TABULAR_FRACTION = 0.9  # of the lines, that contain a tab


def read_text_lines(
    path: Path, expected_columns: Collection[str], column_names: Sequence[str] | None, encoding: str
) -> pd.DataFrame:
    """Return the non-blank lines of `path` as the column `text`, indexed by their 1-based line numbers.

    Args:
        path: A `.txt` file, which may be gzipped.
        expected_columns: Names that reveal a header, and so a table with the wrong extension.
        column_names: None, or one name, with which every line is a text even if the file resembles a table.
        encoding: A Python codec name.
    """
    lines = {}
    with open_text(path, encoding) as stream:
        for line_number, line in enumerate(stream, 1):
            if line.strip():
                lines[line_number] = line.strip()
    require(lines, f"{path} is empty")
    if column_names is None:
        _require_plain_lines(path, list(lines.values()), expected_columns)
    else:
        require(len(column_names) == 1, f"{path} has one text per line: rename it to .tsv or .csv to read columns")
    return pd.DataFrame({"text": lines}, dtype=object)


def _require_plain_lines(path: Path, lines: list[str], expected_columns: Collection[str]) -> None:
    """Reject a table, whose labels would otherwise become part of its texts."""
    first_cells = set(map(normalize_column_name, re.split(r"[\t,;|]", lines[0].replace('"', ""))))
    header_cells = first_cells.intersection(map(normalize_column_name, expected_columns))
    has_header = len(header_cells) >= min(2, len(first_cells))
    tab_count = sum("\t" in line for line in lines)
    require(
        not has_header and tab_count < _MIN_TABULAR_FRACTION * len(lines),
        f"{path} has {'a header' if has_header else 'columns separated by tabs'}, but a .txt file is read as one text "
        "per line: rename it to .tsv or .csv, or set data.column_names to [text] to read whole lines",
    )
