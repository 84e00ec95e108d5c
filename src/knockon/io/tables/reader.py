"""Reading a table in any format, from a file or a frame, into a pandas frame."""

import os
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from knockon.data.columns import normalize_name
from knockon.data.notes import record_note
from knockon.errors import InputError
from knockon.io.formats.base import InputFile
from knockon.io.formats.delimited import read_delimited
from knockon.io.formats.parquet import PARQUET_SUFFIXES, read_parquet
from knockon.io.formats.r import R_SUFFIXES, read_r_object
from knockon.io.formats.statistical import STATISTICAL_FORMAT_NAMES, read_statistical
from knockon.io.formats.workbooks import WORKBOOK_SUFFIXES, read_workbook
from knockon.reporting.spreadsheets import unescape_formulas

# A path, any frame that narwhals supports, or a graph.
type Source = str | os.PathLike[str] | Any

# A file with any other suffix is read as delimited text.
BINARY_SUFFIXES = {*PARQUET_SUFFIXES, *STATISTICAL_FORMAT_NAMES, *WORKBOOK_SUFFIXES, *R_SUFFIXES}
# The first cell of a trailing row of totals or notes.
FOOTER_PATTERN = r"(?i:(grand )?totals?:?|sum|mean|average|(source|note)s?:.*)"
MAX_FOOTER_ROW_COUNT = 5


def read_table(
    source: Source, expected_columns: Collection[str], *, only_expected: bool = False
) -> pd.DataFrame:
    """Read a table's named columns, without its empty rows or its footer.

    Args:
        source: A path or a frame.
        expected_columns: The header is the first row with the most of these names.
        only_expected: Whether to read no other column.

    Returns:
        The table. For a text file, `attrs["decimal_mark"]` is the decimal mark that its cells indicate. With
        `only_expected`, `attrs["skipped_columns"]` lists the columns that were not read.
    """
    expected_names = {normalize_name(name) for name in expected_columns}

    def is_selected(name: object) -> bool:
        return not only_expected or normalize_name(str(name)) in expected_names

    cells, header = read_cells(source, expected_columns, is_selected)
    table = drop_unnamed_and_empty(cells.loc[:, list(map(is_selected, cells.columns))])
    file = InputFile.from_source(source)
    if file and table.shape[1] and (footer_row_count := _count_footer_rows(table.iloc[:, 0])):
        record_footer_note(file, footer_row_count)
        table = table[:-footer_row_count]
    if only_expected:
        table.attrs["skipped_columns"] = [str(name).strip() for name in header if not is_selected(name)]
    return table


def read_cells(
    source: Source,
    expected_columns: Collection[str],
    is_selected: Callable[[str], bool] = lambda _: True,
    is_header_optional: bool = False,
) -> tuple[pd.DataFrame, list[Any]]:
    """Return a table with its unnamed columns and empty rows, and the names of all its columns.

    Args:
        source: A path or a frame.
        expected_columns: Names that locate the header, the sheet or the R object.
        is_selected: Whether a column is needed. Only some formats can skip the others.
        is_header_optional: Whether text or a sheet with no expected name is all data, in numbered columns.
    """
    cells, header = _read_source(source, expected_columns, is_selected, is_header_optional)
    return _unescape_table(cells), header


def _read_source(
    source: Source,
    expected_columns: Collection[str],
    is_selected: Callable[[str], bool],
    is_header_optional: bool,
) -> tuple[pd.DataFrame, list[Any]]:
    file = InputFile.from_source(source)
    if file is None:
        table = _convert_to_pandas(source)
    elif file.suffix in STATISTICAL_FORMAT_NAMES:
        return read_statistical(file, is_selected)
    elif file.suffix in PARQUET_SUFFIXES:
        return read_parquet(file, is_selected)
    elif file.suffix in WORKBOOK_SUFFIXES:
        table = read_workbook(file, expected_columns, is_header_optional)
    elif file.suffix in R_SUFFIXES:
        table = read_r_object(file, expected_columns)
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"{file} holds a matrix, where a data frame is needed.")
    else:
        return read_delimited(file, expected_columns, is_selected, is_header_optional)
    return table, list(table.columns)


def _convert_to_pandas(source: Any) -> pd.DataFrame:
    """Return any frame as a pandas frame. A named index becomes a column, unless one has its name."""
    if isinstance(source, pd.DataFrame):
        return source.reset_index() if set(source.index.names) - {None, *source.columns} else source
    import narwhals as nw

    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise InputError(f"Expected a path or a data frame, not {type(source).__name__}.")
    return frame.to_pandas()


def _unescape_table(table: pd.DataFrame) -> pd.DataFrame:
    """Remove the apostrophes with which `to_csv` escapes labels and column names that look like formulas."""
    if table.columns.dtype == "str":
        table = table.set_axis(pd.Index(unescape_formulas(table.columns.to_series())), axis="columns")
    table = table.copy(deep=False)
    for index in np.flatnonzero(table.dtypes == "str"):
        column = table.iloc[:, index]
        unescaped = unescape_formulas(column)
        if unescaped is not column:
            table.isetitem(index, unescaped)
            if not unescaped.equals(column):
                record_note("Removed apostrophes that kept labels from running as formulas", column.name)
    return table


def drop_unnamed_and_empty(cells: pd.DataFrame) -> pd.DataFrame:
    """Strip the column names, and drop the columns without a name and the rows without a value."""
    names = pd.Index([str(name).strip() for name in cells.columns])
    table = cells.set_axis(names, axis="columns").loc[:, names != ""]
    if table.columns.has_duplicates:
        raise InputError(f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}.")
    return table.dropna(how="all").reset_index(drop=True)


def record_footer_note(file: InputFile, row_count: int) -> None:
    record_note(f"Left out rows of totals or notes in {file.path.name}: {row_count:,}")


def _count_footer_rows(first_column: pd.Series) -> int:
    """Return the number of trailing rows of totals or notes."""
    if first_column.dtype != "str":
        return 0
    is_footer = first_column.tail(MAX_FOOTER_ROW_COUNT).str.fullmatch(FOOTER_PATTERN)
    row_count = int(is_footer[::-1].cumprod().sum())
    # A label such as "mean" that also occurs in earlier rows is data.
    if row_count and first_column[:-row_count].isin(first_column[-row_count:]).any():
        return 0
    return row_count


def release_arrow_memory() -> None:
    """Return the memory of freed strings to the operating system. Arrow's pool would otherwise retain it."""
    pa.default_memory_pool().release_unused()
