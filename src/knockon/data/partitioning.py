"""Partitioning a network into clusters that contain most of its ties.

Running experiments depend on the clusters that `graph-cluster` finds, so the constants, the seed and the
order in which units are visited must not change.

Each `adjacency` is a symmetric binary matrix of shape (N, N). Blocks, groups and clusters are zero-based
integer codes of shape (N,).
"""

import numba
import numpy as np
from scipy import sparse

from knockon.numerics.arrays import Floats, Ints, SparseRows, get_sparse_rows, safe_divide

# Passes of label propagation over all nodes, at each level of coarsening.
SWEEP_COUNT = 8
LEVEL_COUNT = 4
# Modularity's null model treats a larger group as if it had this many units.
MAX_NULL_MODEL_GROUP_SIZE = 200


def find_capped_clusters(adjacency: sparse.csr_array, blocks: Ints, max_size: int) -> Ints:
    """Return clusters of at most `max_size` units, each within one block, by label propagation."""
    return _cluster_multilevel(
        _keep_ties_within(adjacency, blocks),
        node_weights=np.ones(len(blocks)),
        resolutions=np.zeros(len(blocks)),
        max_weight=max_size,
    )


def detect_communities(adjacency: sparse.csr_array, groups: Ints) -> Ints:
    """Return the communities within each group, by the Louvain method (Blondel et al. 2008).

    Modularity has a resolution limit: it merges small communities in a large network. The null model of a
    large group is therefore that of a group of `MAX_NULL_MODEL_GROUP_SIZE` units, so that communities are
    comparable at every scale.
    """
    graph = _keep_ties_within(adjacency, groups)
    degree = graph.sum(axis=1)
    volumes = np.bincount(groups, degree) * np.minimum(1, MAX_NULL_MODEL_GROUP_SIZE / np.bincount(groups))
    resolutions = safe_divide(1, volumes)[groups]
    return _cluster_multilevel(graph, node_weights=degree, resolutions=resolutions, max_weight=np.inf)


def compute_modularity_contributions(adjacency: sparse.csr_array, groups: Ints, clusters: Ints) -> Floats:
    """Return each unit's ties within its cluster, minus their expectation, shape (N,).

    The expectation is under the configuration model of the unit's group.
    """
    group_degree = _keep_ties_within(adjacency, groups).sum(axis=1)
    cluster_degree = _keep_ties_within(adjacency, clusters).sum(axis=1)
    cluster_volumes = np.bincount(clusters, group_degree)[clusters]
    group_volumes = np.bincount(groups, group_degree)[groups]
    return cluster_degree - group_degree * safe_divide(cluster_volumes, group_volumes)


def _keep_ties_within(adjacency: sparse.csr_array, blocks: Ints) -> sparse.csr_array:
    ties = adjacency.tocoo()
    is_within = blocks[ties.row] == blocks[ties.col]
    coordinates = (ties.row[is_within], ties.col[is_within])
    return sparse.csr_array((np.ones(is_within.sum()), coordinates), shape=ties.shape)


def _cluster_multilevel(
    graph: sparse.csr_array, node_weights: Floats, resolutions: Floats, max_weight: float
) -> Ints:
    """Alternate label propagation with contracting each cluster into a node, and return the clusters.

    Args:
        graph: Symmetric edge weights, shape (N, N).
        node_weights: Shape (N,). A cluster's weight is the sum over its nodes.
        resolutions: Shape (N,). The expected edge weight between node i and a cluster is `resolutions[i]`
            times the product of their weights. Only the excess over that attracts the node.
        max_weight: The largest weight that a cluster may reach.
    """
    clusters = np.arange(len(node_weights))
    rng = np.random.default_rng(0)
    for _ in range(LEVEL_COUNT):
        order = rng.permutation(graph.shape[0])
        penalties = resolutions * node_weights
        labels = _propagate_labels(
            get_sparse_rows(graph), graph.data, node_weights, penalties, order, float(max_weight)
        )
        _, representatives, labels = np.unique(labels, return_index=True, return_inverse=True)
        membership = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
        clusters = labels[clusters]
        graph = (membership @ graph @ membership.T).tocsr().sorted_indices()
        node_weights = membership @ node_weights
        resolutions = resolutions[representatives]
    return clusters


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _propagate_labels(
    graph: SparseRows,
    edge_weights: Floats,
    node_weights: Floats,
    penalties: Floats,
    order: Ints,
    max_weight: float,
) -> Ints:
    """Move each node, in `order`, to the adjacent cluster with the best score that has capacity for it.

    The score is the weight of the node's edges to the cluster, minus its penalty times the cluster's weight.
    """
    indptr, indices = graph
    labels = np.arange(len(order))
    cluster_weights = node_weights.copy()
    # The weight of the current node's edges to each cluster.
    affinities = np.zeros(len(order))
    for _ in range(SWEEP_COUNT):
        for node in order:
            start = indptr[node]
            stop = indptr[node + 1]
            for edge in range(start, stop):
                if indices[edge] != node:
                    affinities[labels[indices[edge]]] += edge_weights[edge]
            best = labels[node]
            cluster_weights[best] -= node_weights[node]
            for neighbour in indices[start:stop]:
                candidate = labels[neighbour]
                weight_difference = cluster_weights[candidate] - cluster_weights[best]
                gain = affinities[candidate] - affinities[best] - penalties[node] * weight_difference
                if gain > 0 and cluster_weights[candidate] + node_weights[node] <= max_weight:
                    best = candidate
            for neighbour in indices[start:stop]:
                affinities[labels[neighbour]] = 0
            labels[node] = best
            cluster_weights[best] += node_weights[node]
    return labels
