"""Splitting a long table into partitions that each hold all the rows of some units.

A small table is one partition. DuckDB hash-partitions a large file on disk, so it is never loaded whole.
"""

import io
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from knockon.data.columns import find_column, normalize_name
from knockon.data.number_formats import DecimalMark
from knockon.data.values import convert_to_text
from knockon.errors import InputError
from knockon.io.formats.base import InputFile
from knockon.io.formats.delimited import Dialect
from knockon.io.formats.parquet import PARQUET_SUFFIXES, open_parquet
from knockon.io.tables.reader import (
    BINARY_SUFFIXES,
    FOOTER_PATTERN,
    Source,
    read_table,
    record_footer_note,
    release_arrow_memory,
)

# The approximate maximum number of rows in a partition.
MAX_PARTITION_ROW_COUNT = 4_000_000
# The approximate size of a row of text, by the suffix of its compression.
BYTES_PER_ROW = {"": 25, ".gz": 6}
DUCKDB_MEMORY_LIMIT = "600MB"
# DuckDB buffers this many rows before it writes them to their partitions.
FLUSH_ROW_COUNT = 200_000
ROW_GROUP_SIZE = 100_000
# A row of totals leaves at least this many of the columns that are read blank.
MIN_FOOTER_BLANK_COUNT = 2
STATA_EPOCH = "1960"


class PartitionedTable(NamedTuple):
    """A table that can be read repeatedly, one partition at a time.

    Attributes:
        header: The names of all its columns.
        iter_partitions: Takes a list of column names, and yields those columns of each partition.
        decimal_mark: The decimal mark that a text file indicates.
    """

    header: list[str]
    iter_partitions: Callable[[list[str]], Iterator[pd.DataFrame]]
    decimal_mark: DecimalMark = None


@contextmanager
def open_partitions(
    source: Source, unit_name: str, expected_columns: Collection[str]
) -> Iterator[PartitionedTable]:
    """Yield the partitions of `source`, and delete their temporary files afterwards.

    Args:
        source: A path or a frame.
        unit_name: The id column, whose value determines a row's partition.
        expected_columns: The only columns that can be read from the partitions.
    """
    file = InputFile.from_source(source)
    row_count = _estimate_row_count(file) if file else 0
    if file is None or row_count <= MAX_PARTITION_ROW_COUNT:
        yield _read_single_partition(source, expected_columns)
        return
    partition_count = row_count // MAX_PARTITION_ROW_COUNT + 1
    with tempfile.TemporaryDirectory(prefix="knockon-") as directory:
        yield _partition_file(file, Path(directory), unit_name, expected_columns, partition_count)


def _read_single_partition(source: Source, expected_columns: Collection[str]) -> PartitionedTable:
    table = read_table(source, expected_columns, only_expected=True)
    for name, frequency in table.attrs.get("period_frequencies", {}).items():
        epoch = pd.Period(STATA_EPOCH, frequency)
        offsets = table[name].dropna().unique()
        table[name] = table[name].map({offset: str(epoch + int(offset)) for offset in offsets})
    header = [*table, *table.attrs["skipped_columns"]]
    return PartitionedTable(header, lambda names: iter([table[names]]), table.attrs.get("decimal_mark"))


def _estimate_row_count(file: InputFile) -> int:
    """Return the approximate number of rows, or zero for a format that can only be read whole."""
    if file.suffix in PARQUET_SUFFIXES and not file.is_compressed:
        return int(open_parquet(file).metadata.num_rows)
    compression = file.path.suffix.lower() if file.is_compressed else ""
    if file.suffix in BINARY_SUFFIXES or compression not in BYTES_PER_ROW or not file.path.is_file():
        return 0
    return file.path.stat().st_size // BYTES_PER_ROW[compression]


