"""The degree-corrected stochastic block model (Karrer and Newman 2011), with the communities as blocks."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from knockon.diffusion.graph.nodes import Dyads, LatentStructure, Nodes, draw_partners
from knockon.numerics.arrays import Floats, Ints, rank_within_code

PROPOSALS_PER_EDGE = 4  # more than one, because duplicates and pairs of another scope are discarded


class EdgeScope(IntEnum):
    """The smallest set that contains both ends of an edge."""

    COMMUNITY = 0
    GROUP = 1
    NETWORK = 2


@dataclass(frozen=True)
class BlockModel:
    """Given the blocks, edges are independent, with rates proportional to the activity of both ends.

    Attributes:
        edge_scope_shares: The share of edges with each `EdgeScope`, shape (3,).
        dyad_state_shares: The shares of edges that point forwards, backwards and both ways, shape (3,).
    """

    edge_scope_shares: Floats
    dyad_state_shares: Floats

    @classmethod
    def fit(cls, nodes: Nodes, structure: LatentStructure, dyads: Dyads) -> Self:
        """Estimate both sets of shares from the observed edges `dyads`."""
        scopes = _compute_edge_scopes(nodes, structure, dyads.first, dyads.second)
        scope_counts = np.bincount(scopes, minlength=len(EdgeScope))
        return cls(scope_counts / len(dyads.state), dyads.compute_state_shares())

    @property
    def _edge_rates(self) -> Floats:
        """The number of edges of each scope, per node and per unit of its group's mean degree, shape (3,)."""
        shares = self.edge_scope_shares
        within_group_share = float(shares[EdgeScope.COMMUNITY] + shares[EdgeScope.GROUP])
        return shares / max(within_group_share, 1e-9) / 2

    def compute_expected_edge_count(self, nodes: Nodes, structure: LatentStructure) -> float:
        """Return the expected number of edges in a sample."""
        return float(self._edge_rates.sum() * structure.mean_degree @ nodes.group_sizes)

    def sample(self, nodes: Nodes, structure: LatentStructure, rng: np.random.Generator) -> Dyads:
        """Draw the edges among `nodes`, and their directions."""
        pair_keys = [self._sample_pair_keys(nodes, structure, scope, rng) for scope in EdgeScope]
        first, second = np.divmod(np.concatenate(pair_keys), len(nodes))
        states = rng.choice(len(self.dyad_state_shares), len(first), p=self.dyad_state_shares)
        return Dyads(first, second, states)

    def _sample_pair_keys(
        self, nodes: Nodes, structure: LatentStructure, scope: EdgeScope, rng: np.random.Generator
    ) -> Ints:
        """Draw the edges of one scope. An edge between nodes i < j has the key i * N + j."""
        groups = nodes.groups
        activity = structure.relative_degree
        rate = self._edge_rates[scope]
        partner_pools = {
            EdgeScope.COMMUNITY: structure.communities,
            EdgeScope.GROUP: groups,
            EdgeScope.NETWORK: np.zeros_like(groups),
        }
        # Randomized rounding keeps each group's expected number of edges.
        target_counts = np.floor(
            rate * structure.mean_degree * nodes.group_sizes + rng.random(len(nodes.group_sizes))
        )
        proposal_counts = rng.poisson(PROPOSALS_PER_EDGE * rate * structure.mean_degree[groups] * activity)
        sources = rng.permutation(np.repeat(np.arange(len(nodes)), proposal_counts))
        targets = draw_partners(sources, partner_pools[scope], activity, rng)
        keys = np.minimum(sources, targets) * len(nodes) + np.maximum(sources, targets)

        _, first_occurrences = np.unique(keys, return_index=True)
        candidates = np.sort(first_occurrences)
        is_valid = (sources != targets) & (_compute_edge_scopes(nodes, structure, sources, targets) == scope)
        candidates = candidates[is_valid[candidates]]
        candidate_groups = groups[sources[candidates]]
        is_accepted = rank_within_code(candidate_groups, candidates) < target_counts[candidate_groups]
        return keys[candidates[is_accepted]]


def _compute_edge_scopes(nodes: Nodes, structure: LatentStructure, first: Ints, second: Ints) -> Ints:
    """Return the `EdgeScope` of each pair of node indices. Communities are nested within groups."""
    crosses_communities = structure.communities[first] != structure.communities[second]
    crosses_groups = nodes.groups[first] != nodes.groups[second]
    return crosses_communities.astype(int) + crosses_groups
