"""Inputs that bring features and labels with their edges: Open Graph Benchmark, prepared graphs and the demo."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph, as_matrix
from dlsm.engine.graph.graph_index import NodeKeys, build_side_column
from dlsm.engine.graph.node_index import NodeIndex, as_text
from dlsm.engine.graph.schema import AttributeSchema, EdgeBatch
from dlsm.engine.graph.synthetic import create_demo_graph
from dlsm.engine.io.readers.columns import NODE, Column
from dlsm.engine.io.readers.edge_tables import read_edge_tables
from dlsm.engine.io.readers.edges import EdgeList, convert_to_ids, create_numbered_ids
from dlsm.engine.io.readers.features import FeatureRows, read_unkeyed_features
from dlsm.engine.io.readers.indexed_graph import IndexedGraph, read_indexed_graph
from dlsm.engine.io.readers.locations import LocalInput
from dlsm.engine.io.readers.request import EdgeRequest
from dlsm.engine.io.readers.sources import open_table

log = logging.getLogger("dlsm")

DEMO = "demo"


def read_demo() -> EdgeList:
    """Return the built-in graph, with each node's first community as its label."""
    graph = create_demo_graph()
    node_ids = pa.array(np.arange(graph.nodes))
    batches = (EdgeBatch(node_ids.take(sources), node_ids.take(targets)) for sources, targets in graph.batches())
    labels = pa.table({"id": node_ids, "label": graph.memberships[:, 0]})
    return EdgeList(DEMO, batches, node_ids=node_ids, labels=labels)


def read_prepared_graph(graph: Graph, keeps_weights: bool = True, keeps_times: bool = True) -> EdgeList:
    """Return the content of a stored graph, so that it can be stored again with other options."""

    def iterate_batches() -> Iterator[EdgeBatch]:
        for rows in graph.iterate_rows():
            times = rows.times if keeps_times else None
            weights = rows.weights if keeps_weights else None
            yield convert_to_ids(rows._replace(times=times, weights=weights), graph.node_ids, graph.node_ids)

    attributes = graph.input_schema.attributes or AttributeSchema()
    if not keeps_weights:
        attributes = replace(attributes, weight=None, ignores_weights=True)
    if not keeps_times:
        attributes = replace(attributes, time=None)
    edges = EdgeList(
        str(graph.path),
        iterate_batches(),
        graph.undirected,
        graph.node_ids[: graph.source_range.stop],
        is_user_order=False,
        min_edge_count=graph.edge_count,
        columns=graph.input_schema.columns,
        bipartite=graph.is_bipartite,
        target_ids=graph.node_ids[graph.target_range.start :] if graph.is_bipartite else None,
        get_attributes=lambda: attributes,
    )
    nodes = np.arange(graph.node_count)
    if graph.features is not None:
        matrix = as_matrix(graph.features, graph.feature_count)
        keys = NodeKeys(graph.node_ids, nodes >= graph.target_range.start if graph.is_bipartite else None)
        edges.features = FeatureRows(edges.name, matrix, keys, graph.feature_names, graph.feature_encoding_path)
    if graph.labels is not None:
        names = pa.array(graph.label_names).take(pa.array(graph.labels, mask=graph.labels < 0))
        edges.labels = pa.table({"id": graph.node_ids, "label": names})
        if graph.source_count is not None:
            edges.labels = edges.labels.append_column("side", build_side_column(nodes, graph.source_count))
    return edges


def read_ogb(
    file: LocalInput, parts: list[LocalInput], required: Sequence[Column], request: EdgeRequest, temp_directory: Path
) -> EdgeList:
    """Read the `raw` directory of an Open Graph Benchmark dataset, whose files are `parts`; `file` holds the edges."""
    count_file, feature_file, label_file = (
        find_unique_part(parts, rf"{stem}\.csv(\.gz)?") for stem in ("num-node-list", "node-feat", "node-label")
    )
    table_request = request if count_file is None else EdgeRequest(bipartite=False, weight=False, time=False)
    edges = read_edge_tables(file.name, [open_table(file, required)], required, table_request, infer=False)
    log.info("Reading %s as the edges of an Open Graph Benchmark dataset.", file.name)
    if count_file is None:
        if other := next((part for part in parts if part not in (file, feature_file, label_file)), None):
            raise DlsmError(f"It is unclear whether {other.name} holds edges too; pass {file.name}, or rename it.")
        return edges
    batches = open_table(count_file, (NODE,)).read_positions([0])
    counts = [count for (column,), _ in batches for count in column.to_pylist()]
    if len(counts) != 1 or not re.fullmatch(r"\d{1,20}", counts[0]):
        raise DlsmError(f"{count_file.name} does not hold one node count; expected a dataset of a single graph.")
    node_ids = create_numbered_ids(count_file.name, int(counts[0]), max_edge_count=file.path.stat().st_size)
    sources, targets = _read_endpoints(edges, count_file.name, node_ids)
    graph = IndexedGraph(file.name, as_text(node_ids), sources, targets)
    if weight_file := find_unique_part(parts, r"edge_weight\.csv(\.gz)?"):
        weights = np.array(read_unkeyed_features(weight_file, temp_directory).matrix[:, 0])
        if len(weights) != len(sources):
            raise DlsmError(f"{weight_file.name} has {len(weights):,} rows and {file.name} has {len(sources):,}.")
        graph.attributes = {"weight": weights}
    if label_file:
        graph.classes = np.array(read_unkeyed_features(label_file, temp_directory).matrix)
    if feature_file:  # Last, since its matrix maps the temporary file that each of these calls rewrites.
        graph.features = read_unkeyed_features(feature_file, temp_directory)
    return read_indexed_graph(graph, request)


def _read_endpoints(edges: EdgeList, count_name: str, node_ids: pa.Array) -> np.ndarray:
    """Return the endpoints as `[2, edge_count]` indices into `node_ids`."""
    index = NodeIndex(node_ids)
    batches = [np.stack([index.find(batch.sources), index.find(batch.targets)]) for batch in edges.batches]
    endpoints = np.concatenate([np.empty((2, 0), np.int32), *batches], axis=1)
    if (endpoints < 0).any():
        row = (endpoints < 0).any(0).argmax() + 1
        raise DlsmError(f"{edges.name}, row {row}: an id is not one of the {len(node_ids)} nodes in {count_name}.")
    return endpoints


def find_unique_part(parts: list[LocalInput], pattern: str) -> LocalInput | None:
    """Return the part whose file name matches `pattern`, if there is exactly one."""
    matches = [part for part in parts if re.fullmatch(pattern, part.path.name)]
    return matches[0] if len(matches) == 1 else None