def _partition_file(
    file: InputFile, directory: Path, unit_name: str, expected_columns: Collection[str], partition_count: int
) -> PartitionedTable:
    """Write the expected columns to one Parquet directory per partition, under the names c0, c1, ...

    The SQL refers to columns only by position, so that no name from the user's file enters it.
    """
    import duckdb

    config: dict[str, Any] = {
        "memory_limit": DUCKDB_MEMORY_LIMIT,
        "temp_directory": str(directory),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    output_directory = directory / "partitions"
    is_text = file.suffix not in PARQUET_SUFFIXES
    expected_names = set(map(normalize_name, expected_columns))
    try:
        with duckdb.connect(config=config) as connection:
            relation, header, decimal_mark = _scan_file(connection, file, expected_columns)
            indices = [index for index, name in enumerate(header) if normalize_name(name) in expected_names]
            partition_sql = f"hash({_build_key_sql(relation, header, unit_name)}) % {partition_count}"
            if is_text:
                # Rows of totals go to an extra partition, which is only counted.
                is_footer_sql = _build_footer_sql(indices)
                partition_sql = f"CASE WHEN {is_footer_sql} THEN {partition_count} ELSE {partition_sql} END"
            projections = [f"#{index + 1} AS c{index}" for index in indices]
            connection.execute(f"SET partitioned_write_flush_threshold = {FLUSH_ROW_COUNT}")
            connection.execute("SET enable_progress_bar = false")
            relation.select(", ".join([*projections, f"{partition_sql} AS part"])).write_parquet(
                str(output_directory),
                partition_by=["part"],
                compression="snappy",
                row_group_size=ROW_GROUP_SIZE,
            )
    except duckdb.Error as error:
        # DuckDB's "Possible fixes" are options that the user cannot set.
        cause, _, _ = str(error).partition("Possible")
        raise InputError(f"Cannot read {file}: {cause.strip()}") from error

    footer_directory = output_directory / f"part={partition_count}"
    if footer_directory.exists():
        record_footer_note(file, len(pd.read_parquet(footer_directory)))
        shutil.rmtree(footer_directory)

    def iter_partitions(names: list[str]) -> Iterator[pd.DataFrame]:
        for path in sorted(output_directory.iterdir()):
            partition = pd.read_parquet(path, columns=[f"c{header.index(name)}" for name in names])
            partition = partition.set_axis(names, axis="columns")
            yield (partition.apply(convert_to_text) if is_text else partition).dropna(how="all")
            release_arrow_memory()

    return PartitionedTable(header, iter_partitions, decimal_mark)


def _scan_file(
    connection: Any, file: InputFile, expected_columns: Collection[str]
) -> tuple[Any, list[str], DecimalMark]:
    """Return a lazy DuckDB relation over the file, its column names and its decimal mark."""
    # DuckDB expands glob characters in a path.
    path = "".join(
        f"[{character}]" if character in "*?[" else character for character in str(file.path.resolve())
    )
    if file.suffix in PARQUET_SUFFIXES:
        relation = connection.read_parquet(path, hive_partitioning=False)
        return relation, [name.strip() for name in relation.columns], None
    with file.wrap_errors(), io.TextIOWrapper(file.open(), "utf-8-sig", "replace") as lines:
        dialect = Dialect.from_lines(lines, expected_columns)
    header = [name.strip() for name in dialect.header or []]
    relation = connection.read_csv(
        path,
        sep=dialect.delimiter,
        columns={f"c{index}": "VARCHAR" for index in range(len(header))},
        auto_detect=False,
        header=False,
        quotechar='"',
        skiprows=dialect.skipped_line_count,
    )
    return relation, header, dialect.decimal_mark


def _build_key_sql(relation: Any, header: list[str], unit_name: str) -> str:
    """Return an expression for the id that is equal for all its spellings, such as 7, 07 and 7.0."""
    unit_column = find_column(unit_name, header)
    if unit_column is None:
        raise InputError(f"There is no column {unit_name!r} for the units' ids. Name it with `unit`.")
    index = header.index(unit_column)
    if str(relation.types[index]) == "VARCHAR":
        return f"translate(lower(trim(#{index + 1})), '0., ', '')"
    return f"#{index + 1}"


def _build_footer_sql(column_indices: list[int]) -> str:
    """Return a predicate for a row of totals or notes."""
    blank_count_sql = " + ".join(f"(#{index + 1} IS NULL)::INT" for index in column_indices)
    has_label_sql = f"regexp_full_match(coalesce(#1, ''), '{FOOTER_PATTERN}')"
    return f"{blank_count_sql} >= {MIN_FOOTER_BLANK_COUNT} AND {has_label_sql}"
