"""Reading a table of units and their ties, and joining them by id into an experiment."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import get_args

import pandas as pd

from knockon.data.columns import expand_column_patterns, find_column, format_values
from knockon.data.experiment import Experiment
from knockon.data.network import Ties
from knockon.data.notes import collect_notes, record_note
from knockon.data.options import check_options_unset
from knockon.data.values import merge_label_variants, normalize_labels
from knockon.errors import InputError
from knockon.io.edges.alignment import align_edges
from knockon.io.edges.edge_list import EdgeList
from knockon.io.edges.reader import EdgeReader
from knockon.io.tables.ids import UnitIndex, check_unit_limit
from knockon.io.tables.join import align_rows, merge_columns
from knockon.io.tables.missing_codes import MissingCodes, MissingCodeSpec
from knockon.io.tables.reader import Source, read_table, release_arrow_memory
from knockon.io.tables.roles import RoleNames, build_experiment, resolve_roles

logger = logging.getLogger(__name__)


def read_experiment(
    units: Source | None,
    edges: Source | None = None,
    *,
    nominations: Sequence[str] | None = None,
    source: str | None = None,
    weight: str | None = None,
    ties: Ties = "undirected",
    join: Source | list[Source] | None = None,
    join_on: str | None = None,
    unit: str | None = None,
    group: str | None = None,
    treatment: str | None = None,
    outcome: str | None = None,
    covariates: Sequence[str] | None = None,
    categories: Sequence[str] | None = None,
    missing: MissingCodeSpec = None,
) -> Experiment:
    """Read units and ties from files, frames or graphs, and align them by id.

    Args:
        units: A table with a row for each unit, or a graph whose node attributes are the columns. With None,
            the units are the ids that occur in `edges`.
        edges: An edge list, a table of nominations, an adjacency matrix or a graph.
        nominations: The columns that hold the ties' targets, in `edges` or else in `units`. "friend*" and
            "friend1-friend4" stand for several.
        source: The column of `edges` that holds the ties' sources.
        weight: The column of `edges` that holds the ties' weights.
        ties: "out" exposes a source to its targets, "in" a target to its sources, and "undirected" both.
        join: One or more tables with further columns of the units.
        join_on: The id column of the `join` tables, if its name differs from that in `units`.
        unit: The id column. This and the next three default to a column with the parameter's name, if any.
        group: The column of groups, such as classes or villages.
        treatment: The treatment column. "arm=laptop" also states which of two values means treated.
        outcome: The outcome column.
        covariates: Baseline columns. Regressions adjust for them, and a twin models them.
        categories: Numeric columns to treat as categorical.
        missing: Codes for a missing value, such as -99 for all columns or "age=99" for one.

    Returns:
        The experiment, with its units sorted by id. Its `notes` list what was dropped, repaired or inferred.

    Example:
        >>> units = pd.DataFrame({"unit": ["a", "b", "c"], "treatment": [1, 0, 0], "outcome": [3, None, 1]})
        >>> read_experiment(units, pd.DataFrame({"source": ["a"], "target": ["b"]}))
        3 units, 1 undirected ties; 1 treated; 2 with an outcome
    """
    valid_ties = get_args(Ties.__value__)
    if ties not in valid_ties:
        raise InputError(f"`ties` must be one of {format_values(valid_ties)}, not {ties!r}.")
    role_names = {"unit": unit, "group": group, "treatment": treatment, "outcome": outcome}
    covariate_names = None if covariates is None else _list_names(covariates)
    used_columns = _list_used_columns(role_names, covariate_names or [])
    missing_codes = MissingCodes.from_spec(missing)
    edge_reader = EdgeReader(_list_names(nominations), source, weight, unit or "unit")
    join_sources = _list_sources(join)
    if not join_sources:
        check_options_unset("one table. Name the table to join with `join`", join_on=join_on)

    with collect_notes(used_columns) as notes:
        table, ids, edge_list = _read_units_and_edges(
            units, edges, edge_reader, role_names, used_columns, missing_codes
        )
        table = _infer_column_types(table, group, missing_codes)
        alignment_notes = []
        for join_source in join_sources:
            joined, row_notes = align_rows(
                read_table(join_source, [*used_columns, join_on or "unit"]), ids, join_on
            )
            joined = _infer_column_types(joined, group, missing_codes)
            table, column_notes = merge_columns(table, joined, used_columns)
            alignment_notes += row_notes + column_notes
        missing_codes.check_columns_exist(table.columns)
        for name in expand_column_patterns(_list_names(categories), table):
            table[name] = normalize_labels(table[name])
        experiment = build_experiment(table, role_names, covariate_names, missing_codes)

        network = replace(experiment.network, ties=ties, rows=None if units is None else ids.rows)
        is_directed = ties != "undirected"
        if edge_list:
            matrix, edge_notes = align_edges(edge_list, ids, missing_codes, is_directed)
            network = replace(network, nominations=matrix, weighted=edge_list.weights is not None)
            alignment_notes += edge_notes
        elif is_directed:
            check_options_unset("data without ties. Give `edges` or `nominations`", ties=ties)
        for note in alignment_notes:
            logger.info(note)
        notes += alignment_notes
    return replace(experiment, network=network, notes=tuple(notes))


def _list_names(names: Iterable[str] | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(names)


def _list_sources(sources: Source | list[Source] | None) -> list[Source]:
    if sources is None:
        return []
    return list(sources) if isinstance(sources, list | tuple) else [sources]


def _list_used_columns(role_names: RoleNames, covariates: list[str]) -> list[str]:
    """Return the names of the columns that the analysis uses, which also locate a table's header."""
    treatment_column, _, _ = (role_names["treatment"] or "treatment").partition("=")
    return [*(name or role for role, name in role_names.items()), *covariates, treatment_column]


