import numpy as np
import pytest

from knockon.diffusion.graph.features import PartialGraph
from knockon.diffusion.graph.guidance import tilt_proposal
from knockon.diffusion.graph.nodes import FORWARD, Dyads, LatentStructure, Nodes
from knockon.diffusion.graph.proposal import EdgeProposal

NODE_COUNT = 30
FIRST_GROUP_SIZE = 18
DRAW_COUNT = 1500
TILT_COEFFICIENTS = np.array([0.4, -0.3])


def build_partial_graph(between_group_degree):
    """Return a graph with edges only in the first of two groups, and its upper adjacency matrix."""
    rng = np.random.default_rng(0)
    indices = np.arange(NODE_COUNT)
    is_edge = np.triu(rng.random((NODE_COUNT, NODE_COUNT)) < 0.15, 1) & (indices < FIRST_GROUP_SIZE)
    no_columns = np.empty((NODE_COUNT, 0))
    nodes = Nodes(no_columns, no_columns, no_columns, indices // FIRST_GROUP_SIZE)
    structure = LatentStructure(
        np.array([2.0, 6.0]), np.zeros(2), rng.normal(0, 0.5, NODE_COUNT), indices // 6
    )
    dyads = Dyads(*np.nonzero(is_edge), np.full(is_edge.sum(), FORWARD))
    return PartialGraph(nodes, structure, dyads, np.ones(2), between_group_degree, rng), is_edge


def build_proposal(rng):
    """Return a proposal of 60 pairs in two alternating strata, and two statistics of each pair."""
    statistics = rng.normal(size=(60, 2)).astype(np.float32)
    proposal = EdgeProposal(rng.normal(0, 1.5, 60), strata=np.arange(60) % 2, quotas=np.array([12.0, 4.0]))
    return proposal, statistics


@pytest.mark.parametrize("between_group_degree", [0, 0.5])
def test_draw_candidates_matches_inclusion_probabilities(between_group_degree):
    graph, is_edge = build_partial_graph(between_group_degree)
    frequencies = np.zeros((NODE_COUNT, NODE_COUNT))
    for _ in range(DRAW_COUNT):
        frequencies[graph.draw_candidates()] += 1 / DRAW_COUNT
    is_unconnected = np.triu(~is_edge, 1)
    pairs = graph.describe_pairs(*np.nonzero(is_unconnected))
    assert not frequencies[~is_unconnected].any()
    np.testing.assert_allclose(frequencies[is_unconnected], pairs.inclusion_probabilities, atol=0.05)


def test_describe_pairs_common_neighbour_counts_match_squared_adjacency():
    graph, is_edge = build_partial_graph(between_group_degree=0)
    adjacency = (is_edge | is_edge.T).astype(int)
    is_unconnected = np.triu(~is_edge, 1)
    pairs = graph.describe_pairs(*np.nonzero(is_unconnected))
    np.testing.assert_array_equal(pairs.common_neighbour_counts, (adjacency @ adjacency)[is_unconnected])


def test_edge_proposal_draw_matches_quotas_and_capped_probabilities():
    rng = np.random.default_rng(0)
    proposal = tilt_proposal(*build_proposal(rng), TILT_COEFFICIENTS)
    probabilities = proposal.compute_probabilities()
    selections = np.array([proposal.draw(rng) for _ in range(DRAW_COUNT)])
    assert probabilities.max() == 1
    for stratum, quota in enumerate(proposal.quotas):
        assert (selections[:, proposal.strata == stratum].sum(axis=1) == quota).all()
    np.testing.assert_allclose(selections.mean(axis=0), probabilities, atol=0.05)


def test_compute_log_partition_gradient_equals_expected_statistics():
    proposal, statistics = build_proposal(np.random.default_rng(0))

    def compute_log_partition(coefficients):
        tilted_proposal = tilt_proposal(proposal, statistics, coefficients)
        return tilted_proposal.compute_log_partition(tilted_proposal.compute_probabilities())

    step_size = 0.01
    differences = [
        compute_log_partition(TILT_COEFFICIENTS + step) - compute_log_partition(TILT_COEFFICIENTS - step)
        for step in step_size * np.eye(2)
    ]
    probabilities = tilt_proposal(proposal, statistics, TILT_COEFFICIENTS).compute_probabilities()
    np.testing.assert_allclose(np.divide(differences, 2 * step_size), probabilities @ statistics, atol=0.02)
