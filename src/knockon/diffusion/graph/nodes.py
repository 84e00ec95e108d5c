"""The inputs of a graph generator, `Nodes` and `LatentStructure`, and its output, `Dyads`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from knockon.numerics.arrays import Bools, Floats, Ints

# The states of a dyad: first -> second, second -> first, or both.
STATE_COUNT = 3
FORWARD, BACKWARD, MUTUAL = range(STATE_COUNT)


class Dyads(NamedTuple):
    """Connected pairs of nodes. Each attribute has a value for each pair.

    Attributes:
        first: The smaller node index.
        second: The larger node index.
        state: `FORWARD`, `BACKWARD` or `MUTUAL`.
    """

    first: Ints
    second: Ints
    state: Ints

    @classmethod
    def from_adjacency(cls, adjacency: sparse.csr_array) -> Dyads:
        """Build the dyads of a directed adjacency matrix."""
        has_edge = (adjacency != 0).astype(np.int8)
        # The entries are 1 for a forward edge, 2 for a backward edge and 3 for both.
        upper = sparse.triu(has_edge + 2 * has_edge.T, k=1).tocoo()
        return cls(upper.row.astype(np.intp), upper.col.astype(np.intp), upper.data.astype(np.intp) - 1)

    @classmethod
    def concatenate(cls, parts: list[Dyads]) -> Dyads:
        return cls._make(np.concatenate(arrays) for arrays in zip(*parts, strict=True))

    def take(self, mask: Bools) -> Dyads:
        """Return the dyads that `mask` selects."""
        return Dyads._make(values[mask] for values in self)

    def compute_state_shares(self) -> Floats:
        """Return the share of each state, shape (3,), with the two one-way states averaged."""
        shares = np.bincount(self.state, minlength=STATE_COUNT) / len(self.state)
        shares[[FORWARD, BACKWARD]] = shares[[FORWARD, BACKWARD]].mean()
        return shares

    def to_directed_edges(self) -> tuple[Ints, Ints]:
        """Return the sources and targets of the directed edges: the forward ones, then the backward ones."""
        has_forward = self.state != BACKWARD
        has_backward = self.state != FORWARD
        sources = np.r_[self.first[has_forward], self.second[has_backward]]
        targets = np.r_[self.second[has_forward], self.first[has_backward]]
        return sources, targets


@dataclass(frozen=True)
class Nodes:
    """The attributes of N nodes, which do not depend on the edges.

    Attributes:
        features: Inputs of the denoiser, shape (N, f).
        numeric_covariates: Numeric covariates in which nodes may be homophilous, shape (N, d).
        categorical_codes: Categorical covariates in which nodes may be homophilous, shape (N, m).
        groups: Group indices from zero, shape (N,).
    """

    features: Floats
    numeric_covariates: Floats
    categorical_codes: Ints
    groups: Ints

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def group_sizes(self) -> Ints:
        """The number of nodes in each group, shape (G,)."""
        return np.bincount(self.groups)

    def take(self, rows: Ints, groups: Ints) -> Nodes:
        """Return the nodes at `rows`, with `groups` as their new group indices."""
        return Nodes(self.features[rows], self.numeric_covariates[rows], self.categorical_codes[rows], groups)


@dataclass(frozen=True)
class LatentStructure:
    """The latent variables of a graph, on which its edges are conditioned.

    Attributes:
        mean_degree: Each group's mean number of neighbours within the group, shape (G,).
        transitivity: Each group's transitivity, shape (G,).
        log_relative_degree: Approximately the log of a node's degree relative to its group's mean, shape
            (N,).
        communities: Community indices from zero, shape (N,). Each community lies within one group.
    """

    mean_degree: Floats
    transitivity: Floats
    log_relative_degree: Floats
    communities: Ints

    @cached_property
    def relative_degree(self) -> Floats:
        """Approximately each node's degree relative to its group's mean, shape (N,)."""
        return np.exp(self.log_relative_degree)

    def take(self, rows: Ints, groups: Ints) -> LatentStructure:
        """Return the structure of the nodes at `rows`, whose distinct groups have the indices `groups`."""
        _, communities = np.unique(self.communities[rows], return_inverse=True)
        return LatentStructure(
            self.mean_degree[groups], self.transitivity[groups], self.log_relative_degree[rows], communities
        )


def draw_partners(sources: Ints, labels: Ints, weights: Floats, rng: np.random.Generator) -> Ints:
    """Draw a node with the same label for each of `sources`. It may be the source itself.

    Args:
        sources: Node indices, shape (P,).
        labels: A partition of the nodes, numbered from zero, shape (N,).
        weights: A node's probability is proportional to its weight, shape (N,).
        rng: The source of randomness.
    """
    order = np.argsort(labels, kind="stable")
    label_weights = np.bincount(labels, weights)
    label_offsets = np.cumsum(label_weights) - label_weights
    source_labels = labels[sources]
    positions = label_offsets[source_labels] + rng.random(len(sources)) * label_weights[source_labels]
    return order[np.searchsorted(np.cumsum(weights[order])[:-1], positions)]
