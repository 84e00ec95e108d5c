"""Converting a network to a networkx or igraph graph."""

from typing import Any

import numpy as np
import pandas as pd

from knockon.data.columns import find_free_name
from knockon.data.network import Network


def to_networkx(network: Network, units: pd.DataFrame) -> Any:
    """Return a graph whose nodes are `units.unit`, with each unit's non-missing values as attributes."""
    import networkx as nx

    graph = nx.Graph() if network.ties == "undirected" else nx.DiGraph()
    records = units.drop(columns="unit").to_dict("records")
    attributes = ({name: value for name, value in record.items() if pd.notna(value)} for record in records)
    graph.add_nodes_from(zip(units.unit, attributes, strict=True))
    edges = zip(*(column.tolist() for _, column in network.edges().items()), strict=True)
    if network.weighted:
        graph.add_weighted_edges_from(edges)
    else:
        graph.add_edges_from(edges)
    return graph


def to_igraph(network: Network, units: pd.DataFrame) -> Any:
    """Return a graph with the columns of `units` as vertex attributes, and the ids in `name`."""
    import igraph

    edges = network.get_distinct_ties()
    attributes = units.astype(object).where(units.notna(), None)
    attributes = attributes.rename(columns={"name": find_free_name("name", attributes)})
    return igraph.Graph(
        len(network),
        np.column_stack([edges.row, edges.col]),
        directed=network.ties != "undirected",
        vertex_attrs={"name": attributes.unit.tolist()} | attributes.to_dict("list"),
        edge_attrs={"weight": edges.data.tolist()} if network.weighted else {},
    )
