"""Compiled loops over pairs of nodes (i, j) with i <= j. The module `pairs` documents the data layout."""

import numba
import numpy as np

from knockon.numerics.arrays import Bools, Floats, Ints, SparseRows
from knockon.numerics.bits import prefetch

# In entries of the left matrix.
PREFETCH_DISTANCE = 4


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def list_overlapping_pairs(
    left: SparseRows,
    right: SparseRows,
    hashes: tuple[Ints, Ints, Ints, Ints],
    start: int,
    stop: int,
    capacity: int,
) -> tuple[Ints, Ints, Ints]:
    """Compute rows `start` to `stop` of the upper triangle of `left @ right`, by Gustavson's algorithm.

    Args:
        left: The pattern of the left factor, shape (nodes, M).
        right: The pattern of the right factor, shape (M, nodes), with sorted indices.
        hashes: The uint64 entries of `left` and of `right`, and a hash for each node as the first and as
            the second of a pair. All four are empty if the pairs need no hashes.
        start: The first row.
        stop: The row after the last.
        capacity: An upper bound on the number of pairs.

    Returns:
        The `indptr` of the rows, the node j of each pair, and the hash of each pair: its entry of the
        product plus the hashes of its two nodes.
    """
    left_indptr, left_indices = left
    right_indptr, right_indices = right
    left_data, right_data, first_hashes, second_hashes = hashes
    has_hashes = len(first_hashes) > 0
    last_entry = len(left_indices) - 1
    # For each node, the index of the latest pair that has it as j.
    latest_pairs = np.full(len(left_indptr), -1, dtype=np.int32)
    indptr = np.zeros(stop - start + 1, dtype=np.int64)
    second_nodes = np.empty(capacity, dtype=np.int32)
    pair_hashes = np.empty(capacity if has_hashes else 0, dtype=np.uint64)
    pair_count = 0
    for i in range(start, stop):
        row_start = pair_count
        for left_entry in range(left_indptr[i], left_indptr[i + 1]):
            column = left_indices[left_entry]
            upcoming_column = left_indices[min(left_entry + PREFETCH_DISTANCE, last_entry)]
            upcoming_entry = right_indptr[upcoming_column + 1] - 1
            prefetch(right_indptr, left_indices[min(left_entry + 2 * PREFETCH_DISTANCE, last_entry)])
            prefetch(right_indices, upcoming_entry)
            if has_hashes:
                prefetch(right_data, upcoming_entry)
            # Scan backwards, so as to stop at the diagonal.
            for right_entry in range(right_indptr[column + 1] - 1, right_indptr[column] - 1, -1):
                j = right_indices[right_entry]
                if j < i:
                    break
                if latest_pairs[j] < row_start:
                    latest_pairs[j] = pair_count
                    second_nodes[pair_count] = j
                    if has_hashes:
                        pair_hashes[pair_count] = first_hashes[i]
                        prefetch(second_hashes, j)
                    pair_count += 1
                if has_hashes:
                    pair_hashes[latest_pairs[j]] += left_data[left_entry] * right_data[right_entry]
        if has_hashes:
            for pair in range(row_start, pair_count):
                pair_hashes[pair] += second_hashes[second_nodes[pair]]
        indptr[i - start + 1] = pair_count
    return indptr, second_nodes[:pair_count].copy(), pair_hashes[:pair_count]


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def accumulate_weighted_sizes(
    start_node: int,
    indptr: Ints,
    second_nodes: Ints,
    classes: Ints,
    has_weight: Bools,
    weights: Floats,
    node_sizes: Floats,
    totals: Floats,
) -> None:
    """Add to `totals` the weighted sizes of each node's partners, for classes with `has_weight`."""
    for row in range(len(indptr) - 1):
        i = start_node + row
        for pair in range(indptr[row], indptr[row + 1]):
            pair_class = classes[pair]
            if not has_weight[pair_class]:
                continue
            j = second_nodes[pair]
            for first_arm in range(weights.shape[1]):
                for second_arm in range(weights.shape[2]):
                    weight = weights[pair_class, first_arm, second_arm]
                    totals[i, first_arm] += weight * node_sizes[j]
                    if i != j:
                        totals[j, second_arm] += weight * node_sizes[i]


@numba.njit(cache=True, nogil=True, fastmath={"contract"})  # type: ignore[untyped-decorator]
def compute_quadratic_form(
    start_node: int,
    indptr: Ints,
    second_nodes: Ints,
    classes: Ints,
    weights: Floats,
    values: Floats,
    is_nonzero: Bools,
) -> Floats:
    """Sum `values[i] @ weights[class] @ values[j]` over the ordered pairs, for each of R replications."""
    _, arm_count, replication_count = values.shape
    total = np.zeros(replication_count)
    row_sums = np.empty((arm_count, replication_count))
    nonzero_pairs = np.empty(np.diff(indptr).max() + 1, dtype=np.int64)
    for row in range(len(indptr) - 1):
        i = start_node + row
        if not is_nonzero[i]:
            continue
        row_sums[:] = 0
        nonzero_count = 0
        for pair in range(indptr[row], indptr[row + 1]):
            # Branchless filter: the next iteration overwrites a pair that is not counted.
            nonzero_pairs[nonzero_count] = pair
            nonzero_count += is_nonzero[second_nodes[pair]]
        for pair in nonzero_pairs[:nonzero_count]:
            prefetch(values, second_nodes[pair])
        for pair in nonzero_pairs[:nonzero_count]:
            j = second_nodes[pair]
            pair_class = classes[pair] if len(classes) else 0
            multiplicity = 1 if i == j else 2
            for first_arm in range(arm_count):
                for second_arm in range(arm_count):
                    weight = weights[pair_class, first_arm, second_arm] * multiplicity
                    for replication in range(replication_count):
                        row_sums[first_arm, replication] += weight * values[j, second_arm, replication]
        for arm in range(arm_count):
            for replication in range(replication_count):
                total[replication] += values[i, arm, replication] * row_sums[arm, replication]
    return total
