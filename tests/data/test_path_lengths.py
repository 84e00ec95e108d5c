import networkx as nx
import pytest

from knockon.data.path_lengths import compute_mean_path_length


def test_mean_path_length_matches_networkx_on_largest_component():
    largest_component = nx.connected_watts_strogatz_graph(60, 4, 0.1, seed=0)
    adjacency = nx.to_scipy_sparse_array(nx.disjoint_union(nx.path_graph(10), largest_component))
    assert compute_mean_path_length(adjacency) == pytest.approx(
        nx.average_shortest_path_length(largest_component)
    )
