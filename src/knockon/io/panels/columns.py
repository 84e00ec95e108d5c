"""Parsing the period column and the numeric columns of a panel, consistently across its partitions."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from knockon.data.columns import format_values, resolve_column
from knockon.data.number_formats import DecimalMark
from knockon.data.values import parse_numeric_or_binary
from knockon.errors import InputError
from knockon.io.panels.partitions import PartitionedTable
from knockon.io.panels.periods import PeriodOrder, order_periods
from knockon.io.tables.missing_codes import MissingCodes, MissingCodeSpec
from knockon.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class PanelColumnParser:
    """Converts a partition's columns to period indices and numbers.

    Attributes:
        period_column: The name of the column of periods.
        period_values: Its distinct values over all partitions, as they are written.
        periods: The chronological order of `period_values`.
        missing_codes: The user's codes for a missing value.
        decimal_mark: The decimal mark that the file indicates.
    """

    period_column: str
    period_values: pd.Index
    periods: PeriodOrder
    missing_codes: MissingCodes
    decimal_mark: DecimalMark

    @classmethod
    def from_table(cls, table: PartitionedTable, period_column: str, missing: MissingCodeSpec) -> Self:
        """Collect and order the periods, in one pass over the partitions."""
        partitions = table.iter_partitions([period_column])
        values = pd.concat([partition[period_column].drop_duplicates() for partition in partitions])
        values = values.drop_duplicates().reset_index(drop=True)
        periods = order_periods(values)
        missing_codes = MissingCodes.from_spec(missing)
        return cls(period_column, pd.Index(values), periods, missing_codes, table.decimal_mark)

    def parse_periods(self, partition: pd.DataFrame) -> Ints:
        """Return each row's index in `periods.labels`."""
        cells = partition[self.period_column]
        if cells.isna().any():
            raise InputError(f"Column {self.period_column!r} is blank in some rows.")
        codes, levels = pd.factorize(cells)
        return self.periods.indices[self.period_values.get_indexer(levels)][codes]

    def parse_numbers(self, cells: pd.Series) -> Floats:
        """Return a numeric or binary column as floats, with NaN for blanks and missing codes."""
        return parse_numeric_or_binary(self.missing_codes.parse_values(cells, self.decimal_mark))

    def check_missing_code_columns(self, header: list[str], numeric_columns: list[str]) -> None:
        """Reject a missing code for a column outside `numeric_columns`, where it would have no effect."""
        for name in self.missing_codes.column_names:
            if resolve_column(name, header) not in numeric_columns:
                raise InputError(
                    f"`missing` applies to {format_values(numeric_columns)} in this panel, not {name!r}."
                )
