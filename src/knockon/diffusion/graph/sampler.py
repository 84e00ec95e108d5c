"""The reverse process, which starts from no edges and adds an equal share of them in each step.

Edges are counted in G + 1 strata: one within each group, and one between groups.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from knockon.diffusion.denoisers import Parameters
from knockon.diffusion.graph.denoiser import EdgeDenoiser
from knockon.diffusion.graph.features import Pairs, PartialGraph
from knockon.diffusion.graph.nodes import (
    BACKWARD,
    FORWARD,
    MUTUAL,
    STATE_COUNT,
    Dyads,
    LatentStructure,
    Nodes,
)
from knockon.diffusion.graph.proposal import EdgeProposal
from knockon.diffusion.schedule import compute_retained_share, run_reverse_process
from knockon.numerics.arrays import Floats, Ints, rank_within_code
from knockon.runtime.parallel import raise_if_cancelled


class Guidance(Protocol):
    """Corrections to the denoiser's predictions during sampling."""

    @property
    def reciprocity_offset(self) -> float:
        """Added to the log odds that a selected edge is mutual."""

    def adjust_proposal(
        self, proposal: EdgeProposal, graph: PartialGraph, pairs: Pairs, start_share: float, end_share: float
    ) -> EdgeProposal:
        """Reweight `pairs` in a step that takes `graph` from `start_share` of its edges to `end_share`."""


def compute_edge_targets(nodes: Nodes, structure: LatentStructure, between_group_degree: float) -> Floats:
    """Return the expected number of dyads in each stratum, shape (G + 1,)."""
    return np.append(structure.mean_degree * nodes.group_sizes, between_group_degree * len(nodes)) / 2


@dataclass(frozen=True)
class EdgeSampler:
    """Draws graphs from a trained denoiser.

    Attributes:
        denoiser: Predicts the missing edges.
        parameters: The weights of its network.
        max_out_degree: The maximum out-degree, if there is one.
        step_count: The number of steps.
    """

    denoiser: EdgeDenoiser
    parameters: Parameters
    max_out_degree: int | None
    step_count: int

    def sample(
        self, nodes: Nodes, structure: LatentStructure, guidance: Guidance, rng: np.random.Generator
    ) -> Dyads:
        """Draw edges among `nodes` that give each group the mean degree in `structure`."""
        between_group_degree = self.denoiser.between_group_degree
        edge_targets = compute_edge_targets(nodes, structure, between_group_degree)
        # Random offsets round the targets without bias.
        rounding_offsets = rng.random(len(edge_targets))

        def step(dyads: Dyads, t: float, s: float) -> Dyads:
            raise_if_cancelled()
            start_share = compute_retained_share(t)
            end_share = compute_retained_share(s)
            retained_shares = np.full(len(nodes.group_sizes), start_share)
            graph = PartialGraph(nodes, structure, dyads, retained_shares, between_group_degree, rng)
            pairs = graph.describe_pairs(*graph.draw_candidates())
            state_probabilities = self._predict_state_probabilities(graph, pairs)
            end_counts = np.floor(edge_targets * end_share + rounding_offsets)
            proposal = _build_proposal(graph, pairs, state_probabilities, end_counts)
            proposal = guidance.adjust_proposal(proposal, graph, pairs, start_share, end_share)

            is_selected = proposal.draw(rng) & state_probabilities.any(axis=1)
            states = _draw_states(state_probabilities[is_selected], guidance.reciprocity_offset, rng)
            new_dyads = Dyads(pairs.first[is_selected], pairs.second[is_selected], states)
            return Dyads.concatenate([dyads, self._enforce_max_out_degree(new_dyads, graph.out_degree, rng)])

        no_indices = np.empty(0, dtype=np.intp)
        return run_reverse_process(step, Dyads(no_indices, no_indices, no_indices), self.step_count)

    def _predict_state_probabilities(self, graph: PartialGraph, pairs: Pairs) -> Floats:
        """Return the probability of a missing edge in each state that the out-degrees allow, shape (P, 3)."""
        odds = self.denoiser.predict_odds(self.parameters, graph, pairs)
        if self.max_out_degree is not None:
            allows_forward = graph.out_degree[pairs.first] < self.max_out_degree
            allows_backward = graph.out_degree[pairs.second] < self.max_out_degree
            odds *= np.column_stack([allows_forward, allows_backward, allows_forward & allows_backward])
        return odds / (1 + odds.sum(axis=1, keepdims=True))

    def _enforce_max_out_degree(self, new_dyads: Dyads, out_degree: Ints, rng: np.random.Generator) -> Dyads:
        """Drop random dyads that would take a node past `max_out_degree`. The next step replaces them."""
        if self.max_out_degree is None or not len(new_dyads.state):
            return new_dyads
        sources, _ = new_dyads.to_directed_edges()
        dyad_indices = np.r_[
            np.flatnonzero(new_dyads.state != BACKWARD), np.flatnonzero(new_dyads.state != FORWARD)
        ]
        ranks = rank_within_code(sources, rng.random(len(sources)))
        exceeds_limit = out_degree[sources] + ranks >= self.max_out_degree
        return new_dyads.take(np.bincount(dyad_indices, exceeds_limit) == 0)


def _build_proposal(
    graph: PartialGraph, pairs: Pairs, state_probabilities: Floats, end_counts: Floats
) -> EdgeProposal:
    """Weight the candidate `pairs`, with quotas that bring the strata of `graph` to `end_counts` dyads."""
    current_strata = _assign_strata(graph.nodes, graph.dyads.first, graph.dyads.second)
    quotas = end_counts - np.bincount(current_strata, minlength=len(end_counts))
    log_weights = np.log(state_probabilities.sum(axis=1) / pairs.inclusion_probabilities + 1e-300)
    return EdgeProposal(log_weights, _assign_strata(graph.nodes, pairs.first, pairs.second), quotas)


def _assign_strata(nodes: Nodes, first: Ints, second: Ints) -> Ints:
    groups = nodes.groups
    return np.where(groups[first] == groups[second], groups[first], len(nodes.group_sizes))


def _draw_states(state_weights: Floats, reciprocity_offset: float, rng: np.random.Generator) -> Ints:
    """Draw a state for each row of `state_weights`, shape (P, 3), by the exponential form of Gumbel-max."""
    multipliers = np.ones(STATE_COUNT)
    multipliers[MUTUAL] = np.exp(reciprocity_offset)
    return np.argmax(state_weights * multipliers / rng.exponential(size=state_weights.shape), axis=1)
