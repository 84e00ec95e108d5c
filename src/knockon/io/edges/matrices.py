"""Recognizing a table as an adjacency matrix, and converting a matrix to an edge list."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from knockon.data.columns import are_placeholders
from knockon.data.values import infer_column_values, normalize_labels, parse_numeric_or_binary
from knockon.errors import InputError
from knockon.io.edges.edge_list import EdgeList
from knockon.io.formats.base import LabelledMatrix
from knockon.io.tables.ids import check_unit_limit
from knockon.numerics.arrays import Ints

# Source, target and weight. A table this narrow is a matrix only if its row and column labels are equal.
MAX_EDGE_LIST_COLUMN_COUNT = 3


def parse_adjacency_table(cells: pd.DataFrame) -> LabelledMatrix | None:
    """Return `cells` as a matrix, with labels on either axis or neither, or None if it has another layout."""
    column_count = cells.shape[1]
    lacks_header = _is_default_index(cells.columns)
    is_unlabelled = _is_default_index(cells.index) and (
        lacks_header or len(cells) <= MAX_EDGE_LIST_COLUMN_COUNT
    )
    if len(cells) == column_count and not is_unlabelled and set(cells.index) == set(cells.columns):
        return LabelledMatrix(_parse_entries(cells), cells.index, cells.columns)
    if column_count <= MAX_EDGE_LIST_COLUMN_COUNT:
        return None
    body = cells.dropna(how="all")
    if body.empty:
        return None

    header = None
    if not lacks_header:
        header = pd.Series(cells.columns)
    elif normalize_labels(body.iloc[0]).is_unique:
        header = body.iloc[0]
        body = body.iloc[1:]
    if header is not None and (matrix := _parse_cross_tabulation(normalize_labels(header[1:]), body)):
        return matrix
    if len(body) == column_count:
        column_labels = None if header is None or are_placeholders(header) else header
        return LabelledMatrix(_parse_entries(body), None, column_labels)
    row_labels = body.iloc[:, 0]
    if len(body) + 1 == column_count and row_labels.is_unique:
        column_labels = None if header is None else header[1:]
        return LabelledMatrix(_parse_entries(body.iloc[:, 1:]), row_labels, column_labels)
    return None


def _is_default_index(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.start == 0


def _parse_cross_tabulation(column_labels: pd.Series, body: pd.DataFrame) -> LabelledMatrix | None:
    """Return a square matrix from a table with rows only for sources and columns only for targets.

    Args:
        column_labels: The header without its first cell.
        body: The rows, with their labels in the first column.

    Returns:
        None if the table is square or is not a cross-tabulation.
    """
    row_labels = normalize_labels(body.iloc[:, 0])
    column_count = len(column_labels)
    if len(row_labels) == column_count or 2 * column_labels.isin(row_labels).sum() <= column_count:
        return None
    # Nomination columns may also be numbered, but they hold at least as many distinct ids as columns.
    values = normalize_labels(pd.Series(pd.unique(body.iloc[:, 1:].to_numpy().ravel()))).dropna()
    are_ids = values.nunique() >= column_count and not values.str.contains(r"\d[.,]\d").any()
    if are_ids or not row_labels.is_unique:
        return None
    entries = _parse_entries(body.iloc[:, 1:])
    labels = _parse_labels(row_labels).union(_parse_labels(column_labels), sort=False)
    rows = labels.get_indexer(row_labels)[entries.row]
    columns = labels.get_indexer(column_labels)[entries.col]
    matrix = sparse.coo_array((entries.data, (rows, columns)), shape=(len(labels), len(labels)))
    return LabelledMatrix(matrix, labels)


def _parse_entries(cells: pd.DataFrame) -> sparse.coo_array:
    """Return the non-zero numbers in `cells`, parsing each distinct value once. Blank cells are zero."""
    codes, levels = pd.factorize(pd.concat([column for _, column in cells.items()], ignore_index=True))
    levels = infer_column_values(pd.Series(levels, name="adjacency"), cells.attrs.get("decimal_mark"))
    level_values = np.nan_to_num(np.append(parse_numeric_or_binary(levels), 0))
    flat_indices = np.flatnonzero((level_values != 0)[codes])
    columns, rows = np.divmod(flat_indices, len(cells))
    return sparse.coo_array((level_values[codes[flat_indices]], (rows, columns)), shape=cells.shape)


def convert_matrix_to_edges(matrix: LabelledMatrix) -> EdgeList:
    """Return a tie from i to j for each entry (i, j) that is neither zero nor NaN."""
    values = matrix.values
    if values.ndim != 2 or values.shape[0] != values.shape[1] or values.dtype.kind not in "biuf":
        raise InputError(
            f"An adjacency matrix must be square and numeric; got shape {values.shape} and type "
            f"{values.dtype}. Give an edge list as a table, with columns source and target."
        )
    check_unit_limit(values.shape[0])
    entries = sparse.coo_array(values)
    is_tie = (entries.data != 0) & ~np.isnan(entries.data)
    sources = entries.row[is_tie]
    targets = entries.col[is_tie]
    weights = entries.data[is_tie].astype(float)

    # If only one axis is labelled, its labels apply to both.
    axis_labels = [
        _parse_labels(labels) for labels in (matrix.row_labels, matrix.column_labels) if labels is not None
    ]
    if axis_labels:
        row_labels = axis_labels[0]
        column_labels = axis_labels[-1]
        nodes = pd.DataFrame({"unit": row_labels})
        targets = _match_columns_to_rows(row_labels, column_labels)[targets]
    else:
        nodes = pd.DataFrame(index=range(values.shape[0]))
    return EdgeList(nodes, sources, targets, None if (weights == 1).all() else weights, has_node_list=True)


def _parse_labels(names: Any) -> pd.Index:
    labels = pd.Index(normalize_labels(pd.Series(np.asarray(names))))
    if labels.has_duplicates or labels.hasnans:
        raise InputError("The labels of an adjacency matrix must be distinct, and none may be blank.")
    return labels


def _match_columns_to_rows(row_labels: pd.Index, column_labels: pd.Index) -> Ints:
    """Return the row that corresponds to each column.

    R and Stata prefix a numeric column label with a letter, or replace the labels by V1, V2, ...
    """
    for labels in (column_labels, column_labels.str[1:]):
        rows = row_labels.get_indexer(labels)
        if rows.min() >= 0:
            return rows
    if not column_labels.str.fullmatch(r"[A-Za-z]+\d+").all() or column_labels.isin(row_labels).any():
        unmatched_label = column_labels.difference(row_labels)[0]
        raise InputError(f"The adjacency matrix has a column {unmatched_label!r}, but no such row.")
    return np.arange(len(row_labels))
