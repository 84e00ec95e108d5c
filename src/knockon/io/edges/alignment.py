"""Aligning an edge list with the units, to give the nomination matrix."""

import numpy as np
import pandas as pd
from scipy import sparse

from knockon.data.network import build_tie_matrix
from knockon.data.values import normalize_labels
from knockon.errors import InputError
from knockon.io.edges.edge_list import EdgeList
from knockon.io.tables.ids import UnitIndex
from knockon.io.tables.missing_codes import MissingCodes
from knockon.numerics.arrays import Bools, Floats, Ints

# The unit index of a blank or a missing code, and that of an id outside the table of units.
MISSING_INDEX = -1
UNKNOWN_INDEX = -2


def align_edges(
    edges: EdgeList, ids: UnitIndex, missing_codes: MissingCodes, is_directed: bool
) -> tuple[sparse.csr_array, list[str]]:
    """Return the nomination matrix, shape (N, N), and a note for each kind of tie that was dropped.

    Args:
        edges: The ties as they were read.
        ids: The N units' ids.
        missing_codes: Those for all columns apply to ids and weights.
        is_directed: Whether the analysis uses direction. If so, undirected input is stored both ways.
    """
    node_units = _match_nodes(edges, ids, missing_codes.get_codes())
    # A blank endpoint has the node index -1, which selects the appended element.
    node_units = np.append(node_units, MISSING_INDEX).astype(np.int32)
    sources = node_units[edges.sources]
    targets = node_units[edges.targets]

    is_missing = (sources == MISSING_INDEX) | (targets == MISSING_INDEX)
    if edges.weights is not None:
        is_missing |= np.isin(edges.weights, missing_codes.get_numeric_codes())
    if len(is_missing) and is_missing.all():
        raise InputError("The table of ties has no row with both a source and a target.")
    is_unknown = ((sources == UNKNOWN_INDEX) | (targets == UNKNOWN_INDEX)) & ~is_missing
    complete_count = (~is_missing).sum()
    if 2 * is_unknown.sum() > complete_count:
        mismatch = ids.format_mismatch(edges.nodes.unit[node_units[:-1] == UNKNOWN_INDEX])
        raise InputError(f"{is_unknown.sum():,} of {complete_count:,} ties match no unit. {mismatch}")

    is_matched = ~is_missing & ~is_unknown
    weights = _validate_weights(edges, is_matched)
    is_self_loop = is_matched & (sources == targets)
    has_zero_weight = is_matched & ~is_self_loop & (weights == 0)
    is_kept = is_matched & ~is_self_loop & ~has_zero_weight
    matrix = _build_max_weight_matrix(sources[is_kept], targets[is_kept], weights[is_kept], len(ids.index))
    dropped_counts = {
        "with a blank end or a missing code": is_missing.sum(),
        "to ids outside the table of units": is_unknown.sum(),
        "from a unit to itself": is_self_loop.sum(),
        "of weight zero": has_zero_weight.sum(),
        "that repeat another": is_kept.sum() - matrix.nnz,
    }
    notes = [f"Left out ties {reason}: {count:,}." for reason, count in dropped_counts.items() if count]
    if edges.is_undirected and is_directed:
        matrix = matrix.maximum(matrix.T)
    return matrix, notes


def _match_nodes(edges: EdgeList, ids: UnitIndex, missing_codes: list[str]) -> Ints:
    """Return each node's unit index, or `MISSING_INDEX`, or `UNKNOWN_INDEX`."""
    if "unit" not in edges.nodes:
        return _match_nodes_by_row(len(edges.nodes), ids)
    if ids.index.name is None:
        raise InputError("There is no column 'unit' for the ties to refer to. Name the ids with `unit`.")
    unit_indices = ids.match_rows(edges.nodes, "unit")
    if (unit_indices < 0).sum() == 1:
        _check_off_by_one(edges, unit_indices, ids.index)
    unmatched_indices = np.where(edges.find_missing_nodes(missing_codes), MISSING_INDEX, UNKNOWN_INDEX)
    return np.where(unit_indices >= 0, unit_indices, unmatched_indices)


def _match_nodes_by_row(node_count: int, ids: UnitIndex) -> Ints:
    """Return the unit indices of unlabelled nodes, which follow the rows of the user's table of units."""
    if node_count != len(ids.index):
        raise InputError(
            f"Ties without ids follow the rows of the units, but they cover {node_count:,} units "
            f"and the table has {len(ids.index):,}."
        )
    if ids.rows is None or (np.diff(ids.rows) > 0).all():
        return np.arange(node_count)
    if _are_consecutive(ids.index, start=0) or _are_consecutive(ids.index, start=1):
        raise InputError(
            "The ties have no ids, so they may follow either the rows of the units or their numbers, "
            "which are in another order. Label the ties, or sort the units by id."
        )
    return np.argsort(ids.rows)


def _check_off_by_one(edges: EdgeList, unit_indices: Ints, ids: pd.Index) -> None:
    """Reject nodes numbered from 0 with units numbered from 1, or the reverse.

    All nodes but one then match a unit, and each matches the wrong one.
    """
    unmatched_node = unit_indices.argmin()
    unmatched_id = normalize_labels(edges.nodes.unit.iloc[[unmatched_node]]).iloc[0]
    if unmatched_id == "0":
        first_unit_id = 1
        unreachable_unit = len(ids) - 1
        # An id of 0 that occurs only as a target is a code for no nomination.
        if not (edges.has_node_list or unmatched_node in edges.sources):
            return
    elif unmatched_id == str(len(ids)):
        first_unit_id = 0
        unreachable_unit = 0
    else:
        return
    if unreachable_unit in unit_indices:
        return
    if len(unit_indices) > len(ids) / 2 and _are_consecutive(ids, start=first_unit_id):
        raise InputError(
            f"The ties count the units from {1 - first_unit_id}, but their table counts from {first_unit_id}."
        )


def _are_consecutive(ids: pd.Index, start: int) -> bool:
    return bool(ids[0] == str(start) and ids.equals(pd.RangeIndex(start, start + len(ids)).astype("str")))


def _build_max_weight_matrix(
    sources: Ints, targets: Ints, weights: Floats, unit_count: int
) -> sparse.csr_array:
    """Return the nomination matrix in which a duplicated tie has the largest of its weights."""
    matrix = build_tie_matrix(sources, targets, unit_count, weights)
    if matrix.nnz < len(sources):
        # Replace the duplicates' sums. Sorting the flat indices gives the order of the matrix's entries.
        flat_indices = sources.astype(np.int64) * unit_count + targets
        order = np.argsort(flat_indices)
        flat_indices = flat_indices[order]
        run_starts = np.flatnonzero(np.append(True, flat_indices[1:] != flat_indices[:-1]))
        np.maximum.reduceat(weights[order], run_starts, out=matrix.data)
    return matrix


def _validate_weights(edges: EdgeList, is_matched: Bools) -> Floats:
    """Return every tie's weight, after checking that the matched ties' are finite and non-negative."""
    if edges.weights is None:
        return np.broadcast_to(1.0, len(is_matched))
    is_invalid = is_matched & ~((edges.weights >= 0) & np.isfinite(edges.weights))
    if is_invalid.any():
        node_ids = edges.nodes.get("unit", edges.nodes.index.to_series() + 1)
        edge = is_invalid.argmax()
        source_id, target_id = node_ids.iloc[[edges.sources[edge], edges.targets[edge]]]
        raise InputError(
            f"The weight of the tie from {source_id} to {target_id} is missing or negative. "
            "Give every tie a weight, and 0 where there is no tie."
        )
    return edges.weights
