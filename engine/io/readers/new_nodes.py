"""Reading nodes that a run was not trained on: their ids, edges and features."""

import logging
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DataSource, NewNodeOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.csr_builder import build_csr
from dlsm.engine.graph.edge_attributes import EdgeRows, concatenate_rows
from dlsm.engine.graph.edge_writer import accumulate_weights
from dlsm.engine.graph.graph import Graph, as_matrix, map_features
from dlsm.engine.graph.graph_index import SIDES, GraphIndex, NodeKeys
from dlsm.engine.graph.node_index import NodeIndex, as_integers, as_text, format_value, strip_zero_fraction
from dlsm.engine.io.prepare_features import FeatureTarget, encode_missing_rows, write_features
from dlsm.engine.io.readers.datasets import read_prepared_graph
from dlsm.engine.io.readers.edges import EdgeList
from dlsm.engine.io.readers.features import FeatureRows, open_features
from dlsm.engine.io.readers.matrices import Matrix
from dlsm.engine.io.readers.node_order import find_null_markers, mixes_integer_spellings
from dlsm.engine.io.readers.nodes import read_node_list
from dlsm.engine.io.readers.registry import open_edges
from dlsm.engine.io.readers.sides import NodeColumns
from dlsm.kernels.types import CSR

log = logging.getLogger("dlsm")

WEIGHT_SAMPLE_SIZE = 10_000


class NewNodes(NamedTuple):
    """New node i has the index `graph.node_count + i`. Row i of each CSR lists its old and new neighbors.

    The CSRs have weights if the graph has.
    """

    ids: pa.Array
    out_edges: CSR
    in_edges: CSR
    features: Matrix | None  # [new_node_count, feature_count]
    source_count: int | None  # On a bipartite graph, this many new sources precede the new targets.


class GraphExtension(NamedTuple):
    """Edges and nodes to add to a graph. New node i has the index `graph.node_count + i`."""

    name: str
    rows: EdgeRows  # If the graph is directed and the input is not, both directions are listed.
    ids: pa.Array  # Of the new nodes, as text.
    features: Matrix | None  # [new_node_count, feature_count]; None without new nodes
    source_count: int | None  # On a bipartite graph, this many new sources precede the new targets.


def read_new_nodes(graph: Graph, source: DataSource, options: NewNodeOptions) -> NewNodes:
    """Return the nodes that `graph` lacks, with their edges.

    Raises:
        DlsmError: No node is new, or `read_extension` fails.
    """
    name, rows, ids, features, source_count = read_extension(graph, source, options)
    if not len(ids):
        raise DlsmError(f"{name} names no new node; export the run to get the nodes that it already has.")
    _warn_unanchored_edges(np.sort([rows.sources, rows.targets], axis=0).T - graph.node_count, ids)
    out_edges, in_edges = (
        adjacency._replace(indptr=adjacency.indptr[graph.node_count :])
        for adjacency in _build_adjacency(graph, rows.select_edges(), graph.node_count + len(ids))
    )
    integer_ids = as_integers(ids, graph.node_ids.type) if pa.types.is_integer(graph.node_ids.type) else None
    return NewNodes(ids if integer_ids is None else integer_ids, out_edges, in_edges, features, source_count)


def read_extension(graph: Graph, source: DataSource, options: NewNodeOptions) -> GraphExtension:
    """Read edges against `graph`. New nodes are in the order of the `nodes` option and then of their first edges.

    Edge and feature columns are matched to those of the graph's input by name, and its encoding is the default.

    Raises:
        DlsmError: An input is invalid, or the features differ from the graph's.
    """
    encoding = options.get("encoding") or graph.input_schema.encoding
    with (
        tempfile.TemporaryDirectory() as directory,
        open_edges(source, options | {"encoding": encoding}, Path(directory), graph.is_bipartite, graph) as opened,
    ):
        temp_directory = Path(directory)
        edges = read_prepared_graph(opened) if isinstance(opened, Graph) else opened
        columns = NodeColumns(graph.is_bipartite, graph.input_schema.columns)
        spaces = [NodeIndex() for _ in range(2 if graph.is_bipartite else 1)]
        row_keys = None
        if options.get("nodes") is not None:
            row_keys = read_node_list(options["nodes"], columns, encoding, temp_directory, spaces)
        for space, declared_ids in zip(spaces, (edges.node_ids, edges.target_ids), strict=False):
            if declared_ids is not None:
                space.add(declared_ids)
        if row_keys is None or not graph.is_bipartite:
            is_target = np.arange(sum(space.count for space in spaces)) >= spaces[0].count
            row_keys = NodeKeys(pa.concat_arrays([space.get_ids() for space in spaces]), is_target)
        rows = _index_rows(edges, spaces)

        node_indices, new_spaces = _assign_node_indices(edges.name, graph, spaces)
        new_ids = pa.concat_arrays([space.get_ids() for space in new_spaces])
        matrix = None
        if len(new_ids):
            feature_source = options.get("features")
            with (
                nullcontext(edges.features)
                if feature_source is None
                else open_features(
                    feature_source, GraphIndex(spaces), columns, encoding, temp_directory, graph.feature_names
                )
            ) as features:
                target = FeatureTarget(new_ids, GraphIndex(new_spaces), row_keys, graph)
                matrix = _build_feature_matrix(graph, features, target, temp_directory)

    rows = rows._replace(sources=node_indices[0][rows.sources], targets=node_indices[-1][rows.targets])
    rows = _complete_weights(graph, edges.name, rows.select(np.minimum(rows.sources, rows.targets) >= 0))
    if (edges.undirected or options.get("undirected")) and not (graph.undirected or graph.is_bipartite):
        rows = concatenate_rows([rows, rows.reverse()])
    return GraphExtension(edges.name, rows, new_ids, matrix, new_spaces[0].count if graph.is_bipartite else None)


