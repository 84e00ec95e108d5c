"""Reading networkx and igraph graphs, NumPy and SciPy matrices, and their file formats."""

import io
import sys
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from scipy import sparse

from knockon.data.columns import find_column, find_first_column, find_free_name, resolve_column
from knockon.data.notes import record_note
from knockon.data.options import check_options_unset
from knockon.data.values import infer_column_values, parse_numeric_or_binary
from knockon.errors import InputError
from knockon.io.edges.edge_list import EdgeList
from knockon.io.edges.matrices import convert_matrix_to_edges
from knockon.io.formats.base import InputFile, LabelledMatrix
from knockon.io.formats.graphml import GraphTables, read_graphml
from knockon.numerics.arrays import Floats, Ints

# The vertex attributes in which igraph keeps ids.
IGRAPH_ID_ATTRIBUTES = ["name", "_nx_name", "id"]


def read_graph(source: Any, id_attribute: str | None, weight_attribute: str | None) -> EdgeList | None:
    """Return the ties of a graph or an array, or None if `source` is neither one nor a file of one.

    Args:
        source: An object or a path.
        id_attribute: The node attribute that holds the ids, if the graph has it.
        weight_attribute: The edge attribute that holds the weights. Defaults to "weight", if present.
    """
    if file := InputFile.from_source(source):
        source = _load_file(file)
    if isinstance(source, np.ndarray) or sparse.issparse(source):
        check_options_unset("an adjacency matrix", weight=weight_attribute)
        return convert_matrix_to_edges(LabelledMatrix(source))
    graph = _convert_to_tables(source)
    if graph is None:
        return None
    weights = _parse_weights(graph.edge_attributes.rename(columns=str), weight_attribute)
    sources, targets = _find_endpoint_indices(graph)
    nodes = _add_id_column(graph.node_attributes.rename(columns=str), graph.node_keys, id_attribute)
    return EdgeList(nodes, sources, targets, weights, has_node_list=True, is_undirected=not graph.is_directed)


def _load_file(file: InputFile) -> Any:
    """Return the graph or matrix in `file`, or None if its suffix is not that of such a format."""
    if file.suffix == ".graphml":
        return read_graphml(file)
    if file.suffix in (".gml", ".gexf"):
        return _load_with_networkx(file)
    with file.wrap_errors("a matrix", ValueError, KeyError, BadZipFile):
        if file.suffix == ".mtx":
            from scipy.io import mmread

            return mmread(io.BytesIO(file.read_bytes()), spmatrix=False)
        if file.suffix == ".npz":
            return sparse.load_npz(file.path)
        if file.suffix == ".npy":
            return np.load(file.path)
    return None


def _load_with_networkx(file: InputFile) -> Any:
    import networkx as nx

    # These parsers raise arbitrary exceptions for a malformed file.
    with file.wrap_errors("a graph", Exception):
        if file.suffix == ".gexf":
            return nx.read_gexf(io.BytesIO(file.read_bytes()))
        graph = nx.read_gml(io.BytesIO(file.read_bytes()), label=None)
    labels = {
        node: attributes.pop("label", attributes.get("name", node))
        for node, attributes in graph.nodes(data=True)
    }
    are_labels_unique = len(set(labels.values())) == len(labels)
    return nx.relabel_nodes(graph, labels) if are_labels_unique else graph


def _convert_to_tables(source: Any) -> GraphTables | None:
    if isinstance(source, GraphTables):
        return source
    if _is_library_graph(source, "networkx"):
        return _convert_networkx_graph(source)
    if _is_library_graph(source, "igraph"):
        return _convert_igraph_graph(source)
    return None


def _is_library_graph(source: object, library: str) -> bool:
    """Return whether `source` is a `library.Graph`, without importing the library."""
    return library in sys.modules and isinstance(source, sys.modules[library].Graph)


def _convert_networkx_graph(graph: Any) -> GraphTables:
    edges = list(graph.edges(data=True))
    edge_attributes = [attributes for _, _, attributes in edges]
    return GraphTables(
        node_attributes=pd.DataFrame(list(graph.nodes.values()), range(len(graph))),
        node_keys=pd.Series(list(graph), dtype=object),
        edge_attributes=pd.DataFrame(edge_attributes if any(edge_attributes) else []),
        sources=[source for source, _, _ in edges],
        targets=[target for _, target, _ in edges],
        is_directed=graph.is_directed(),
    )


def _convert_igraph_graph(graph: Any) -> GraphTables:
    def build_attribute_table(sequence: Any) -> pd.DataFrame:
        return pd.DataFrame({name: sequence[name] for name in sequence.attributes()}, range(len(sequence)))

    sources, targets = np.array(graph.get_edgelist(), dtype=np.int32).reshape(-1, 2).T
    return GraphTables(
        node_attributes=build_attribute_table(graph.vs),
        node_keys=None,
        edge_attributes=build_attribute_table(graph.es),
        sources=sources,
        targets=targets,
        is_directed=graph.is_directed(),
    )


def _parse_weights(edge_attributes: pd.DataFrame, weight_attribute: str | None) -> Floats | None:
    """Return the edges' weights, with 1 where an edge has none, or None if all are 1."""
    column: str | None
    if weight_attribute:
        column = resolve_column(weight_attribute, edge_attributes)
    else:
        column = find_column("weight", edge_attributes)
    if not column:
        return None
    weights = parse_numeric_or_binary(infer_column_values(edge_attributes[column]))
    if unweighted_count := np.isnan(weights).sum():
        record_note(f"Gave weight 1 to the graph's ties that have none: {unweighted_count:,}")
        weights = np.nan_to_num(weights, nan=1)
    return weights if (weights != 1).any() else None


def _find_endpoint_indices(graph: GraphTables) -> tuple[Ints, Ints]:
    """Return the edges' sources and targets as rows of the node table."""
    if graph.node_keys is None:
        return np.asarray(graph.sources), np.asarray(graph.targets)
    row_by_key = {key: row for row, key in enumerate(graph.node_keys.tolist())}
    try:
        sources = np.fromiter(map(row_by_key.__getitem__, graph.sources), np.int32)
        targets = np.fromiter(map(row_by_key.__getitem__, graph.targets), np.int32)
    except KeyError as error:
        raise InputError(f"The graph has a tie to {error}, but no such node.") from None
    return sources, targets


def _add_id_column(nodes: pd.DataFrame, keys: pd.Series | None, id_attribute: str | None) -> pd.DataFrame:
    """Return `nodes` with the ids in `unit`: an attribute if one holds them, or else the keys, if any."""
    candidate_names = [id_attribute or "unit", "unit"]
    # igraph's graphs have no keys, and the files that it writes have the keys n0, n1, ...
    if keys is None or keys.astype("str").eq("n" + keys.index.astype("str")).all():
        candidate_names += IGRAPH_ID_ATTRIBUTES
    if id_column := find_first_column(candidate_names, nodes):
        attributes = nodes.drop(columns=id_column)
        attributes = attributes.rename(columns={"unit": find_free_name("unit", attributes)})
        return attributes.assign(unit=nodes[id_column])
    return nodes if keys is None else nodes.assign(unit=keys.infer_objects())
