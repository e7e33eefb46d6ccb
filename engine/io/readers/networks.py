"""GraphML, GEXF and GML files, and NetworkX graphs."""

import logging
import lzma
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.limits import check_nesting_depth
from dlsm.engine.graph.node_index import as_text, to_arrow
from dlsm.engine.io.readers.edges import EdgeList
from dlsm.engine.io.readers.indexed_graph import IndexedGraph, read_indexed_graph
from dlsm.engine.io.readers.locations import LocalInput, make_read_error
from dlsm.engine.io.readers.request import EdgeRequest

if TYPE_CHECKING:
    import networkx as nx

log = logging.getLogger("dlsm")

XML_STRUCTURE_ATTRIBUTES = {"id", "source", "target", "directed", "type"}
SIDE_ATTRIBUTE = "bipartite"  # NetworkX's convention: 0 for a source and 1 for a target.
SIDE_VALUES = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}

Attributes = Mapping[str, object]


def read_xml_network(file: LocalInput, request: EdgeRequest) -> EdgeList:
    """Read the first graph of a GraphML or GEXF file, in any XML namespace. Each edge may have its own direction.

    NetworkX is not used: it rejects mixed directions, unlisted namespaces and attribute types that are never read here.
    """
    nodes: dict[str, Attributes] = {}
    endpoint_ids: list[str] = []
    edge_attributes: list[Attributes] = []
    is_undirected: list[bool] = []
    declarations = _XmlDeclarations()
    default_direction = None
    try:
        for tag, element in _iterate_first_graph(file, declarations):
            attributes = element.attrib
            if tag == "graph":
                direction = attributes.get("edgedefault", attributes.get("defaultedgetype"))
                default_direction = direction or default_direction
            elif tag == "node":
                nodes[attributes["id"]] = declarations.read_values(tag, element)
            elif tag == "edge":
                direction = attributes.get("directed", attributes.get("type", default_direction))
                endpoint_ids += [attributes["source"], attributes["target"]]
                is_undirected.append(direction not in ("directed", "true", "1"))
                own_values = {key: value for key, value in attributes.items() if key not in XML_STRUCTURE_ATTRIBUTES}
                edge_attributes.append(own_values | declarations.read_values(tag, element))
            else:
                raise ValueError("hyperedges are not supported")
    except KeyError as error:
        raise make_read_error(file.name, "XML", ValueError(f"an element lacks the attribute {error}")) from None
    except (OSError, EOFError, ValueError, LookupError, ElementTree.ParseError, lzma.LZMAError) as error:
        raise make_read_error(file.name, "XML", error) from None

    indices = {node_id: index for index, node_id in enumerate(nodes)}
    endpoints = np.array([indices.setdefault(node_id, len(indices)) for node_id in endpoint_ids], np.int64)
    if "" in indices:
        raise DlsmError(f"{file.name} has a node with an empty id; every node needs one.")
    node_ids = pa.array(list(indices), pa.large_string())
    graph = IndexedGraph(file.name, node_ids, endpoints[::2], endpoints[1::2], all(is_undirected))
    graph.is_mirrored = np.array(is_undirected, bool)
    return _read_network(graph, [nodes.get(node_id, {}) for node_id in indices], edge_attributes, request)


