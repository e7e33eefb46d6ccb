"""The result of every graph reader."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DataSource
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.edge_attributes import EdgeRows
from dlsm.engine.graph.graph_index import NodeKeys
from dlsm.engine.graph.limits import check_declared_node_count
from dlsm.engine.graph.node_index import format_value
from dlsm.engine.graph.schema import AttributeSchema, EdgeBatch, EdgeColumns
from dlsm.engine.io.readers.attributes import AttributeReader
from dlsm.engine.io.readers.features import FeatureRows
from dlsm.engine.io.readers.in_memory import LazyTable
from dlsm.engine.io.readers.matrices import Matrix, is_sparse
from dlsm.engine.io.readers.request import EdgeRequest
from dlsm.engine.io.readers.sides import choose_bipartite
from dlsm.engine.storage.arrays import CHUNK_ROW_COUNT

log = logging.getLogger("dlsm")

ATTRIBUTE_HINT = "`weight` and `time` select weights and times"


@dataclass
class EdgeList:
    """A graph as an input provides it."""

    name: str
    batches: Iterable[EdgeBatch]  # Can be iterated only once.
    undirected: bool = False
    node_ids: pa.Array | None = None  # The nodes that the input declares, in its order; if bipartite, the sources.
    is_user_order: bool = True  # Whether the user knows that order, so that the rows of a matrix may follow it.
    features: FeatureRows | None = None
    labels: pa.Table | None = None  # The columns "id" and "label", and "side" if the graph is bipartite.
    min_edge_count: int = 0  # A lower estimate, if one is known before reading.
    columns: EdgeColumns | None = None
    bipartite: bool = False  # Whether sources and targets have separate id spaces.
    target_ids: pa.Array | None = None  # The targets that a bipartite input declares, in its order.
    row_keys: NodeKeys | None = None  # The declared nodes in the input's order, if the sides are interleaved in it.
    get_attributes: Callable[[], AttributeSchema] | None = None  # Call it after the last batch.


def create_numbered_ids(name: str, node_count: int, max_edge_count: int, first_id: int = 0) -> pa.Array:
    """Return the ids of nodes that an input declares only by their count. Raise `DlsmError` if it is implausible."""
    check_declared_node_count(name, node_count, max_edge_count)
    return pa.array(np.arange(first_id, first_id + node_count))


class IndexedEdges(NamedTuple):
    """Edges in memory, as indices into lists of ids."""

    source_ids: pa.Array
    target_ids: pa.Array
    sources: np.ndarray  # [edge_count]
    targets: np.ndarray  # [edge_count]
    attributes: Mapping[str, DataSource]  # Columns of equal length.
    attribute_rows: np.ndarray | None = None  # [edge_count]: each edge's row in them, if not its own index


def read_indexed_edges(name: str, edges: IndexedEdges, request: EdgeRequest) -> EdgeList:
    """Return `edges` with the weights and times among their attributes. Raise `DlsmError` if those are invalid."""
    rows = EdgeRows(edges.sources, edges.targets)
    schema = None
    if edges.attributes:
        table = _AttributeTable(name, edges)
        names = list(edges.attributes)
        reader = AttributeReader([table], (), request, {"weight": names.index("value")} if "value" in names else {})
        positions = reader.get_positions(table)
        if ignored := [format_value(each) for position, each in enumerate(names) if position not in positions]:
            log.warning("%s: ignoring the edges' %s; %s.", name, ", ".join(ignored[:8]), ATTRIBUTE_HINT)
        if positions and table.row_count:
            selection = slice(None) if edges.attribute_rows is None else edges.attribute_rows
            times, weights = (
                None if batches[0] is None else np.concatenate(batches)[selection]
                for batches in zip(*map(reader.parse, table.read_positions(positions)), strict=True)
            )
            rows = rows._replace(times=times, weights=weights)
            reader.log_warnings()
        schema = reader.get_schema
    batches = (
        convert_to_ids(rows.select(slice(start, start + CHUNK_ROW_COUNT)), edges.source_ids, edges.target_ids)
        for start in range(0, len(rows.sources), CHUNK_ROW_COUNT)
    )
    return EdgeList(name, batches, get_attributes=schema)


def convert_to_ids(rows: EdgeRows, source_ids: pa.Array, target_ids: pa.Array) -> EdgeBatch:
    """Replace the indices of `rows` with the ids that they refer to."""
    return EdgeBatch(source_ids.take(rows.sources), target_ids.take(rows.targets), rows.times, rows.weights)


def read_matrix_entries(name: str, entries: IndexedEdges, values: np.ndarray, request: EdgeRequest) -> EdgeList:
    """Return the nonzero `entries` of an adjacency matrix, with their `values` as weights unless all are 1."""
    has_weights = values.dtype.kind in "iuf" and request.weight is not False and (values != 1).any()
    return read_indexed_edges(name, entries._replace(attributes={"value": values} if has_weights else {}), request)


def read_adjacency_matrix(
    name: str, matrix: Matrix, request: EdgeRequest, first_id: int = 0, undirected: bool = False
) -> EdgeList:
    """Return one edge per nonzero entry. Of an undirected graph, only the lower triangle is read."""
    if matrix.ndim != 2 or (request.bipartite is False and matrix.shape[0] != matrix.shape[1]):
        raise DlsmError(f"{name} has shape {matrix.shape}; the adjacency matrix of one set of nodes must be square.")
    evidence = None if matrix.shape[0] == matrix.shape[1] else "it is not square"
    bipartite = choose_bipartite(name, request.bipartite, evidence)
    node_ids = create_numbered_ids(name, matrix.shape[0], matrix.size, first_id)
    target_ids = create_numbered_ids(name, matrix.shape[1], matrix.size, first_id) if bipartite else node_ids
    if is_sparse(matrix):
        matrix = matrix.tocoo()
        sources, targets = matrix.coords
        values = matrix.data
    else:
        sources, targets = matrix.nonzero()
        values = matrix[sources, targets]
    is_edge = values != 0
    if not is_edge.all():
        log.warning("%s: %d stored zeros are not edges.", name, np.count_nonzero(~is_edge))
    if undirected and not bipartite:
        is_edge &= sources >= targets
    entries = IndexedEdges(node_ids, target_ids, sources[is_edge], targets[is_edge], {})
    return replace(
        read_matrix_entries(name, entries, values[is_edge], request),
        undirected=undirected,
        node_ids=node_ids,
        bipartite=bipartite,
        target_ids=target_ids if bipartite else None,
    )


class _AttributeTable(LazyTable):
    """The attributes of edges. A row is described by its endpoints, since the input has no rows."""

    def __init__(self, name: str, edges: IndexedEdges) -> None:
        super().__init__(list(edges.attributes.values()), list(edges.attributes), name)
        self._edges = edges

    def describe_row(self, start: int, row: int) -> str:
        edges = self._edges
        edge = start + row
        if edges.attribute_rows is not None:
            edge = int(np.argmin(abs(edges.attribute_rows - edge)))
        source = format_value(edges.source_ids[edges.sources[edge]])
        return f"{self.name}, edge from {source} to {format_value(edges.target_ids[edges.targets[edge]])}"
