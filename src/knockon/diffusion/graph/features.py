"""A graph at an intermediate time of the diffusion: its candidate pairs, and the denoiser's features.

The candidates are a Poisson sample of the pairs that share a neighbour, a community or a group, each with a
known inclusion probability. The cost is therefore proportional to the number of edges, not of pairs.

Saved denoisers depend on the order of the features, and on the constants that scale them to about unit range.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from knockon.diffusion.graph.kernels import (
    WALK_LENGTHS,
    WALK_SIGNAL_COUNT,
    compute_walk_similarity,
    count_common_neighbours,
)
from knockon.diffusion.graph.nodes import Dyads, LatentStructure, Nodes, draw_partners
from knockon.numerics.arrays import Floats, Ints, get_sparse_rows, safe_divide

# The expected number of two-hop candidates for each end of an edge.
TWO_HOP_CANDIDATE_RATE = 1.5
# The expected number of candidates from a node's community, and again from its group, for each unit of its
# group's final mean degree. That degree counts as at least MIN_CANDIDATE_DEGREE.
POOL_CANDIDATE_RATE = 0.4
MIN_CANDIDATE_DEGREE = 4

# Surveys limit the number of nominations, so the denoiser gets the out-degree on a linear scale up to this.
MAX_LINEAR_OUT_DEGREE = 12
STRUCTURAL_NODE_FEATURE_COUNT = 20
COMMON_NEIGHBOUR_FEATURE_COUNT = 5
STRUCTURAL_PAIR_FEATURE_COUNT = 4  # one for the groups, and three for the latent structure


def count_node_features(covariate_feature_count: int) -> int:
    """Return the width of `PartialGraph.compute_node_features`."""
    return covariate_feature_count + STRUCTURAL_NODE_FEATURE_COUNT


def count_pair_features(numeric_count: int, categorical_count: int) -> int:
    """Return the width of `Pairs.features`, for nodes with that many numeric and categorical columns."""
    graph_feature_count = COMMON_NEIGHBOUR_FEATURE_COUNT + len(WALK_LENGTHS) + STRUCTURAL_PAIR_FEATURE_COUNT
    return graph_feature_count + 2 * numeric_count + categorical_count


class Pairs(NamedTuple):
    """P unconnected pairs of nodes, with their features.

    Attributes:
        first: The smaller node index, shape (P,).
        second: The larger node index, shape (P,).
        features: Shape (P, features). The features of the common neighbours come first.
        common_neighbour_counts: Shape (P,).
        inclusion_probabilities: Of being drawn by `PartialGraph.draw_candidates`, shape (P,).
    """

    first: Ints
    second: Ints
    features: Floats
    common_neighbour_counts: Floats
    inclusion_probabilities: Floats

    @property
    def similarity_features(self) -> Floats:
        """The features other than those of the common neighbours."""
        return self.features[:, COMMON_NEIGHBOUR_FEATURE_COUNT:]


class _CandidatePool(NamedTuple):
    """A partition within which candidates are drawn.

    Attributes:
        labels: Shape (N,).
        rates: The expected number of draws for a node of average degree, shape (N,).
    """

    labels: Ints
    rates: Floats


class PartialGraph:
    """The edges that remain at one time of the forward process.

    Attributes:
        nodes: The nodes' attributes.
        structure: The latent structure of the complete graph.
        dyads: The remaining edges.
        group_retained_shares: The expected share of each group's edges that remain, shape (G,).
        between_group_degree: The complete graph's mean number of neighbours in other groups.
        retained_shares: `group_retained_shares` for each node, shape (N,).
        final_mean_degree: The mean degree of each node's group in the complete graph, shape (N,).
        degree: The number of neighbours in either direction, shape (N,).
    """

    def __init__(
        self,
        nodes: Nodes,
        structure: LatentStructure,
        dyads: Dyads,
        group_retained_shares: Floats,
        between_group_degree: float,
        rng: np.random.Generator,
    ) -> None:
        self.nodes = nodes
        self.structure = structure
        self.dyads = dyads
        self.group_retained_shares = group_retained_shares
        self.between_group_degree = between_group_degree
        self._rng = rng
        self.retained_shares = group_retained_shares[nodes.groups]
        self.final_mean_degree = structure.mean_degree[nodes.groups]

        node_count = len(nodes)
        rows = np.r_[dyads.first, dyads.second]
        columns = np.r_[dyads.second, dyads.first]
        self._adjacency = sparse.csr_array(
            (np.ones(len(rows), dtype=np.float32), (rows, columns)), shape=(node_count, node_count)
        )
        self.degree = np.diff(self._adjacency.indptr).astype(np.float32)
        sources, targets = dyads.to_directed_edges()
        self.out_degree = np.bincount(sources, minlength=node_count)
        self.in_degree = np.bincount(targets, minlength=node_count)

        communities = structure.communities
        self.community_sizes = np.bincount(communities)[communities]
        membership = sparse.csr_array(
            (np.ones(node_count, np.float32), communities, np.arange(node_count + 1))
        )
        self._community_neighbour_counts = self._adjacency @ membership
        self._community_neighbour_counts.sort_indices()

    def replace_edges(self, dyads: Dyads, group_retained_shares: Floats) -> PartialGraph:
        """Return a graph with the same nodes and structure, and other edges."""
        return PartialGraph(
            self.nodes, self.structure, dyads, group_retained_shares, self.between_group_degree, self._rng
        )

    @cached_property
    def closed_path_counts(self) -> Floats:
        """Twice the number of triangles that each node is in, shape (N,)."""
        first = self.dyads.first
        second = self.dyads.second
        common_counts, _ = count_common_neighbours(get_sparse_rows(self._adjacency), first, second)
        return np.bincount(np.r_[first, second], np.r_[common_counts, common_counts], len(self.nodes)).astype(
            float
        )

    def draw_candidates(self, excluded: Dyads | None = None) -> tuple[Ints, Ints]:
        """Draw distinct unconnected pairs that are not in `excluded`, and return their nodes in order."""
        node_count = len(self.nodes)
        groups = self.nodes.groups
        relative_degree = self.structure.relative_degree
        two_hop_sources, two_hop_targets = self._draw_two_hop_paths()
        source_parts = [two_hop_sources]
        target_parts = [two_hop_targets]
        for pool in self._candidate_pools:
            pool_sources = np.repeat(np.arange(node_count), self._rng.poisson(pool.rates * relative_degree))
            source_parts.append(pool_sources)
            target_parts.append(draw_partners(pool_sources, pool.labels, relative_degree, self._rng))
        sources = np.concatenate(source_parts)
        targets = np.concatenate(target_parts)

        is_allowed = sources != targets
        if not self.between_group_degree:
            is_allowed &= groups[sources] == groups[targets]
        keys = np.sort(
            self._encode_pairs(np.minimum(sources, targets), np.maximum(sources, targets))[is_allowed]
        )
        keys = keys[np.diff(keys, prepend=-1) > 0]
        keys = self._remove_dyads(keys, self.dyads)
        if excluded is not None:
            keys = self._remove_dyads(keys, excluded)
        return np.divmod(keys, node_count)

    def compute_node_features(self) -> Floats:
        """Return the denoiser's node features, shape (N, features)."""
        structure = self.structure
        degree = self.degree
        retained_shares = self.retained_shares
        mutual_degree = self.out_degree + self.in_degree - degree
        mean_neighbour_degree = safe_divide(self._adjacency @ degree, degree)
        community_degree = self._count_neighbours_in(np.arange(len(degree)), structure.communities)
        missing_degree = (self.final_mean_degree + 1) * structure.relative_degree - 1 - degree
        return np.column_stack(
            [
                np.log1p(degree),
                np.log1p(self.out_degree),
                np.log1p(self.in_degree),
                np.log1p(mutual_degree),
                np.log1p(self.closed_path_counts),
                np.log1p(mean_neighbour_degree),
                np.log1p(self.final_mean_degree),
                np.minimum(self.out_degree, MAX_LINEAR_OUT_DEGREE) / 3,
                degree == 0,
                self.out_degree == 0,
                safe_divide(self.closed_path_counts, degree * (degree - 1)),
                np.log(self.compute_relative_degree()),
                2 * retained_shares - 1,
                np.log(1.03 - retained_shares) + 1,
                self.nodes.features,
                structure.log_relative_degree,
                np.arcsinh(missing_degree),
                np.log(self.community_sizes) - 2,
                np.log1p(community_degree),
                np.log1p(degree - community_degree),
                6 * structure.transitivity[self.nodes.groups] - 1.5,
            ]
        ).astype(np.float32)

    def compute_relative_degree(self) -> Floats:
        """Return each node's degree over its group's expected mean at this time, both plus one."""
        return (self.degree + 1) / (self.retained_shares * self.final_mean_degree + 1)

    def describe_pairs(self, first: Ints, second: Ints) -> Pairs:
        """Compute the features and inclusion probabilities of the pairs (`first`, `second`)."""
        nodes = self.nodes
        common_counts, allocation_indices = count_common_neighbours(
            get_sparse_rows(self._adjacency), first, second
        )
        union_sizes = np.maximum(self.degree[first] + self.degree[second] - common_counts, 1)
        graph_features = [
            np.log1p(common_counts),
            common_counts > 0,
            np.log1p(common_counts / (self.retained_shares[first] ** 2 + 0.02)),
            2 * allocation_indices,
            3 * common_counts / union_sizes,
            *(2 * self._estimate_walk_similarity(first, second)),
            nodes.groups[first] != nodes.groups[second],
        ]
        distances = abs(
            nodes.numeric_covariates.take(first, axis=0) - nodes.numeric_covariates.take(second, axis=0)
        )
        has_same_level = nodes.categorical_codes.take(first, axis=0) == nodes.categorical_codes.take(
            second, axis=0
        )
        structure_features = self._compute_structure_features(first, second)
        features = np.concatenate(
            [np.transpose(graph_features), distances, has_same_level, distances == 0, structure_features],
            axis=1,
            dtype=np.float32,
        )
        probabilities = self._compute_inclusion_probabilities(first, second, allocation_indices)
        return Pairs(first, second, features, common_counts, probabilities)

    @cached_property
    def _candidate_pools(self) -> list[_CandidatePool]:
        rates = POOL_CANDIDATE_RATE * np.maximum(self.final_mean_degree, MIN_CANDIDATE_DEGREE)
        pools = [_CandidatePool(self.structure.communities, rates), _CandidatePool(self.nodes.groups, rates)]
        if self.between_group_degree:
            node_count = len(self.nodes)
            global_rates = np.full(node_count, 1 + 2 * self.between_group_degree)
            pools.append(_CandidatePool(np.zeros(node_count, dtype=int), global_rates))
        return pools

    def _draw_two_hop_paths(self) -> tuple[Ints, Ints]:
        """Return the end nodes of paths that follow a random edge, and then a random edge from its target."""
        row_starts, neighbours = get_sparse_rows(self._adjacency)
        path_count = self._rng.poisson(TWO_HOP_CANDIDATE_RATE * len(neighbours))
        edge_indices = self._rng.integers(max(len(neighbours), 1), size=path_count)
        sources = np.repeat(np.arange(len(self.nodes)), np.diff(row_starts))[edge_indices]
        midpoints = neighbours[edge_indices]
        return sources, neighbours[self._rng.integers(row_starts[midpoints], row_starts[midpoints + 1])]

    def _compute_inclusion_probabilities(
        self, first: Ints, second: Ints, allocation_indices: Floats
    ) -> Floats:
        relative_degree = self.structure.relative_degree
        degree_products = relative_degree[first] * relative_degree[second]
        pool_intensities = np.zeros(len(first))
        for labels, rates in self._candidate_pools:
            normalized_rates = rates / np.bincount(labels, relative_degree)[labels]
            pool_intensities += (labels[first] == labels[second]) * degree_products * normalized_rates[first]
        intensities = TWO_HOP_CANDIDATE_RATE * allocation_indices + pool_intensities
        # Either node can draw the other, so a pair's number of draws is Poisson with twice the intensity.
        return -np.expm1(-2 * intensities)

    def _compute_structure_features(self, first: Ints, second: Ints) -> Floats:
        communities = self.structure.communities
        log_relative_degree = self.structure.log_relative_degree
        is_same_community = communities[first] == communities[second]
        bridge_counts = self._count_neighbours_in(first, communities[second])
        bridge_counts += self._count_neighbours_in(second, communities[first])
        columns = [
            is_same_community,
            np.where(is_same_community, 0, np.log1p(bridge_counts)),
            abs(log_relative_degree[first] - log_relative_degree[second]),
        ]
        return np.transpose(columns)

    def _estimate_walk_similarity(self, first: Ints, second: Ints) -> Floats:
        signals = self._rng.random((len(self.nodes), WALK_SIGNAL_COUNT), dtype=np.float32) - np.float32(0.5)
        return compute_walk_similarity(
            get_sparse_rows(self._adjacency), self.nodes.groups, signals, first, second
        )

    def _count_neighbours_in(self, node_indices: Ints, communities: Ints) -> Floats:
        """Return the number of each node's neighbours in the corresponding community."""
        if not len(node_indices):
            return np.empty(0)
        return self._community_neighbour_counts[node_indices, communities]

    def _encode_pairs(self, first: Ints, second: Ints) -> Ints:
        return first.astype(np.int64) * len(self.nodes) + second

    def _remove_dyads(self, distinct_keys: Ints, dyads: Dyads) -> Ints:
        dyad_keys = self._encode_pairs(dyads.first, dyads.second)
        return distinct_keys[~np.isin(distinct_keys, dyad_keys, assume_unique=True, kind="sort")]
