"""Reading Excel and OpenDocument spreadsheets."""

import io
from collections.abc import Collection
from typing import Any

import pandas as pd

from knockon.data.values import convert_to_text, normalize_labels
from knockon.io.formats.base import HEADER_SEARCH_ROW_COUNT, InputFile, find_header

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
# Each cell becomes a Python object, so the limit is lower than that of the columnar formats.
MAX_SHEET_CELL_COUNT = 100_000_000


def read_workbook(
    file: InputFile, expected_columns: Collection[str], is_header_optional: bool
) -> pd.DataFrame:
    """Return the sheet that the user named, or else the one with the most of `expected_columns`.

    If `is_header_optional` and the sheet has none of those names, its columns are numbered from zero.
    """
    sheets = _load_sheets(file)
    headers = {
        name: find_header(_read_leading_rows(sheet), expected_columns, is_header_optional)
        for name, sheet in sheets.items()
        if sheet.height
    }
    sheet_name = file.select_member({name: header.match_count for name, header in headers.items()}, "sheet")
    header = headers[sheet_name]
    sheet = sheets[sheet_name]
    file.check_cell_limit(sheet.height, sheet.width, MAX_SHEET_CELL_COUNT)
    cells = _read_cells(sheet)
    if is_header_optional and not header.match_count:
        table = cells.iloc[header.row_index :].apply(_convert_column).dropna(how="all", axis="columns")
        return table.set_axis(range(table.shape[1]), axis="columns")
    column_names = list(normalize_labels(cells.iloc[header.row_index]).fillna(""))
    return cells.iloc[header.row_index + 1 :].apply(_convert_column).set_axis(column_names, axis="columns")


def _load_sheets(file: InputFile) -> dict[str, Any]:
    """Return the worksheets by name. Hidden ones are included only if the user named a sheet."""
    import python_calamine as calamine

    with file.wrap_errors("a workbook", calamine.CalamineError):
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        return {
            metadata.name: workbook.get_sheet_by_name(metadata.name, load_merged_cells=file.suffix != ".ods")
            for metadata in workbook.sheets_metadata
            if metadata.typ == calamine.SheetTypeEnum.WorkSheet
            and (file.member or metadata.visible == calamine.SheetVisibleEnum.Visible)
        }


def _read_leading_rows(sheet: Any) -> list[list[str]]:
    return [list(map(str, row)) for row in sheet.to_python(nrows=HEADER_SEARCH_ROW_COUNT)]


def _read_cells(sheet: Any) -> pd.DataFrame:
    """Return the sheet's used range. A vertically merged cell is repeated in each of its rows."""
    rows = sheet.to_python()
    row_offset, column_offset = sheet.start
    for (first_row, first_column), (last_row, last_column) in sheet.merged_cell_ranges or ():
        start = first_row - row_offset
        stop = last_row - row_offset + 1
        column = first_column - column_offset
        if first_column == last_column and start >= 0 and 0 <= column < sheet.width:
            for row in rows[start + 1 : stop]:
                row[column] = rows[start][column]
    return pd.DataFrame(rows, dtype=object)


def _convert_column(cells: pd.Series) -> pd.Series:
    """Return a column in its cells' common type, or as text if they have none."""
    values = cells.mask(cells == "").infer_objects()
    return convert_to_text(values) if values.dtype in (object, "str") else values
