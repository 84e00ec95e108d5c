"""Streaming GraphML into columns, which is several times as fast as building a networkx graph."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple
from xml.parsers import expat

import pandas as pd

from knockon.errors import InputError
from knockon.io.formats.base import InputFile


class GraphTables(NamedTuple):
    """A graph as tables.

    Attributes:
        node_attributes: One row per node.
        node_keys: The nodes' identifiers, or None if edges refer to nodes by position.
        edge_attributes: One row per edge.
        sources: Each edge's source, as a key or a position.
        targets: Each edge's target, likewise.
        is_directed: Whether the edges have a direction.
    """

    node_attributes: pd.DataFrame
    node_keys: pd.Series | None
    edge_attributes: pd.DataFrame
    sources: Collection[object]
    targets: Collection[object]
    is_directed: bool


def read_graphml(file: InputFile) -> GraphTables:
    """Read the one graph in `file`. Its attributes remain text."""
    handler = _GraphMLHandler(file)
    parser = expat.ParserCreate()
    parser.StartElementHandler = handler.start_element
    parser.EndElementHandler = handler.end_element
    parser.CharacterDataHandler = handler.text_chunks.append
    parser.buffer_text = True
    with file.wrap_errors("GraphML", expat.ExpatError, KeyError):
        parser.Parse(file.read_bytes(), True)
    if handler.is_directed is None:
        raise InputError(f"{file} holds no graph.")
    return GraphTables(
        node_attributes=handler.build_attribute_table("node", len(handler.node_keys)),
        node_keys=pd.Series(handler.node_keys, dtype="str"),
        edge_attributes=handler.build_attribute_table("edge", len(handler.sources)),
        sources=handler.sources,
        targets=handler.targets,
        is_directed=handler.is_directed,
    )


class _GraphMLHandler:
    """Accumulates nodes, edges and their attributes from the XML parser's events."""

    def __init__(self, file: InputFile) -> None:
        self.node_keys: list[str] = []
        self.sources: list[object] = []
        self.targets: list[object] = []
        self.text_chunks: list[str] = []
        # None until the <graph> element starts.
        self.is_directed: bool | None = None
        self._file = file
        # The XML attributes of each <key> element, by its id.
        self._declarations: dict[str, dict[str, str]] = {}
        # The text of each <data> element, by its parent's tag, its key and its parent's row.
        self._values: dict[str, dict[str, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
        self._parent_tag = "graph"
        self._parent_row = 0
        self._current_key = ""

    def start_element(self, tag: str, attributes: dict[str, str]) -> None:
        self.text_chunks.clear()
        if tag == "data":
            self._current_key = attributes["key"]
        elif tag == "edge":
            self._parent_tag = tag
            self._parent_row = len(self.sources)
            self.sources.append(attributes["source"])
            self.targets.append(attributes["target"])
            if "directed" in attributes and (attributes["directed"] == "true") != self.is_directed:
                raise InputError(f"{self._file} mixes directed and undirected ties.")
        elif tag == "node":
            self._parent_tag = tag
            self._parent_row = len(self.node_keys)
            self.node_keys.append(attributes["id"])
        elif tag == "key":
            self._current_key = attributes["id"]
            self._declarations[self._current_key] = attributes
        elif tag == "hyperedge" or (tag == "graph" and self.is_directed is not None):
            raise InputError(f"{self._file} must hold one graph, without hyperedges.")
        elif tag == "graph":
            self.is_directed = attributes.get("edgedefault") == "directed"

    def end_element(self, tag: str) -> None:
        if tag == "data":
            self._values[self._parent_tag][self._current_key][self._parent_row] = "".join(self.text_chunks)
        elif tag == "default":
            self._declarations[self._current_key]["default"] = "".join(self.text_chunks)
        elif tag in ("node", "edge"):
            self._parent_tag = "graph"

    def build_attribute_table(self, tag: str, row_count: int) -> pd.DataFrame:
        """Return the attributes of the "node" or "edge" elements, with one row per element."""
        columns: dict[str, pd.Series] = {}
        for key, declaration in self._declarations.items():
            name = declaration.get("attr.name")
            if not name or declaration.get("for", "all") not in (tag, "all"):
                continue
            values = pd.Series(self._values[tag][key], dtype="str").reindex(range(row_count))
            if "default" in declaration:
                values = values.fillna(declaration["default"])
            # networkx declares an attribute once for each type that its values have.
            columns[name] = columns[name].fillna(values) if name in columns else values
        return pd.DataFrame(columns, range(row_count))
