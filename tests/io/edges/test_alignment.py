import networkx as nx
import numpy as np
import pandas as pd
import pytest

import knockon as ko
from tests.support.edge_tables import ADJACENCY, EDGES, IDS, UNITS
from tests.support.unit_tables import read_small_experiment


def test_align_edges_counts_each_kind_of_dropped_tie(tmp_path):
    edges = "source,target,weight\n007,7,1\n007,7,3\n7,7,1\n12,55,1\n12,,\n12,7,0\n1001,12,2\n"
    experiment = read_small_experiment(tmp_path, edges=edges)
    assert experiment.edges().to_numpy().tolist() == [["7", "007", 3], ["12", "1001", 2]]
    assert experiment.notes == (
        "Left out ties with a blank end or a missing code: 1.",
        "Left out ties to ids outside the table of units: 1.",
        "Left out ties from a unit to itself: 1.",
        "Left out ties of weight zero: 1.",
        "Left out ties that repeat another: 1.",
    )


def test_align_edges_in_large_network_keeps_max_weight_of_duplicates():
    rng = np.random.default_rng(0)
    # With this many units, a pair's flat index exceeds 32 bits.
    ids = np.arange(70_000)
    sources, targets = rng.choice(ids[::3000], (2, 2000))
    edges = pd.DataFrame({"source": sources, "target": targets, "weight": rng.integers(1, 9, 2000)})
    experiment = ko.read_experiment(pd.DataFrame({"unit": rng.permutation(ids)}), edges, ties="out")
    expected = edges.query("source != target").groupby(["source", "target"], as_index=False).max()
    np.testing.assert_array_equal(experiment.edges().astype(int), expected)


@pytest.mark.parametrize(
    ("units", "edges", "message"),
    [
        (UNITS.assign(unit=range(1, 13)), nx.path_graph(12), "count the units from 0"),
        (UNITS.assign(unit=range(12)), nx.path_graph(range(1, 13)), "count the units from 1"),
        (UNITS.assign(unit=IDS - IDS.min()), ADJACENCY, "either the rows of the units or their numbers"),
        (UNITS.head(11), ADJACENCY, "cover 12 units and the table has 11"),
        (UNITS.drop(columns="unit"), EDGES, "Name the ids with `unit`"),
    ],
)
def test_align_edges_with_mismatched_numbering_raises(units, edges, message):
    with pytest.raises(ko.InputError, match=message):
        ko.read_experiment(units, edges)