def _read_units_and_edges(
    units: Source | None,
    edges: Source | None,
    edge_reader: EdgeReader,
    role_names: RoleNames,
    expected_columns: list[str],
    missing_codes: MissingCodes,
) -> tuple[pd.DataFrame, UnitIndex, EdgeList | None]:
    """Return the table of units sorted by id, the ids, and the ties from whichever source has them."""
    edge_list: EdgeList | None
    if units is None and edges is None:
        raise InputError("There are neither units nor ties to read.")
    if units is None:
        edge_list = replace(edge_reader, group_column=role_names["group"]).read(edges, unit_ids=None)
    elif edges is None:
        edge_list = edge_reader.read_graph(units)
    else:
        # The options that name columns of the ties apply to `edges`, not to a graph of the units.
        edge_list = EdgeReader(unit_column=edge_reader.unit_column).read_graph(units)

    if edge_list:
        table = edge_list.build_unit_table(missing_codes.get_codes())
        table = table.rename(columns={"unit": edge_reader.unit_column})
    else:
        table = read_table(units, [*expected_columns, *edge_reader.target_columns])
    ids = _extract_ids(table, role_names)

    edge_reader = replace(edge_reader, unit_column=ids.index.name, group_column=ids.group_column)
    if units is not None and edges is not None:
        if edge_list and (edge_count := len(edge_list.sources)):
            record_note(f"Left out the ties of the units' graph, as others were given: {edge_count:,}")
        edge_list = edge_reader.read(edges, unit_ids=table.get(edge_reader.unit_column))
    elif not edge_list and edge_reader.target_columns:
        edge_list, table = edge_reader.extract_nominations(table)
    elif not edge_list and (edge_reader.source_column or edge_reader.weight_column):
        raise InputError("`source` and `weight` name columns of the ties, so they require `edges`.")
    return ids.sort_table(table), ids, edge_list


def _extract_ids(table: pd.DataFrame, role_names: RoleNames) -> UnitIndex:
    if not len(table):
        raise InputError("The table of units has no rows.")
    check_unit_limit(len(table))
    # Any column but the ids may be in a table that is yet to be joined.
    available_names = {
        role: name
        for role, name in role_names.items()
        if role == "unit" or not name or find_column(name, table)
    }
    roles = resolve_roles(table.columns, available_names)
    return UnitIndex.from_table(table, roles.get("unit"), roles.get("group"))


def _infer_column_types(table: pd.DataFrame, group: str | None, missing_codes: MissingCodes) -> pd.DataFrame:
    """Return the columns as numbers, booleans or labels. The groups are always labels.

    This empties `table`, so that each column's text is freed as soon as it is parsed.
    """
    group_column = find_column(group or "group", table)
    decimal_mark = table.attrs.get("decimal_mark")
    columns = {}
    for name in list(table):
        cells = table.pop(name)
        if name == group_column:
            values = missing_codes.parse_labels(cells)
        else:
            values = missing_codes.parse_values(cells, decimal_mark)
        columns[name] = merge_label_variants(values) if values.dtype == "str" else values
        release_arrow_memory()
    return pd.DataFrame(columns, table.index, copy=False)
