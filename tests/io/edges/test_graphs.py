import gzip

import igraph
import networkx as nx
import pytest
import scipy.io
from scipy import sparse

import knockon as ko
from tests.support.edge_tables import ADJACENCY, EDGES, GRAPH, assert_reference_network, read_directed

NAMED_IGRAPH = igraph.Graph.TupleList(EDGES.astype(str).to_numpy().tolist(), directed=True)
GRAPH_OBJECTS = {
    "networkx": GRAPH,
    "multigraph": nx.MultiDiGraph([*GRAPH.edges, *GRAPH.edges]),
    "igraph with names": NAMED_IGRAPH,
    "igraph from networkx": igraph.Graph.from_networkx(GRAPH),
    "igraph without names": igraph.Graph.Adjacency(ADJACENCY.tolist()),
    "scipy": sparse.csr_matrix(ADJACENCY),
    "numpy": ADJACENCY,
}
WRITER_BY_FILE_NAME = {
    "networkx.graphml": lambda path: nx.write_graphml(GRAPH, path),
    "networkx.graphml.gz": lambda path: path.write_bytes(
        gzip.compress("".join(nx.generate_graphml(GRAPH)).encode())
    ),
    "networkx.gml": lambda path: nx.write_gml(GRAPH, path),
    "networkx.gexf": lambda path: nx.write_gexf(GRAPH, path),
    "igraph.graphml": lambda path: NAMED_IGRAPH.write_graphml(str(path)),
    "igraph.gml": lambda path: NAMED_IGRAPH.write_gml(str(path)),
    "scipy.mtx": lambda path: scipy.io.mmwrite(path, sparse.coo_array(ADJACENCY.astype(int))),
    "scipy.npz": lambda path: sparse.save_npz(path, sparse.csr_matrix(ADJACENCY)),
}


@pytest.mark.parametrize("name", GRAPH_OBJECTS)
def test_read_graph_from_object_gives_reference_network(name):
    assert_reference_network(read_directed(GRAPH_OBJECTS[name]))


@pytest.mark.parametrize("file_name", WRITER_BY_FILE_NAME)
def test_read_graph_from_file_gives_reference_network(tmp_path, file_name):
    WRITER_BY_FILE_NAME[file_name](tmp_path / file_name)
    assert_reference_network(read_directed(tmp_path / file_name))


def test_read_graph_without_direction_exposes_both_ends():
    assert list(ko.read_experiment(nx.path_graph(3), ties="out").network.degree) == [1, 2, 1]