def _index_rows(edges: EdgeList, spaces: list[NodeIndex]) -> EdgeRows:
    """Add the endpoints to their id spaces in the order of the file, and return the rows as indices into those."""
    batches = []
    for batch in edges.batches:
        if edges.bipartite:
            sources = spaces[0].add(batch.sources)
            targets = spaces[1].add(batch.targets)
        else:
            ids = pa.concat_arrays([as_text(batch.sources), as_text(batch.targets)])
            interleaved = np.arange(len(ids)).reshape(2, -1).T.ravel()
            sources, targets = spaces[0].add(ids.take(interleaved)).reshape(-1, 2).T
        batches.append(EdgeRows(sources, targets, batch.times, batch.weights))
    return concatenate_rows(batches)


def _assign_node_indices(name: str, graph: Graph, spaces: list[NodeIndex]) -> tuple[list[np.ndarray], list[NodeIndex]]:
    """Return, for each id space, the node index of each of its ids (-1 for a null), and an index of the new ones."""
    node_indices = []
    new_spaces = []
    next_index = graph.node_count
    for space, side in zip(spaces, SIDES, strict=False):
        ids = space.get_ids()
        if mixes_integer_spellings(ids):
            ids = strip_zero_fraction(ids)
        indices = graph.index.find(ids, side)
        is_new = (indices < 0) & ~find_null_markers(name, ids)
        new_spaces.append(new_space := NodeIndex())
        indices[is_new] = next_index + new_space.add(ids.filter(is_new))
        next_index += new_space.count
        node_indices.append(indices)
    return node_indices, new_spaces


def _complete_weights(graph: Graph, name: str, rows: EdgeRows) -> EdgeRows:
    """Give rows without weights the median weight of `graph`, if its input had a weight column."""
    attributes = graph.input_schema.attributes
    if rows.weights is not None or not (len(rows.sources) and graph.edge_weights and attributes and attributes.weight):
        return rows
    weights = graph.events.weights if graph.events else graph.edge_weights.outgoing
    median = np.median(weights[:: len(weights) // WEIGHT_SAMPLE_SIZE + 1])
    log.warning("%s has no weights; its rows get the run's median weight, %g.", name, median)
    return rows._replace(weights=np.full(len(rows.sources), median, np.float32))


def _build_adjacency(graph: Graph, rows: EdgeRows, node_count: int) -> list[CSR]:
    """Return the out- and in-adjacency of `rows`, with summed weights if `graph` has weights."""
    adjacencies = list(build_csr(rows.sources, rows.targets, node_count, graph.undirected))
    if graph.edge_weights:
        if graph.undirected:
            rows = concatenate_rows([rows, rows.reverse()])
        for index, directed_rows in enumerate((rows, rows.reverse())):
            sums = np.zeros(len(adjacencies[index].indices), np.float32)
            accumulate_weights(sums, adjacencies[index], [directed_rows])
            adjacencies[index] = adjacencies[index]._replace(weights=sums)
    return adjacencies


def _warn_unanchored_edges(endpoints: np.ndarray, new_ids: pa.Array) -> None:
    """`endpoints` is `[edge_count, 2]`: ascending indices into `new_ids`, in which an old node is negative."""
    lower, upper = endpoints.T
    if old_edge_count := int((upper < 0).sum()):
        log.warning("Ignoring %d edges between nodes that the run already has.", old_edge_count)
    # This is the symptom of a header that was read as an edge, or of ids that are spelled differently.
    unanchored = np.setdiff1d(endpoints[lower >= 0], upper[lower < 0])
    if len(unanchored):
        example = format_value(new_ids[int(unanchored[0])])
        log.warning("%d new nodes, such as %s, have edges to new nodes only.", len(unanchored), example)


def _build_feature_matrix(
    graph: Graph, features: FeatureRows | None, target: FeatureTarget, temp_directory: Path
) -> Matrix | None:
    """Return one row per new node. Features without ids must have one row for each of `target.row_keys`."""
    if graph.features is None:
        if features is not None:
            log.warning("Ignoring %s, since the run was trained without features.", features.name)
        return None
    feature_count = graph.feature_count
    if features is None:
        if (matrix := encode_missing_rows(graph, len(target.node_ids))) is None:
            raise DlsmError(f"This run was trained with {feature_count} features; pass the new nodes' with `features`.")
        log.warning("Without `features`, the features of the new nodes count as missing.")
        return matrix
    if features.keys is None and (target.row_keys is None or features.row_count != len(target.row_keys.ids)):
        raise DlsmError(f"{features.name} does not say which row is which node; list one id per row with `nodes`.")
    layout = write_features(temp_directory, features, target)
    if layout["width"] != feature_count:
        raise DlsmError(f"{features.name} has {layout['width']} features and the run has {feature_count}.")
    return as_matrix(map_features(temp_directory, layout, len(target.node_ids)), feature_count).copy()
