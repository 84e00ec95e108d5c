"""Reading Parquet files."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import pyarrow as pa

from knockon.io.formats.base import InputFile

PARQUET_SUFFIXES = {".parquet", ".pq"}
# By default, integers with nulls become floats, which cannot represent the longest ids.
NULLABLE_INTEGER_TYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def open_parquet(file: InputFile) -> Any:
    """Return a `pyarrow.parquet.ParquetFile`, of which only the metadata has been parsed."""
    from pyarrow import parquet

    with file.wrap_errors("a Parquet file", pa.ArrowException):
        return parquet.ParquetFile(pa.BufferReader(file.read_bytes()) if file.is_compressed else file.path)


def read_parquet(file: InputFile, is_selected: Callable[[str], bool]) -> tuple[pd.DataFrame, list[str]]:
    """Return the selected columns, and the names of all columns."""
    parquet_file = open_parquet(file)
    schema = parquet_file.schema_arrow
    header = [name for name in schema.names if not name.startswith("__index_level_")]
    selected_names = list(filter(is_selected, header))
    row_count = parquet_file.metadata.num_rows
    file.check_cell_limit(row_count, len(selected_names))
    with file.wrap_errors("a Parquet file", pa.ArrowException):
        table = parquet_file.read(selected_names).to_pandas(
            ignore_metadata=True, types_mapper=NULLABLE_INTEGER_TYPES.get
        )
    # pandas stores a named RangeIndex in the metadata, not as a column.
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *header):
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == row_count:
                table.insert(0, index["name"], ids)
                header.insert(0, index["name"])
    return table, header
