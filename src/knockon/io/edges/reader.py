"""Reading ties from an edge list, columns of nominations, an adjacency matrix or a graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from knockon.data.columns import (
    are_placeholders,
    expand_column_patterns,
    find_column,
    find_first_column,
    format_values,
    normalize_name,
    resolve_column,
)
from knockon.data.network import build_tie_matrix
from knockon.data.notes import MAX_LISTED_COLUMN_COUNT, record_note
from knockon.data.options import check_options_unset
from knockon.data.values import infer_column_values, is_binary, normalize_labels, parse_numeric_or_binary
from knockon.errors import InputError
from knockon.io.edges.edge_list import EdgeList
from knockon.io.edges.graphs import read_graph
from knockon.io.edges.layout import (
    ENDPOINT_NAME_PAIRS,
    find_endpoint_columns,
    find_numbered_columns,
    infer_column_names,
    tokenize_name,
)
from knockon.io.edges.matrices import convert_matrix_to_edges, parse_adjacency_table
from knockon.io.formats.base import InputFile, LabelledMatrix
from knockon.io.formats.r import R_SUFFIXES, read_r_object
from knockon.io.tables.reader import Source, drop_unnamed_and_empty, read_cells

# Names for a binary column that indicates whether each pair is tied.
TIE_INDICATOR_NAMES = {"tie", "tied", "link", "linked", "edge", "friend", "friends", "connected", "value"}
# The number of leading rows that are tested before a whole column's distinct values are counted.
INDICATOR_SAMPLE_SIZE = 1000
# Complete components of up to this size are plausible in a real network.
MAX_PLAUSIBLE_CLIQUE_SIZE = 4


@dataclass(frozen=True)
class EdgeReader:
    """Reads ties in any layout. Columns that are not specified here are inferred.

    Attributes:
        target_columns: The names or patterns that the user gave as `nominations`.
        source_column: The column that the user gave as `source`.
        weight_column: The column that the user gave as `weight`.
        unit_column: The id column of the table of units.
        group_column: The group column of the table of units, if ids are unique only within a group.
    """

    target_columns: Sequence[str] = ()
    source_column: str | None = None
    weight_column: str | None = None
    unit_column: str | None = None
    group_column: str | None = None

    def read(self, source: Source, unit_ids: pd.Series | None) -> EdgeList:
        """Return the ties in `source`.

        Args:
            source: A path, a frame, an array or a graph.
            unit_ids: The ids as the table of units writes them, or None if there is no such table. They
                distinguish a header from a first tie.
        """
        specified_names = [self.source_column, self.unit_column, self.weight_column, *self.target_columns]
        expected_columns = ["source", "target", "from", "to", *filter(None, specified_names)]
        file = InputFile.from_source(source)
        if file and file.suffix in R_SUFFIXES:
            source = read_r_object(file, expected_columns)
        if isinstance(source, LabelledMatrix):
            return self._read_matrix(source)
        if edges := self.read_graph(source):
            return edges

        cells, _ = read_cells(source, expected_columns, is_header_optional=True)
        may_be_matrix = not self.target_columns and not find_endpoint_columns(cells.columns)
        if may_be_matrix and (matrix := parse_adjacency_table(cells)):
            return self._read_matrix(matrix)
        column_numbers = range(cells.shape[1])
        if are_placeholders(cells.columns) or list(cells.columns) == list(column_numbers):
            cells = infer_column_names(cells.set_axis(column_numbers, axis="columns"), unit_ids)
        return self._read_table(drop_unnamed_and_empty(cells))

    def read_graph(self, source: Source) -> EdgeList | None:
        """Return the ties of a graph or an array, or None for any other source."""
        edges = read_graph(source, self.unit_column, self.weight_column)
        if edges:
            check_options_unset(
                "a graph or a matrix", nominations=self.target_columns, source=self.source_column
            )
        return edges

    def extract_nominations(self, units: pd.DataFrame) -> tuple[EdgeList, pd.DataFrame]:
        """Return the ties in the nomination columns of `units`, and `units` without those columns."""
        if self.unit_column is None:
            raise InputError(
                "There is no column 'unit' for the nominations to refer to. Name it with `unit`."
            )
        key_columns = [name for name in (self.unit_column, self.group_column) if name]
        matches = expand_column_patterns(self.target_columns, units)
        target_columns = [name for name in matches if name not in key_columns]
        reader = replace(self, target_columns=target_columns)
        return reader._read_table(units[key_columns + target_columns]), units.drop(columns=target_columns)

    def _read_matrix(self, matrix: LabelledMatrix) -> EdgeList:
        check_options_unset(
            "an adjacency matrix",
            source=self.source_column,
            nominations=self.target_columns,
            weight=self.weight_column,
        )
        return convert_matrix_to_edges(matrix)

    def _read_table(self, table: pd.DataFrame) -> EdgeList:
        """Read a table with named columns: one source, and one or more targets."""
        group_columns = self._find_group_columns(table)
        weight_column: str | None
        if self.weight_column:
            weight_column = resolve_column(self.weight_column, table)
        else:
            weight_column = find_column("weight", table)
        candidates = table.drop(columns=[name for name in (*group_columns, weight_column) if name])
        source_column, target_columns = self._resolve_endpoint_columns(candidates)
        if self.weight_column and len(target_columns) > 1:
            raise InputError("`weight` requires a row for each tie, not several columns of nominations.")

        groups = None
        if group_columns:
            repeated_columns = [name for name in group_columns for _ in target_columns]
            groups = _stack_columns(table, repeated_columns).rename(self.group_column)
        edges = EdgeList.from_endpoints(
            _stack_columns(table, [source_column for _ in target_columns]),
            _stack_columns(table, target_columns),
            groups,
        )
        if len(target_columns) > 1:
            # A blank nomination is not a tie, so it is not counted as a dropped one.
            has_target = edges.targets >= 0
            return replace(edges, sources=edges.sources[has_target], targets=edges.targets[has_target])
        if weight_column:
            weights = infer_column_values(table[weight_column], table.attrs.get("decimal_mark"))
            return replace(edges, weights=parse_numeric_or_binary(weights))
        _check_unused_columns(edges, candidates.drop(columns=[source_column, *target_columns]))
        return edges

    def _find_group_columns(self, table: pd.DataFrame) -> list[str]:
        """Return the columns of the source's and the target's group, which may be the same; or []."""
        if not self.group_column:
            return []
        shared_column = find_first_column([self.group_column, "group"], table)
        group_words = {normalize_name(self.group_column), "group"}
        candidates = [name for name in table if group_words & tokenize_name(name)]

        def find_group_column(endpoint_words: set[str]) -> str | None:
            return next((name for name in candidates if endpoint_words & tokenize_name(name)), shared_column)

        source_group = find_group_column({source for source, _ in ENDPOINT_NAME_PAIRS})
        target_group = find_group_column({target for _, target in ENDPOINT_NAME_PAIRS})
        return [source_group, target_group] if source_group and target_group else []

    def _resolve_endpoint_columns(self, table: pd.DataFrame) -> tuple[str, list[str]]:
        """Return the source column and the target columns: as specified, or else by name or position."""
        conventional_pair = find_endpoint_columns(table.columns)
        source: str | None
        if self.source_column:
            source = resolve_column(self.source_column, table)
        else:
            default_names = [*conventional_pair[:1], self.unit_column or "unit", "unit", "source"]
            source = find_first_column(default_names, table)
        targets = [name for name in expand_column_patterns(self.target_columns, table) if name != source]
        if not targets and source is not None and source in conventional_pair:
            return source, [name for name in conventional_pair if name != source]

        remaining = [name for name in table if name not in targets and name != source]
        if source is None:
            source, remaining = _infer_source_column(table, remaining, has_targets=bool(targets))
        if source and not targets:
            targets = find_numbered_columns(remaining)
            if targets:
                record_note(f"Read ties from {source!r} to {format_values(targets, MAX_LISTED_COLUMN_COUNT)}")
        if source and targets:
            return source, targets

        advice = []
        if not source:
            advice.append("the sources with `source`")
        if not targets:
            advice.append("the targets with `nominations`")
        raise InputError(
            "The ties need columns 'source' and 'target', but have "
            f"{format_values(table.columns, MAX_LISTED_COLUMN_COUNT)}. "
            f"Name the columns of {' and '.join(advice)}."
        )


def _infer_source_column(
    table: pd.DataFrame, candidates: list[str], has_targets: bool
) -> tuple[str | None, list[str]]:
    """Return the source column by its position, or None, and the candidates that may still be targets."""
    if not has_targets and len(candidates) > 2 and not table[candidates[0]].dropna().is_unique:
        # The first column is not one id per row, so look for a pair, as in village, hh1, hh2.
        numbered_columns = find_numbered_columns(candidates)
        candidates = numbered_columns if len(numbered_columns) == 2 else []
    if not candidates:
        return None, candidates
    first_column, *other_columns = candidates
    is_source = not other_columns if has_targets else find_numbered_columns(other_columns) == other_columns
    return (first_column, other_columns) if is_source else (None, candidates)


def _stack_columns(table: pd.DataFrame, names: list[str]) -> pd.Series:
    """Concatenate columns into one. They are converted to labels if their types differ."""
    has_mixed_types = table[names].dtypes.nunique() > 1
    columns = [normalize_labels(table[name]) if has_mixed_types else table[name] for name in names]
    return pd.concat(columns, ignore_index=True)


def _check_unused_columns(edges: EdgeList, unused: pd.DataFrame) -> None:
    """Record a note on the unused columns, or raise if one seems to indicate which pairs are tied."""
    for name, cells in unused.items():
        if _is_indicator(cells) and (normalize_name(name) in TIE_INDICATOR_NAMES or _has_all_pairs(edges)):
            raise InputError(
                f"Column {name!r} seems to say which of the pairs are tied. If so, give `weight={name!r}`. "
                "Otherwise remove it."
            )
    if len(unused.columns):
        names = format_values(unused.columns, MAX_LISTED_COLUMN_COUNT)
        record_note(f"Ignored these columns of the table of ties: {names}")


def _is_indicator(cells: pd.Series) -> bool:
    return cells.head(INDICATOR_SAMPLE_SIZE).nunique() <= 2 and cells.nunique() == 2 and is_binary(cells)


def _has_all_pairs(edges: EdgeList) -> bool:
    """Return whether every component is complete, and one is too large for that to be plausible."""
    has_both_ends = (edges.sources >= 0) & (edges.targets >= 0)
    matrix = build_tie_matrix(edges.sources[has_both_ends], edges.targets[has_both_ends], len(edges.nodes))
    _, components = csgraph.connected_components(matrix, directed=False)
    sizes = np.bincount(components)
    if sizes.max() <= MAX_PLAUSIBLE_CLIQUE_SIZE:
        return False
    pair_count = sparse.triu(matrix + matrix.T, 1).nnz
    return bool(2 * pair_count == sizes @ (sizes - 1))
