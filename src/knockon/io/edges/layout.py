"""Inferring which columns of a table hold the ties' sources and targets, with or without a header."""

import re
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from knockon.data.columns import are_placeholders, find_column, normalize_name
from knockon.data.number_formats import PLAIN_NUMBER_PATTERN
from knockon.data.values import normalize_labels
from knockon.errors import InputError

# Conventional names for the source and target columns, in order of precedence.
ENDPOINT_NAME_PAIRS = [
    ("source", "target"),
    ("from", "to"),
    ("ego", "alter"),
    ("sender", "receiver"),
    ("nominator", "nominee"),
    ("src", "dst"),
    ("node1", "node2"),
    ("id1", "id2"),
    ("i", "j"),
]
EDGE_LIST_COLUMNS = ["source", "target", "weight"]

# The numbers of leading rows that are tested for numeric ids, and for row numbers.
ID_SAMPLE_ROW_COUNT = 50
ROW_NUMBER_SAMPLE_SIZE = 1000
# The last of three columns may be weights if it has at most this many distinct values.
MAX_WEIGHT_LEVEL_COUNT = 10


def tokenize_name(name: str) -> set[str]:
    """Return a normalized name and its words.

    Example:
        >>> sorted(tokenize_name("FromNode"))
        ['from', 'fromnode', 'node']
    """
    words = re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+", name)
    return {normalize_name(name), *map(normalize_name, words)}


def find_endpoint_columns(columns: Iterable[object]) -> list[str]:
    """Return the source and target columns if their names are, or contain, a conventional pair; or []."""
    names = list(map(str, columns))
    for source_name, target_name in ENDPOINT_NAME_PAIRS:
        source_column = find_column(source_name, names)
        target_column = find_column(target_name, names)
        if source_column and target_column:
            return [source_column, target_column]
    for source_name, target_name in ENDPOINT_NAME_PAIRS:
        source_columns = [name for name in names if source_name in tokenize_name(name)]
        target_columns = [name for name in names if target_name in tokenize_name(name)]
        if len(source_columns) == len(target_columns) == 1 and source_columns != target_columns:
            return source_columns + target_columns
    return []


def find_numbered_columns(names: list[str]) -> list[str]:
    """Return the only name, or the only set of names that differ just in a number; or [].

    Example:
        >>> find_numbered_columns(["friend1", "friend2", "remarks"])
        ['friend1', 'friend2']
    """
    if len(names) == 1:
        return list(names)
    stems = [re.sub(r"\d+(\D*)$", r"\1", normalize_name(name)) for name in names]
    repeated_stems = [stem for stem, count in Counter(stems).items() if count > 1]
    if len(repeated_stems) != 1:
        return []
    return [name for name, stem in zip(names, stems, strict=True) if stem in repeated_stems]


def infer_column_names(cells: pd.DataFrame, unit_ids: pd.Series | None) -> pd.DataFrame:
    """Name a table's columns from its first row if that is a header, and otherwise from their content.

    Args:
        cells: A table of ties whose columns are numbered from zero.
        unit_ids: The ids as the table of units writes them, or None if there is no such table.
    """
    cells = _drop_row_numbers(cells.dropna(how="all"), unit_ids)
    if cells.empty or cells.shape[1] < 2:
        return cells.set_axis(["source", "target"][: cells.shape[1]], axis="columns")
    first_row = normalize_labels(cells.iloc[0]).fillna("")
    if _is_placeholder_header(first_row, cells.columns, unit_ids):
        cells = cells.iloc[1:]
    elif _is_header(first_row, cells, unit_ids):
        return cells.iloc[1:].set_axis(list(first_row.str.lstrip("#% ")), axis="columns")

    if cells.shape[1] > 2:
        if normalize_labels(cells[2].head(1)).str.startswith("{").any():
            return _parse_networkx_edge_list(cells)
        if _is_adjacency_list(cells, unit_ids):
            target_names = [f"column {index + 1}" for index in cells.columns[1:]]
            return cells.set_axis(["source", *target_names], axis="columns")
    cells = cells.iloc[:, : len(EDGE_LIST_COLUMNS)]
    return cells.set_axis(EDGE_LIST_COLUMNS[: cells.shape[1]], axis="columns")


