"""The sheets of an xlsx workbook as text, as the spreadsheet shows it."""

import datetime
import warnings
import zipfile
from pathlib import Path
from typing import Any

from manifests.errors import DataError

NO_VALUE = "#FORMULA!"
"""Stands for a formula whose result was not saved, as when a program wrote the file."""


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and validation rules
            values, formulas = (openpyxl.load_workbook(path, data_only=only) for only in (True, False))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise DataError(f"{path} is not an xlsx workbook ({error}); save it again, or as CSV") from None
    sheets = {}
    for sheet, written in zip(values.worksheets, formulas.worksheets, strict=True):
        rows = [list(map(_text, cells, sources)) for cells, sources in zip(sheet.rows, written.rows, strict=True)]
        for merged in sheet.merged_cells.ranges:  # only the first holds the value that all of them show
            for row, column in merged.cells:
                if column == merged.min_col:
                    rows[row - 1][column - 1] = rows[merged.min_row - 1][column - 1]
        sheets[sheet.title] = rows
    return sheets


def _text(cell: Any, source: Any) -> str:
    value = cell.value
    if value is None:  # a formula that gave empty text has the type str
        return NO_VALUE if source.data_type == "f" and cell.data_type == "n" else ""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        # Excel takes a typed 1:30 for an hour and a half, but shows 1:30, and that is what was meant.
        return f"{clock}:{seconds:06.3f}" if seconds or "s" in cell.number_format.lower() else clock
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
