"""Parsing the lines of a CSV or TSV file into records."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from advlens.errors import InputError
from advlens.io.files import FilePath

_MAX_CELL_LENGTH = 2**31 - 1


class Record(NamedTuple):
    """A non-blank row and the 1-based numbers of its first and last lines."""

    first_line: int
    last_line: int
    cells: list[str]


def get_row_width(cells: Sequence[str]) -> int:
    """Count the cells up to the last non-blank one. Spreadsheets add blank cells to the right of a table."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def split_first_row(lines: Sequence[str], delimiter: str) -> list[str]:
    """Return the cells of the first row of `lines`, split at `delimiter`. Unbalanced quotes are tolerated."""
    csv.field_size_limit(_MAX_CELL_LENGTH)
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])


@dataclass(frozen=True)
class DelimitedText:
    """A CSV or TSV file with a known layout.

    Attributes:
        path: The file that error messages name.
        lines: Every line of the file, with its line ending.
        delimiter: The character between cells.
        column_count: The most cells that a record may have, apart from trailing blank ones.
        start_index: The index in `lines` of the first line to parse.
    """

    path: FilePath
    lines: list[str]
    delimiter: str
    column_count: int
    start_index: int = 0

    def parse_records(self) -> list[Record]:
        """Return the non-blank records, or raise `InputError` with the number of the first malformed line."""
        if self.delimiter == "\t":
            return self._parse_tsv()
        try:
            return self._parse('"')
        except InputError:
            if not self._uses_single_quotes():
                raise
        return self._parse("'")

    def _iterate_records(self, quote: str | None) -> Iterator[Record]:
        csv.field_size_limit(_MAX_CELL_LENGTH)
        reader = csv.reader(
            self.lines[self.start_index :],
            delimiter=self.delimiter,
            quotechar=quote,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        first_line = self.start_index + 1
        try:
            for cells in reader:
                last_line = self.start_index + reader.line_num
                if get_row_width(cells):
                    yield Record(first_line, last_line, cells)
                first_line = last_line + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {first_line}: a quote is not closed or not doubled ({error})"
            ) from error

    def _parse(self, quote: str | None) -> list[Record]:
        records = []
        for record in self._iterate_records(quote):
            cell_count = get_row_width(record.cells)
            if cell_count > self.column_count:
                raise InputError(
                    f"{self.path}, line {record.first_line}: {cell_count} cells under {self.column_count} columns; "
                    f"quote the texts that contain {self.delimiter!r}"
                )
            records.append(record)
        return records

    def _uses_single_quotes(self) -> bool:
        """Return whether single quotes give every record `column_count` cells and enclose a delimiter somewhere."""
        encloses_delimiter = False
        try:
            for record in self._iterate_records("'"):
                if len(record.cells) != self.column_count:
                    return False
                encloses_delimiter = encloses_delimiter or self.delimiter in "".join(record.cells)
        except InputError:
            return False
        return encloses_delimiter

    def _parse_tsv(self) -> list[Record]:
        """Parse either TSV dialect: spreadsheets quote cells, and in GLUE's files a quote is an ordinary character."""
        try:
            quoted_records = self._parse('"')
        except InputError:
            return self._parse(None)
        # The dialects give different rows only where quotes enclose a tab or a line break.
        has_merged_cells = False
        for record in quoted_records:
            if record.first_line == record.last_line and "\t" not in "".join(record.cells):
                continue
            if not (self._is_complete_row(record.first_line) and self._is_complete_row(record.last_line)):
                return quoted_records
            has_merged_cells = True
        if has_merged_cells:
            return self._parse(None)
        return quoted_records

    def _is_complete_row(self, line_number: int) -> bool:
        """Return whether a line has `column_count` cells when quotes are ordinary characters."""
        cells = self.lines[line_number - 1].split("\t")
        return get_row_width(cells) <= self.column_count <= len(cells)
