"""The units' ids, and matching another table's ids to them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knockon.data.columns import find_first_column, format_values
from knockon.data.network import build_sequential_ids
from knockon.data.notes import record_note
from knockon.data.number_formats import THOUSANDS_SEPARATORS
from knockon.data.values import merge_label_variants, normalize_labels
from knockon.errors import InputError
from knockon.numerics.arrays import Ints
from knockon.reporting.spreadsheets import escape_formulas

MAX_UNIT_COUNT = 20_000_000
# Fewer unmatched ids than this are no evidence of a systematic difference in spelling.
MIN_MISSPELLED_ID_COUNT = 3


@dataclass(frozen=True)
class UnitIndex:
    """The units' ids, sorted by length and then lexically, so that 9 precedes 10.

    Attributes:
        index: The ids. Its name is that of the user's id column, or None if the ids were generated.
        rows: Each id's row in the user's table, shape (N,), or None if the ids were generated.
        group_column: The column of groups, if the user's ids are unique only within a group. The id of
            unit 7 in group A is then "A_7".
    """

    index: pd.Index
    rows: Ints | None = None
    group_column: str | None = None

    @classmethod
    def from_table(cls, table: pd.DataFrame, id_column: str | None, group_column: str | None = None) -> Self:
        """Validate and sort the ids in `id_column` or, if that is None, number the rows from 1."""
        if id_column is None:
            return cls(build_sequential_ids(len(table)))
        ids = normalize_labels(table[id_column])
        if ids.isna().any():
            raise InputError(f"Column {id_column!r} has no id in data row {ids.isna().argmax() + 1}.")
        qualifying_column = None
        if len(ids.unique()) < len(ids):
            if group_column:
                groups = merge_label_variants(normalize_labels(table[group_column]))
                if are_ids_group_local(ids, groups):
                    record_note(f"Ids repeat across {group_column!r}, so they are taken as local to it")
                    check_no_missing(groups.set_axis(ids))
                    ids = _qualify_ids(groups, ids)
                    qualifying_column = group_column
            _check_unique_ids(ids, id_column, group_column)
        text = pa.table({"id": ids})["id"].combine_chunks()
        order = pc.sort_indices(text).to_numpy().astype(np.intp)
        order = order[np.argsort(pc.utf8_length(text).to_numpy()[order], kind="stable")]
        return cls(pd.Index(ids, name=id_column)[order], order, qualifying_column)

    def sort_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the user's table sorted and indexed by id, without the id column."""
        if self.rows is None:
            return table.set_axis(self.index)
        return table.drop(columns=self.index.name).iloc[self.rows].set_axis(self.index)

    def match_rows(self, table: pd.DataFrame, id_column: str) -> Ints:
        """Return the index of the unit in each row of another table, or -1 if there is no such unit.

        Raises:
            InputError: Most unmatched ids differ from a unit's only in spelling.
        """
        labels = normalize_labels(table[id_column])
        indices = self._find_indices(labels)
        if self.group_column:
            group_column = find_first_column([self.group_column, "group"], table)
            # If any id matches, knockon wrote the table and its ids are already qualified.
            if group_column and (indices < 0).all():
                labels = _qualify_ids(normalize_labels(table[group_column]), labels)
                indices = self._find_indices(labels)
        self._check_spellings(labels, indices)
        return indices

    def _find_indices(self, labels: pd.Series) -> Ints:
        ids = pa.array(self.index)
        indices = pc.index_in(pa.array(labels), value_set=ids)
        if indices.null_count:
            # `unescape_formulas` may have removed an apostrophe that is part of the id.
            indices = indices.fill_null(pc.index_in(pa.array(escape_formulas(labels)), value_set=ids))
        return indices.fill_null(-1).to_numpy()

    def _check_spellings(self, labels: pd.Series, indices: Ints) -> None:
        unknown_ids = pd.Index(labels[indices < 0].dropna().unique())
        if len(unknown_ids) < MIN_MISSPELLED_ID_COUNT:
            return
        unmatched_unit_ids = self.index.delete(indices[indices >= 0])
        is_variant = normalize_ids(unknown_ids).isin(normalize_ids(unmatched_unit_ids))
        if 2 * is_variant.sum() > len(unknown_ids):
            raise InputError(
                f"Ids such as {format_values(unknown_ids[is_variant])} match the units' apart from leading "
                "zeros, separators or letter case. Spell them alike in both tables."
            )

    def format_mismatch(self, unknown_ids: pd.Series) -> str:
        """Return sentences that contrast another table's unmatched ids with these."""
        examples = format_values(normalize_labels(unknown_ids).dropna().unique())
        text = f"They name {examples}, while the units' ids are {format_values(self.index)}."
        if self.group_column:
            text += f" These are local to {self.group_column!r}, so both tables need that column."
        return text


def check_unit_limit(unit_count: int) -> None:
    if unit_count > MAX_UNIT_COUNT:
        raise InputError(f"The limit is {MAX_UNIT_COUNT:,} units, and these data have {unit_count:,}.")


def are_ids_group_local(ids: pd.Series, groups: pd.Series) -> bool:
    """Return whether most units outside the largest group share their id with a unit of another group."""
    pairs = pd.DataFrame({"id": ids, "group": groups}).dropna().drop_duplicates()
    is_outside_largest = pairs.group != pairs.group.mode().max()
    if is_outside_largest.sum() <= 1:
        return False
    return bool(pairs.id.duplicated(keep=False)[is_outside_largest].mean() > 0.5)


def check_no_missing(values: pd.Series) -> pd.Series:
    """Return `values`, a column indexed by id, or raise an `InputError` if any is missing."""
    is_missing = values.isna()
    if is_missing.any():
        raise InputError(
            f"Column {values.name!r} is missing for units {format_values(values.index[is_missing])}."
        )
    return values


def normalize_ids(ids: pd.Index) -> pd.Index:
    """Return `ids` in lower case, without separators or leading zeros."""
    return (
        ids.str.lower()
        .str.replace(f"[,.{THOUSANDS_SEPARATORS}]", "", regex=True)
        .str.replace(r"(^|\D)0+(\d)", r"\1\2", regex=True)
    )


def _qualify_ids(groups: pd.Series, ids: pd.Series) -> pd.Series:
    return groups + "_" + ids


def _check_unique_ids(ids: pd.Series, id_column: str, group_column: str | None) -> None:
    duplicates = ids[ids.duplicated()].unique()
    if not len(duplicates):
        return
    message = f"Column {id_column!r} has duplicate ids: {format_values(duplicates)}."
    if ids.str.contains("E+", regex=False).any():
        message += " A spreadsheet has rounded them. Format the column as text, from the original file."
    elif group_column is None:
        message += " If ids are unique only within a group, name the groups with `group`."
    raise InputError(message)
