"""Graph-cluster randomization."""

import json
from pathlib import Path

import numpy as np
import pytest

import knockon as ko
from knockon.designs import GraphCluster

# The `cluster` column of `ko.assign(ko.read_example(), GraphCluster(0.5, **options))` in knockon 0.5.0.
# Running experiments depend on these clusters, so never regenerate the file with a later version.
RELEASED_CLUSTERS = json.loads((Path(__file__).parent / "graph_clusters_0.5.0.json").read_text())

DESIGN = GraphCluster(0.5, size=10, block="class")


@pytest.fixture(scope="module")
def assignment(example_experiment):
    return ko.assign(example_experiment, DESIGN, rng=0).tidy()


@pytest.mark.parametrize("case", RELEASED_CLUSTERS, ids=lambda case: str(case["options"]))
def test_graph_cluster_finds_clusters_of_version_0_5_0(example_experiment, case):
    table = ko.assign(example_experiment, GraphCluster(0.5, **case["options"]), rng=0).tidy()
    assert json.loads(table.cluster.to_json(orient="values")) == case["clusters"]


def test_graph_cluster_with_other_seed_changes_only_treatment(example_experiment, assignment):
    other_assignment = ko.assign(example_experiment, DESIGN, rng=1).tidy()
    assert assignment.cluster.equals(other_assignment.cluster)
    assert not assignment.treatment.equals(other_assignment.treatment)


def test_graph_cluster_respects_size_limit(assignment):
    assert assignment.cluster.value_counts().max() <= DESIGN.size


def test_graph_cluster_has_one_treatment_and_block_per_cluster(example_experiment, assignment):
    clusters = assignment.assign(block=example_experiment.network.groups).groupby("cluster")
    assert (clusters[["treatment", "block"]].nunique() == 1).all(axis=None)


def test_graph_cluster_keeps_most_edges_within_clusters(example_experiment, assignment):
    edges = example_experiment.network.undirected_adjacency.tocoo()
    clusters = assignment.cluster.to_numpy()
    assert np.mean(clusters[edges.row] == clusters[edges.col]) > 0.7
