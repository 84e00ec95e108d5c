"""The edge model, on networks with a known structure."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.data.partitioning import compute_modularity_contributions, detect_communities
from knockon.twins.edges.communities import CommunityModel
from tests.support.oracles import compute_scalar_measures


def draw_community_network(rng, unit_count=2400):
    """Return one group in which each unit nominates at most four others, mostly in its latent community."""
    community = np.arange(unit_count) // 20
    popularity = rng.gamma(2, size=unit_count)
    pairs = set()
    for unit in range(unit_count):
        members = np.flatnonzero(community == community[unit])
        probabilities = popularity[members] / popularity[members].sum()
        local_targets = rng.choice(members, rng.integers(2, 4), replace=False, p=probabilities)
        random_targets = rng.integers(unit_count, size=int(rng.random() < 0.3))
        pairs |= {(unit, target) for target in [*local_targets, *random_targets]}
    edges = pd.DataFrame(sorted(pairs), columns=["source", "target"])
    units = pd.DataFrame(
        {
            "unit": range(unit_count),
            "herder": rng.random(unit_count) < np.where(community % 2, 0.9, 0.1),
            "eligible": np.bincount(edges.target, minlength=unit_count) >= 5,
        }
    )
    return ko.read_experiment(units, edges, ties="out")


def compute_eligible_in_degree_ratio(network):
    in_degrees = network.nominations.sum(axis=0)
    eligible = network.units.eligible.to_numpy(bool)
    return in_degrees[eligible].mean() / in_degrees[~eligible].mean()


def test_sample_of_one_large_group_keeps_communities_and_degrees(reduced_training):
    data = draw_community_network(np.random.default_rng(0))
    sample = ko.sample(ko.fit(data, rng=0), size=4000, rng=0).experiment
    real = compute_scalar_measures(data, ["herder"])
    synthetic = compute_scalar_measures(sample, ["herder"])
    del real["share with no neighbour"], real["SD of degree"]

    assert {name: synthetic[name] for name in real} == pytest.approx(real, rel=0.15)
    expected_ratio = compute_eligible_in_degree_ratio(data.network)
    assert compute_eligible_in_degree_ratio(sample.network) == pytest.approx(expected_ratio, rel=0.25)
    assert sample.network.degree.max() == data.network.degree.max() == 4


def test_sample_keeps_reciprocity_weights_and_edges_between_groups(minimal_training):
    rng = np.random.default_rng(0)
    sources = np.repeat(np.arange(400), 3)
    is_random = rng.random(1200) < 0.1
    random_targets = rng.integers(400, size=1200)
    group_targets = sources // 20 * 20 + rng.integers(20, size=1200)
    edges = pd.DataFrame(
        {
            "source": sources,
            "target": np.where(is_random, random_targets, group_targets),
            "weight": rng.choice([0.5, 2], 1200, p=[0.8, 0.2]),
        }
    )
    units = pd.DataFrame({"unit": range(400), "group": np.arange(400) // 20})
    data = ko.read_experiment(units, edges, ties="out")
    sample = ko.sample(ko.fit(data, rng=0), groups=60, rng=0).experiment

    def compute_edge_shares(network):
        nominations = network.nominations.tocoo()
        adjacency = network.adjacency
        return {
            "between groups": np.mean(network.groups[nominations.row] != network.groups[nominations.col]),
            "reciprocated": adjacency.multiply(adjacency.T).sum() / adjacency.sum(),
            "weight 2": np.mean(nominations.data == 2),
        }

    assert set(sample.edges().weight) == {0.5, 2}
    assert compute_edge_shares(sample.network) == pytest.approx(compute_edge_shares(data.network), abs=0.06)


def test_community_detection_recovers_planted_partition_with_networkx_modularity():
    graph = nx.planted_partition_graph(6, 15, 0.5, 0.02, seed=0)
    adjacency = nx.to_scipy_sparse_array(graph)
    groups = np.zeros(90, dtype=int)
    labels = detect_communities(adjacency, groups)
    assert len(set(zip(labels, np.arange(90) // 15, strict=True))) == len(set(labels)) == 6
    expected = nx.community.modularity(graph, [np.flatnonzero(labels == label) for label in range(6)])
    assert compute_modularity_contributions(adjacency, groups, labels).sum() / adjacency.nnz == pytest.approx(
        expected
    )


def test_community_model_reproduces_between_community_variance():
    rng = np.random.default_rng(0)
    real_labels = np.arange(4000) // 10
    groups = real_labels // 10
    context = np.zeros((40, 1))
    features = rng.normal(size=(4000, 3)) + rng.normal(size=(400, 3))[real_labels] * [1.5, 0.5, 0]
    model = CommunityModel.fit(features, groups, real_labels, context, rng)
    sampled_labels = model.sample(features, groups, context, rng)

    def compute_variance_shares(labels):
        return pd.DataFrame(features).groupby(labels).transform("mean").var() / features.var(axis=0)

    assert pd.Series(groups).groupby(sampled_labels).nunique().eq(1).all()
    expected = compute_variance_shares(real_labels)
    np.testing.assert_allclose(compute_variance_shares(sampled_labels), expected, atol=0.04)