def _is_placeholder_header(first_row: pd.Series, columns: pd.Index, unit_ids: pd.Series | None) -> bool:
    """Return whether the row is R's V1, V2, ..., or pandas' 0, 1, ... where 0 is not a unit."""
    if are_placeholders(first_row):
        return True
    is_column_numbers = list(first_row) == list(map(str, columns))
    return is_column_numbers and unit_ids is not None and "0" not in normalize_labels(unit_ids).array


def _is_header(first_row: pd.Series, cells: pd.DataFrame, unit_ids: pd.Series | None) -> bool:
    """Return whether the row starts with two non-numeric values that do not seem to be ids."""
    if first_row[:2].str.fullmatch(PLAIN_NUMBER_PATTERN).any():
        return False
    if unit_ids is not None:
        return not normalize_labels(unit_ids).isin(first_row).any()
    if find_endpoint_columns(first_row):
        return True
    endpoints = normalize_labels(cells.iloc[1:ID_SAMPLE_ROW_COUNT, :2].melt().value).dropna()
    return bool(len(endpoints) and endpoints.str.fullmatch(PLAIN_NUMBER_PATTERN).all())


def _parse_networkx_edge_list(cells: pd.DataFrame) -> pd.DataFrame:
    """Parse rows such as `1 2 {'weight': 3}`, whose dictionary was split at its spaces."""
    attributes = cells.iloc[:, 2:].fillna("").agg("".join, axis="columns")
    weights = attributes.str.extract(r"'weight':([^,}]+)")[0]
    edges = cells[[0, 1]].set_axis(["source", "target"], axis="columns")
    return edges.assign(weight=weights).dropna(how="all", axis="columns")


def _is_adjacency_list(cells: pd.DataFrame, unit_ids: pd.Series | None) -> bool:
    """Return whether each row is a unit followed by its targets, so that the third column is not weights."""
    if not cells[0].is_unique:
        return False
    third_column = normalize_labels(cells[2]).dropna()
    is_id = third_column.isin(normalize_labels(cells[0] if unit_ids is None else unit_ids))
    may_be_weights = cells.shape[1] == 3 and third_column.nunique() <= MAX_WEIGHT_LEVEL_COUNT
    return bool(is_id.mean() > 0.5 and not may_be_weights)


def _drop_row_numbers(cells: pd.DataFrame, unit_ids: pd.Series | None) -> pd.DataFrame:
    """Drop the index that pandas writes before an edge list.

    Raises:
        InputError: The first column may be either such an index or the ids of an adjacency list.
    """
    if min(cells.shape) < 3:
        return cells
    column_count = cells.shape[1]
    has_pandas_header = list(normalize_labels(cells.iloc[0]).fillna("")) == [
        "",
        *map(str, cells.columns[:-1]),
    ]
    body = cells.iloc[1:] if has_pandas_header else cells
    first_column = normalize_labels(body[0])
    is_consecutive = _are_row_numbers(list(first_column.head(ROW_NUMBER_SAMPLE_SIZE)))
    if not (has_pandas_header or is_consecutive):
        return cells
    are_all_ids = first_column.isin([] if unit_ids is None else normalize_labels(unit_ids)).all()
    if unit_ids is not None and are_all_ids and len(first_column) == len(unit_ids):
        return cells
    if has_pandas_header and column_count == 3 and not are_all_ids:
        return body[[1, 2]].set_axis([0, 1], axis="columns")
    if unit_ids is not None and first_column.is_unique and (is_consecutive or column_count == 3):
        raise InputError(
            "The first column of the ties may hold row numbers or ids. Give the columns a header: "
            "source and target, or unit, friend1, friend2 and so on."
        )
    return cells


def _are_row_numbers(labels: list[str]) -> bool:
    """Return whether `labels` are consecutive integers from 0 or from 1."""
    return any(labels == list(map(str, range(start, start + len(labels)))) for start in (0, 1))
