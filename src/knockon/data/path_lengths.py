"""The average path length, which sets the bandwidth of a network HAC variance."""

import numba
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from knockon.numerics.arrays import Ints, SparseRows, get_sparse_rows

# The number of searches times the number of stored ties.
MAX_EDGE_VISIT_COUNT = 20_000_000
MIN_SOURCE_COUNT = 16
UNVISITED = -1


def compute_mean_path_length(adjacency: sparse.csr_array) -> float:
    """Return the mean shortest-path length within the largest connected component.

    It is exact for a small network, and estimated from a fixed sample of sources for a large one.

    Args:
        adjacency: A symmetric matrix with at least one tie, shape (N, N).
    """
    _, components = csgraph.connected_components(adjacency, connection="strong")
    largest_component = np.flatnonzero(components == np.bincount(components).argmax())
    source_count = max(MAX_EDGE_VISIT_COUNT // adjacency.nnz, MIN_SOURCE_COUNT)
    sources = np.random.default_rng(0).permutation(largest_component)[:source_count]
    total_distance = _sum_distances(get_sparse_rows(adjacency), sources)
    return float(total_distance / len(sources) / (len(largest_component) - 1))


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _sum_distances(graph: SparseRows, sources: Ints) -> int:
    """Return the sum of the distances from each source to every node that it reaches.

    This breadth-first search is about four times as fast on a million nodes as `csgraph.shortest_path`,
    which runs Dijkstra's algorithm even on an unweighted graph.
    """
    indptr, indices = graph
    distances = np.empty(len(indptr) - 1, dtype=np.int32)
    queue = np.empty_like(distances)
    total_distance = 0
    for source in sources:
        distances[:] = UNVISITED
        distances[source] = 0
        queue[0] = source
        head = 0
        tail = 1
        while head < tail:
            node = queue[head]
            head += 1
            total_distance += distances[node]
            for neighbour in indices[indptr[node] : indptr[node + 1]]:
                if distances[neighbour] == UNVISITED:
                    distances[neighbour] = distances[node] + 1
                    queue[tail] = neighbour
                    tail += 1
    return total_distance
