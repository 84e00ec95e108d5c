"""Joining further columns to the table of units, by id."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from knockon.data.columns import (
    MAX_LISTED_NAME_COUNT,
    find_column,
    find_first_column,
    format_values,
    resolve_column,
)
from knockon.data.values import is_binary, normalize_labels, parse_binary
from knockon.errors import InputError
from knockon.io.tables.ids import UnitIndex


def align_rows(table: pd.DataFrame, ids: UnitIndex, join_on: str | None) -> tuple[pd.DataFrame, list[str]]:
    """Return `table` with one row per unit and without its id column, and notes on the unmatched rows.

    Args:
        table: The table to join.
        ids: The units' ids.
        join_on: The id column of `table`. Defaults to that of the units, or else "unit".
    """
    id_column = _resolve_id_column(table, ids, join_on)
    unit_count = len(ids.index)
    unit_indices = ids.match_rows(table, id_column)
    matched_rows = np.flatnonzero(unit_indices >= 0)
    if 2 * len(matched_rows) <= min(len(table), unit_count):
        mismatch = ids.format_mismatch(table[id_column][unit_indices < 0])
        raise InputError(f"Most rows of the table to join match no unit. {mismatch}")
    matched_units = unit_indices[matched_rows]
    duplicate_units = np.flatnonzero(np.bincount(matched_units) > 1)
    if len(duplicate_units):
        raise InputError(f"The table to join lists units {format_values(ids.index[duplicate_units])} twice.")

    unmatched_counts = {
        "Left out joined rows that match no unit": len(table) - len(matched_rows),
        "Units with no row to join, whose cells are missing": unit_count - len(matched_rows),
    }
    notes = [f"{description}: {count:,}." for description, count in unmatched_counts.items() if count]
    aligned = table.drop(columns=id_column).iloc[matched_rows].set_axis(matched_units)
    return aligned.reindex(range(unit_count)).set_axis(ids.index), notes


def _resolve_id_column(table: pd.DataFrame, ids: UnitIndex, join_on: str | None) -> str:
    if ids.index.name is None:
        raise InputError("There is no column 'unit' to join on. Name the ids with `unit`.")
    if join_on:
        return resolve_column(join_on, table)
    if id_column := find_first_column([ids.index.name, "unit"], table):
        return id_column
    raise InputError(
        f"The table to join has no column {ids.index.name!r}. Name its ids with `join_on`. "
        f"Its columns are: {format_values(table.columns, MAX_LISTED_NAME_COUNT)}."
    )


def merge_columns(
    left: pd.DataFrame, right: pd.DataFrame, used_columns: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the columns of two aligned tables, and a note on any that conflict.

    In a shared column, `right` fills the missing values of `left`. If the two conflict, `left` is kept.

    Raises:
        InputError: The tables conflict in one of `used_columns`.
    """
    merged = left.copy()
    conflicting_columns = []
    for name, right_values in right.items():
        column = find_column(name, merged)
        if column is None:
            merged[name] = right_values
            continue
        left_values = merged[column]
        if left_values.dtype != right_values.dtype and is_binary(left_values) and is_binary(right_values):
            left_values = pd.Series(parse_binary(left_values), merged.index)
            right_values = pd.Series(parse_binary(right_values), merged.index)
        is_in_both = left_values.notna() & right_values.notna()
        is_conflict = (normalize_labels(left_values) != normalize_labels(right_values)) & is_in_both
        if not is_conflict.any():
            merged[column] = _coalesce_values(left_values, right_values)
        elif find_column(column, used_columns):
            conflicting_ids = format_values(left_values.index[is_conflict])
            raise InputError(f"The tables differ in column {column!r}, for units {conflicting_ids}.")
        else:
            conflicting_columns.append(column)
    if not conflicting_columns:
        return merged, []
    note = f"Kept the first table's {format_values(conflicting_columns)}, where the joined table differs."
    return merged, [note]


def _coalesce_values(left: pd.Series, right: pd.Series) -> pd.Series:
    return left.fillna(right) if left.dtype == right.dtype else left.combine_first(right)
