"""Reading the cells of an Excel workbook."""

__lazy_modules__ = ["openpyxl", "openpyxl.utils.escape", "openpyxl.utils.exceptions"]

from contextlib import closing
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import openpyxl
from openpyxl.utils.escape import unescape
from openpyxl.utils.exceptions import InvalidFileException

from advlens.errors import InputError, get_first_line
from advlens.io.files import FilePath, resolve_file


def read_worksheets(path: FilePath) -> dict[str, list[list[str]]]:
    """Read the visible worksheets of the `.xlsx` file `path`.

    Returns:
        Each worksheet's rows by its title, starting at row 1. Cells are strings, and a formula gives its stored value.
    """
    file = resolve_file(path)
    worksheets = {}
    try:
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook:
            for worksheet in workbook.worksheets:
                if worksheet.sheet_state != "visible":
                    continue
                worksheet.reset_dimensions()  # some writers store a wrong size, which would drop rows
                rows = worksheet.iter_rows(values_only=True)
                worksheets[worksheet.title] = [list(map(_format_cell, row)) for row in rows]
    except (OSError, KeyError, ValueError, BadZipFile, ParseError, InvalidFileException) as error:
        raise InputError(f"cannot read {path} as an Excel workbook: {get_first_line(error)}") from error
    return worksheets


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    return unescape(str(value))  # Excel stores a carriage return as _x000D_
