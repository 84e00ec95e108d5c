"""Compiled similarity measures for P pairs of nodes in an undirected graph."""

import numba
import numpy as np

from knockon.numerics.arrays import Floats, Ints, SparseRows

WALK_LENGTHS = (2, 6, 18)
WALK_SIGNAL_COUNT = 64


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def count_common_neighbours(graph: SparseRows, first: Ints, second: Ints) -> tuple[Floats, Floats]:
    """Return each pair's number of common neighbours, and the sum of their inverse degrees.

    The second is the resource allocation index. Pairs are grouped by their node of higher degree, the *hub*,
    so that its neighbours are read only once.
    """
    row_starts, neighbours = graph
    degree = np.diff(row_starts)
    hubs = np.where(degree[first] >= degree[second], first, second)

    # Sort the pairs by hub, with a counting sort.
    order = np.empty(len(hubs), np.int64)
    bucket_ends = np.cumsum(np.bincount(hubs, minlength=len(degree)))
    for index, hub in enumerate(hubs):
        bucket_ends[hub] -= 1
        order[bucket_ends[hub]] = index

    common_counts = np.zeros(len(first), np.float32)
    allocation_indices = np.zeros(len(first), np.float32)
    adjacent_hub = np.full(len(degree), -1)
    current_hub = -1
    for pair in order:
        hub = hubs[pair]
        if hub != current_hub:
            current_hub = hub
            adjacent_hub[neighbours[row_starts[hub] : row_starts[hub + 1]]] = hub
        other_node = first[pair] + second[pair] - hub
        for neighbour in neighbours[row_starts[other_node] : row_starts[other_node + 1]]:
            if adjacent_hub[neighbour] == hub:
                common_counts[pair] += 1
                allocation_indices[pair] += 1 / degree[neighbour]
    return common_counts, allocation_indices


@numba.njit(cache=True, nogil=True, fastmath=True)  # type: ignore[untyped-decorator]
def compute_walk_similarity(
    graph: SparseRows, groups: Ints, signals: Floats, first: Ints, second: Ints
) -> Floats:
    """Estimate how much more random walks from two nodes overlap than is typical of their group.

    The estimate is the correlation of random signals that were smoothed by a lazy random walk, which stays
    at its node with probability 1/3.

    Args:
        graph: The adjacency matrix.
        groups: Shape (N,).
        signals: Independent noise, shape (N, WALK_SIGNAL_COUNT), which is overwritten.
        first: One node of each pair, shape (P,).
        second: The other node, shape (P,).

    Returns:
        Shape (len(WALK_LENGTHS), P).
    """
    row_starts, neighbours = graph
    degree = np.diff(row_starts)
    group_volumes = np.bincount(groups, degree)
    buffer = np.empty_like(signals)
    similarities = np.empty((len(WALK_LENGTHS), len(first)), np.float32)
    length_index = 0
    for length in range(1, WALK_LENGTHS[-1] + 1):
        group_means = np.zeros((len(group_volumes), WALK_SIGNAL_COUNT), np.float32)
        for i in range(len(signals)):
            move_probability = np.float32(2 / 3 / max(degree[i], 1))
            stationary_probability = np.float32(degree[i] / max(group_volumes[groups[i]], 1))
            for k in range(WALK_SIGNAL_COUNT):
                buffer[i, k] = signals[i, k] * np.float32(1 / 3)
            for j in neighbours[row_starts[i] : row_starts[i + 1]]:
                for k in range(WALK_SIGNAL_COUNT):
                    buffer[i, k] += move_probability * signals[j, k]
            for k in range(WALK_SIGNAL_COUNT):
                group_means[groups[i], k] += stationary_probability * buffer[i, k]
        signals, buffer = buffer, signals
        if length != WALK_LENGTHS[length_index]:
            continue

        # Centre each node's signals and scale them to unit length, or to zero if it is isolated.
        for i in range(len(signals)):
            for k in range(WALK_SIGNAL_COUNT):
                buffer[i, k] = signals[i, k] - group_means[groups[i], k]
            scale = np.float32((degree[i] > 0) / np.sqrt(_dot_rows(buffer, i, i) + 1e-12))
            for k in range(WALK_SIGNAL_COUNT):
                buffer[i, k] *= scale
        for pair in range(len(first)):
            similarities[length_index, pair] = _dot_rows(buffer, first[pair], second[pair])
        length_index += 1
    return similarities


@numba.njit(inline="always", fastmath=True)  # type: ignore[untyped-decorator]
def _dot_rows(signals: Floats, i: int, j: int) -> np.float32:
    total = np.float32(0)
    for k in range(WALK_SIGNAL_COUNT):
        total += signals[i, k] * signals[j, k]
    return total
