"""Pivoting a table with one row per unit and period into blocks of unit histories."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from knockon.data.columns import format_values
from knockon.data.notes import record_note
from knockon.data.panel import Panel, PanelBlock
from knockon.data.values import infer_column_values, normalize_labels, parse_binary
from knockon.errors import InputError
from knockon.io.panels.columns import PanelColumnParser
from knockon.io.panels.partitions import PartitionedTable
from knockon.io.tables.ids import normalize_ids
from knockon.numerics.arrays import Floats, Ints

# A cell is one unit in one period.
MAX_BLOCK_CELL_COUNT = 5_000_000
MAX_PANEL_CELL_COUNT = 5_000_000_000


class LongFormatReader:
    """Reads one long table, a partition at a time."""

    def __init__(
        self, parser: PanelColumnParser, unit_column: str, treatment_column: str, outcome_columns: list[str]
    ) -> None:
        self._parser = parser
        self._periods = parser.periods.labels
        self._unit_column = unit_column
        self._treatment_column = treatment_column
        self._outcome_columns = outcome_columns
        self._cell_count = 0
        # The ids are kept only while there is one partition, since those of a large panel may not fit.
        self._ids: pd.Index | None = None
        self._partition_count = 0

    def read(self, table: PartitionedTable) -> Panel:
        self._parser.check_missing_code_columns(table.header, self._outcome_columns)
        key_columns = [self._unit_column, self._parser.period_column]
        partitions = table.iter_partitions([*key_columns, self._treatment_column, *self._outcome_columns])
        blocks = (block for partition in partitions for block in self._iter_blocks(partition))
        panel = Panel.from_blocks(blocks, self._outcome_columns, self._periods)
        for series in panel.outcomes:
            if missing_count := self._cell_count - int(series.overall.count.sum()):
                record_note(f"Left out {missing_count:,} unit-periods that have no outcome", series.name)
        return replace(panel, ids=self._ids)

    def _iter_blocks(self, partition: pd.DataFrame) -> Iterator[PanelBlock]:
        period_count = len(self._periods)
        period_indices = self._parser.parse_periods(partition)
        unit_indices, ids = _factorize_ids(partition[self._unit_column])
        self._record_units(ids)
        if len(partition) < len(ids) * period_count:
            _check_id_spellings(ids, unit_indices, period_indices)

        outcomes = self._parse_outcomes(partition)
        treatment = parse_binary(infer_column_values(partition[self._treatment_column]))
        lacks_treatment = np.isnan(treatment) & ~np.isnan(outcomes).all(axis=0)
        if lacks_treatment.any():
            row = lacks_treatment.argmax()
            raise InputError(
                f"Unit {ids[unit_indices[row]]!r} has an outcome but no treatment in period "
                f"{self._periods[period_indices[row]]}."
            )

        block_size = MAX_BLOCK_CELL_COUNT // period_count
        cell_indices = unit_indices * period_count + period_indices
        for first_unit, rows in _iter_block_rows(unit_indices, len(ids), block_size):
            block_ids = ids[first_unit : first_unit + block_size]
            block_cells = cell_indices[rows] - first_unit * period_count
            self._check_unique_cells(block_cells, block_ids)
            yield _pivot_rows(treatment, outcomes, rows, block_cells, (len(block_ids), period_count))

    def _record_units(self, ids: pd.Index) -> None:
        self._partition_count += 1
        self._ids = ids if self._partition_count == 1 else None
        self._cell_count += len(ids) * len(self._periods)
        if self._cell_count > MAX_PANEL_CELL_COUNT:
            raise InputError(
                f"The limit is {MAX_PANEL_CELL_COUNT:,} units times periods. Pass summaries instead."
            )

    def _parse_outcomes(self, partition: pd.DataFrame) -> list[Floats]:
        outcomes = [self._parser.parse_numbers(partition[name]) for name in self._outcome_columns]
        for name, outcome in zip(self._outcome_columns, outcomes, strict=True):
            self._parser.missing_codes.check_undeclared_codes(name, outcome)
        return outcomes

    def _check_unique_cells(self, cell_indices: Ints, ids: pd.Index) -> None:
        row_counts = np.bincount(cell_indices)
        if row_counts.max() > 1:
            unit, period = divmod(row_counts.argmax(), len(self._periods))
            raise InputError(
                f"Unit {ids[unit]!r} has {row_counts.max()} rows for period {self._periods[period]}."
            )


def _factorize_ids(cells: pd.Series) -> tuple[Ints, pd.Index]:
    """Return each row's unit index, and the sorted normalized ids."""
    codes, levels = pd.factorize(cells)
    if levels.inferred_type == "bytes":
        levels = levels.map(bytes.hex)
    level_indices, ids = pd.factorize(normalize_labels(pd.Series(levels)), sort=True)
    # A blank cell has the code -1, which selects the appended -1.
    unit_indices = np.append(level_indices, -1)[codes]
    if unit_indices.min() < 0:
        raise InputError(f"Column {cells.name!r} is blank in some rows.")
    return unit_indices, ids


def _check_id_spellings(ids: pd.Index, unit_indices: Ints, period_indices: Ints) -> None:
    """Reject an id that changes from u7 to U7, which would be read as one unit leaving and one entering."""
    normalized_ids = normalize_ids(ids)
    codes, distinct_ids = pd.factorize(normalized_ids)
    if len(distinct_ids) < len(ids) and pd.Index(period_indices * len(ids) + codes[unit_indices]).is_unique:
        variants = ids[normalized_ids == normalized_ids[normalized_ids.duplicated()][0]]
        raise InputError(
            f"The ids {format_values(variants)} differ only in leading zeros, separators or letter case, "
            "and never share a period. Spell each unit's id one way, and make different units' ids differ "
            "by more."
        )


def _iter_block_rows(
    unit_indices: Ints, unit_count: int, block_size: int
) -> Iterator[tuple[int, Ints | slice]]:
    """Yield the first unit and the rows of each block of `block_size` consecutive units."""
    if unit_count <= block_size:
        yield 0, slice(None)
        return
    order = np.argsort(unit_indices // block_size, kind="stable")
    offsets = np.r_[0, np.bincount(unit_indices // block_size).cumsum()]
    for block, first_unit in enumerate(range(0, unit_count, block_size)):
        yield first_unit, order[offsets[block] : offsets[block + 1]]


def _pivot_rows(
    treatment: Floats, outcomes: list[Floats], rows: Ints | slice, cell_indices: Ints, shape: tuple[int, int]
) -> PanelBlock:
    """Scatter some rows of a partition into a block.

    Args:
        treatment: The partition's treatment column.
        outcomes: Its outcome columns.
        rows: The rows that belong to the block.
        cell_indices: The flat index of each of those rows in an array of `shape`.
        shape: The block's numbers of units and periods.
    """
    block_outcomes = np.full((len(outcomes), *shape), np.nan)
    for block_outcome, outcome in zip(block_outcomes, outcomes, strict=True):
        block_outcome.ravel()[cell_indices] = outcome[rows]
    block_treatment = np.full(shape, np.nan)
    block_treatment.ravel()[cell_indices] = treatment[rows]
    if np.isnan(block_treatment).any():
        block_treatment = pd.DataFrame(block_treatment).ffill(axis=1).to_numpy()
    return PanelBlock(block_outcomes, np.ascontiguousarray(block_treatment == 1))
