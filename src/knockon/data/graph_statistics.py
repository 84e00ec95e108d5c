"""Local statistics of a network.

Each function takes a symmetric binary adjacency matrix, shape (N, N), such as `Network.undirected_adjacency`,
and returns one value per unit, shape (N,).
"""

import numpy as np
from scipy import sparse

from knockon.numerics.arrays import Floats, safe_divide


def count_triangles(adjacency: sparse.csr_array) -> Floats:
    """Return the number of triangles that contain each unit."""
    return np.asarray((adjacency @ adjacency).multiply(adjacency).sum(axis=1), dtype=float) / 2


def count_wedges(adjacency: sparse.csr_array) -> Floats:
    """Return the number of pairs among each unit's neighbours."""
    degree = np.diff(adjacency.indptr).astype(float)
    return degree * (degree - 1) / 2


def compute_local_clustering(adjacency: sparse.csr_array) -> Floats:
    """Return the local clustering coefficients: the share of each unit's pairs of neighbours that is tied."""
    return safe_divide(count_triangles(adjacency), count_wedges(adjacency))


def count_two_hop_neighbours(adjacency: sparse.csr_array) -> Floats:
    """Return the number of other units within distance two of each unit."""
    with_self_loops = adjacency + sparse.eye_array(adjacency.shape[0])
    return np.diff((with_self_loops @ with_self_loops).tocsr().indptr) - 1.0