def read_gml(file: LocalInput, request: EdgeRequest) -> EdgeList:
    """Read a GML file. Nodes are identified by their labels if all are present and distinct, else by their numbers."""
    import networkx as nx

    with file.open_text() as stream:
        text = stream.read()
    depth = 0
    for token in re.finditer(r'"[^"]*+"|#.*|[][]', text):
        depth = max(0, depth + {"[": 1, "]": -1}.get(token[0], 0))
        check_nesting_depth(file.name, depth)
    # NetworkX rejects parallel edges unless the file declares them, and published files often do not.
    if not re.search(r"\bmultigraph\s+1", text):
        text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", re.sub(r"\bmultigraph[ \t]+0", "", text), count=1)
    try:
        graph = nx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), label=None)
    except (nx.NetworkXException, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise make_read_error(file.name, "GML", error) from None
    labels = [str(label) for _, label in graph.nodes(data="label") if label not in (None, "")]
    return read_networkx(file.name, graph, request, labels if len(set(labels)) == len(graph) else map(str, graph))


def read_networkx(name: str, graph: "nx.Graph", request: EdgeRequest, ids: Iterable[object] | None = None) -> EdgeList:
    """Return the edges of a NetworkX graph. `ids` replaces its nodes, in their order."""
    node_ids = to_arrow(list(graph if ids is None else ids))
    if len(as_text(node_ids).unique()) < len(node_ids):
        raise DlsmError(f"{name} has different nodes with the same text, such as 1 and '1'; relabel them.")
    indices = {node: index for index, node in enumerate(graph)}
    endpoints = np.array([indices[node] for edge in graph.edges() for node in edge], np.int64)
    indexed = IndexedGraph(name, node_ids, endpoints[::2], endpoints[1::2], not graph.is_directed())
    edge_attributes = [attributes for _, _, attributes in graph.edges(data=True)]
    return _read_network(indexed, list(graph.nodes.values()), edge_attributes, request)


def _read_network(
    graph: IndexedGraph, node_attributes: list[Attributes], edge_attributes: list[Attributes], request: EdgeRequest
) -> EdgeList:
    """Add the attributes of the edges to `graph`, and the sides of the nodes if all of them have one."""
    keys = dict.fromkeys(key for attributes in edge_attributes for key in attributes if key != "id")
    # By the convention of these formats, an edge without a weight has the weight 1.
    graph.attributes = {
        str(key): [attributes.get(key, 1 if key == "weight" else None) for attributes in edge_attributes]
        for key in keys
    }
    sides = [SIDE_VALUES.get(str(attributes.get(SIDE_ATTRIBUTE)).lower()) for attributes in node_attributes]
    if set(sides) == {False, True}:
        graph.is_target = np.array(sides)
        graph.side_evidence = f"its nodes have the attribute {SIDE_ATTRIBUTE!r}"
    return read_indexed_graph(graph, request)


class _XmlDeclarations:
    """The names and defaults of the attributes of a GraphML or GEXF file."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}
        self._defaults: dict[str, dict[str, str]] = {"node": {}, "edge": {}}

    def add(self, domain: str, element: ElementTree.Element) -> None:
        """Record a GraphML `key` or a GEXF `attribute` of "node", "edge" or "all" elements."""
        key = element.get("id", "")
        for tag in self._defaults.keys() if domain == "all" else self._defaults.keys() & {domain}:
            self._names[tag, key] = name = element.get("attr.name", element.get("title", key))
            if default := element.findtext("{*}default"):
                self._defaults[tag][name] = default

    def read_values(self, tag: str, element: ElementTree.Element) -> dict[str, str | None]:
        """Return the attributes of a "node" or "edge" element by name."""
        values: dict[str, str | None] = dict(self._defaults[tag])
        for child in [*element.iterfind("{*}data"), *element.iterfind("{*}attvalues/{*}attvalue")]:
            key = child.get("key", child.get("for", child.get("id", "")))
            values[self._names.get((tag, key), key)] = child.get("value", child.text)
        return values


def _iterate_first_graph(file: LocalInput, declarations: _XmlDeclarations) -> Iterator[tuple[str, ElementTree.Element]]:
    """Yield (tag without namespace, element) for the graphs, nodes and edges in the first top-level graph.

    A graph is yielded at its start and an edge at its end. A node is yielded at both, so that it precedes the nodes
    that are nested in it. `declarations` is filled along the way.
    """
    # XML declares its own encoding, unless the user overrides it.
    opened: AbstractContextManager[IO[Any]] = file.open_text() if file.encoding else file.open_bytes()
    ancestors: list[str] = []
    has_graph = False
    attribute_class = "node"
    with opened as stream:
        for event, element in ElementTree.iterparse(stream, ("start", "end")):
            if event == "end":
                tag = ancestors.pop()
                if tag in ("key", "attribute"):
                    declarations.add(element.get("for", "all") if tag == "key" else attribute_class, element)
                elif tag in ("node", "edge", "hyperedge") and "graph" in ancestors and "data" not in ancestors:
                    yield tag, element
                    element.clear()
                continue
            tag = element.tag.rpartition("}")[2]
            if tag == "graph" and "graph" not in ancestors:
                if has_graph:
                    log.warning("%s holds several graphs; reading only the first.", file.name)
                    return
                has_graph = True
            if tag == "graph" or (tag == "node" and "graph" in ancestors and "data" not in ancestors):
                yield tag, element
            elif tag == "attributes":
                attribute_class = element.get("class", "node")
            ancestors.append(tag)
            check_nesting_depth(file.name, len(ancestors))
