"""Reading a panel from per-period counts, means and variances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from knockon.data.columns import find_column, resolve_column
from knockon.data.panel import Moments, Panel, Series
from knockon.data.values import infer_column_values, parse_binary
from knockon.errors import InputError
from knockon.io.panels.columns import PanelColumnParser
from knockon.io.panels.partitions import PartitionedTable
from knockon.numerics.arrays import Floats

SUMMARY_COLUMNS = ("units", "mean", "variance", "treated_share")


@dataclass(frozen=True)
class _SummaryColumns:
    """The names of a summary table's columns.

    Attributes:
        treatment: The column of arms if `is_by_arm`, and otherwise that of treated shares.
        outcome: The column that names each row's outcome, if there are several.
    """

    count: str
    mean: str
    treatment: str
    is_by_arm: bool
    variance: str | None
    outcome: str | None

    @classmethod
    def from_header(cls, header: list[str], treatment: str | None) -> Self:
        arm_column = resolve_column(treatment, header) if treatment else find_column("treatment", header)
        return cls(
            count=resolve_column("units", header),
            mean=resolve_column("mean", header),
            treatment=arm_column or resolve_column("treated_share", header),
            is_by_arm=bool(arm_column),
            variance=find_column("variance", header),
            outcome=find_column("outcome", header),
        )

    @property
    def names(self) -> list[str]:
        return [name for name in (self.count, self.mean, self.treatment, self.variance, self.outcome) if name]

    @property
    def numeric_names(self) -> list[str]:
        arm_column = self.treatment if self.is_by_arm else None
        names = (self.count, self.mean, self.treatment, self.variance)
        return [name for name in names if name and name != arm_column]


def read_summaries(
    table: PartitionedTable,
    parser: PanelColumnParser,
    treatment: str | None,
    outcome_names: Sequence[str] | None,
) -> Panel:
    """Read a row for each outcome, period and arm; or for each outcome and period, with its treated share.

    Args:
        table: The summaries, in one partition.
        parser: Parses the periods and numbers of `table`.
        treatment: The column of arms, if the user named one.
        outcome_names: The outcomes to read, or None for all.
    """
    columns = _SummaryColumns.from_header(table.header, treatment)
    parser.check_missing_code_columns(table.header, columns.numeric_names)
    if outcome_names and len(outcome_names) > 1 and not columns.outcome:
        raise InputError("`outcome` names several outcomes, but the summaries have no column 'outcome'.")
    summaries = next(table.iter_partitions([parser.period_column, *columns.names]))
    if columns.outcome:
        rows_by_outcome = summaries.groupby(summaries[columns.outcome].astype("str"), sort=False)
    else:
        rows_by_outcome = [(outcome_names[0] if outcome_names else "outcome", summaries)]
    series = {name: _build_series(name, rows, columns, parser) for name, rows in rows_by_outcome}
    selected_names = [resolve_column(name, series) for name in outcome_names or series]
    return Panel(parser.periods.labels, [series[name] for name in selected_names])


def _build_series(
    name: str, rows: pd.DataFrame, columns: _SummaryColumns, parser: PanelColumnParser
) -> Series:
    periods = parser.periods.labels
    period_indices = parser.parse_periods(rows)
    count = parser.parse_numbers(rows[columns.count])
    mean = parser.parse_numbers(rows[columns.mean])
    if columns.variance:
        variance = parser.parse_numbers(rows[columns.variance])
    else:
        variance = np.full(len(rows), np.nan)
    if columns.is_by_arm:
        treated_share = parse_binary(infer_column_values(rows[columns.treatment]))
    else:
        treated_share = parser.parse_numbers(rows[columns.treatment])

    has_valid_mean = (count == 0) | ((count > 0) & np.isfinite(mean))
    has_valid_share = (treated_share >= 0) & (treated_share <= 1)
    if not (has_valid_mean & has_valid_share).all() or (variance < 0).any():
        raise InputError("Each summary needs a count, a mean, and a treatment or a share from 0 to 1.")
    # Without arms, every row is stored in arm 0.
    arm_indices = treated_share.astype(int) if columns.is_by_arm else np.zeros(len(rows), dtype=int)
    is_duplicate = pd.Series(2 * period_indices + arm_indices).duplicated().to_numpy()
    if is_duplicate.any():
        raise InputError(f"Period {periods[period_indices[is_duplicate][0]]} is summarised more than once.")

    def pivot_values(values: Floats) -> Floats:
        """Return `values` by arm and period, shape (2, T), with zero where there are no units."""
        matrix = np.zeros((2, len(periods)))
        matrix[arm_indices, period_indices] = np.where(count > 0, values, 0)
        return matrix

    moments = Moments(pivot_values(count), pivot_values(mean), pivot_values(variance))
    if columns.is_by_arm:
        return Series.from_arms(name, moments)
    return Series(name, pivot_values(treated_share)[0], moments.pool_strata(), arms=None)
