import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from knockon.data.graph_statistics import compute_local_clustering, count_two_hop_neighbours

GRAPH = nx.gnm_random_graph(80, 240, seed=0)
ADJACENCY = sparse.csr_array(nx.to_numpy_array(GRAPH, dtype=np.float32))


def test_local_clustering_matches_networkx():
    assert list(compute_local_clustering(ADJACENCY)) == pytest.approx(list(nx.clustering(GRAPH).values()))


def test_two_hop_neighbour_counts_match_networkx():
    assert list(count_two_hop_neighbours(ADJACENCY)) == [
        len(nx.ego_graph(GRAPH, node, 2)) - 1 for node in GRAPH
    ]
