"""Running experiments depend on the clusters, so the expected labels are those that knockon 0.5.0 gave."""

import networkx as nx
import numpy as np

from knockon.data.partitioning import detect_communities, find_capped_clusters

ADJACENCY = nx.to_scipy_sparse_array(nx.karate_club_graph(), weight=None)
BLOCKS = np.arange(34) // 24


def test_size_capped_clusters_match_version_0_5():
    assert (
        "".join(f"{label:x}" for label in find_capped_clusters(ADJACENCY, BLOCKS, 6))
        == "0101022134001156278091abccdccddcdd"
    )


def test_louvain_communities_match_version_0_5():
    assert (
        "".join(f"{label:x}" for label in detect_communities(ADJACENCY, BLOCKS))
        == "00112221112011342050607899a99aa9aa"
    )
