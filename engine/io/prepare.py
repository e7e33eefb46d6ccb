"""Storing any input as a graph. Memory use grows with the node count; the edges are sorted on disk."""

import json
import logging
import shutil
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DataSource, GraphOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.edge_writer import StoredEdges, write_edges
from dlsm.engine.graph.graph import (
    DENSE_FEATURES,
    FEATURE_ENCODING,
    LABEL_NAMES,
    LABELS,
    MANIFEST,
    SPARSE_FEATURES,
    FeatureLayout,
    Graph,
    GraphManifest,
    compute_fingerprint,
    is_graph,
    write_ids,
)
from dlsm.engine.graph.graph_index import build_graph_index
from dlsm.engine.graph.limits import check_disk_space
from dlsm.engine.graph.node_index import text_buffers
from dlsm.engine.graph.schema import AttributeSchema, InputSchema
from dlsm.engine.io.edge_spool import EdgeSpool
from dlsm.engine.io.prepare_features import FeatureTarget, write_features
from dlsm.engine.io.readers.datasets import read_prepared_graph
from dlsm.engine.io.readers.edges import EdgeList
from dlsm.engine.io.readers.features import open_features
from dlsm.engine.io.readers.labels import Labels, read_label_table
from dlsm.engine.io.readers.locations import get_input_paths
from dlsm.engine.io.readers.node_order import restore_id_type
from dlsm.engine.io.readers.registry import open_edges
from dlsm.engine.io.readers.sides import NodeColumns
from dlsm.engine.storage.atomic import is_absent_or_empty, link_or_copy, write_directory_atomically
from dlsm.engine.storage.paths import StrPath

log = logging.getLogger("dlsm")


def prepare(source: DataSource, out: StrPath, options: GraphOptions | None = None) -> Graph:
    """Store the graph in `source` at `out`, which may be absent, empty, or hold the same graph.

    Args:
        source: A file, a directory of parts, a URI, a prepared graph, "demo", or a table, matrix, NetworkX graph or
            PyG `Data`. The `nodes`, `features` and `labels` options may be objects in memory too.

    Raises:
        DlsmError: An input is invalid or exceeds a limit, or `out` holds other data.
    """
    options = options or {}
    if not is_absent_or_empty(out) and not is_graph(out):
        raise DlsmError(f"{out} already exists and is not a graph; remove it or choose another `out`.")
    if is_graph(out):
        options = _apply_released_defaults(options, Graph(out))
    try:
        with write_directory_atomically(out) as directory:
            with tempfile.TemporaryDirectory(dir=directory) as temp_directory:
                manifest = _store_input(source, options, directory, Path(temp_directory))
            manifest.write(directory)
            if is_graph(out):
                if Graph(out).fingerprint != manifest.fingerprint:
                    raise DlsmError(f"{out} already holds a graph of other data; remove it or choose another `out`.")
                shutil.rmtree(directory)
    except OSError as error:
        raise DlsmError(f"Cannot prepare {out} ({error}); check the free space and the permissions.") from None
    except MemoryError:
        raise DlsmError("The input does not fit in memory; use a larger machine, or shorter ids.") from None
    return Graph(out)


def _apply_released_defaults(options: GraphOptions, stored_graph: Graph) -> GraphOptions:
    """Return `options` under which a command of 0.1.0, which inferred no sides, weights or times, can resume."""
    options = options.copy()
    if stored_graph.input_schema.attributes is None:
        options["bipartite"] = options.get("bipartite") or stored_graph.is_bipartite
        options["weight"] = options.get("weight") or False
        options["time"] = options.get("time") or False
    return options


def _store_input(source: DataSource, options: GraphOptions, directory: Path, temp_directory: Path) -> GraphManifest:
    """Write the arrays of the graph into `directory`, and return its manifest."""
    node_sources = [options.get("nodes"), options.get("features"), options.get("labels")]
    paths = get_input_paths(source.path if isinstance(source, Graph) else source, *node_sources)
    encoding = options.get("encoding")
    keeps_weights = options.get("weight") is not False
    keeps_times = options.get("time") is not False
    with open_edges(source, options, temp_directory, options.get("bipartite")) as opened:
        if isinstance(opened, Graph):
            paths = list(dict.fromkeys(paths + opened.input_paths))
            encoding = encoding or opened.input_schema.encoding
            changes_edges = (
                opened.parent is not None
                or (options.get("undirected") and not opened.undirected)
                or (opened.edge_weights and not keeps_weights)
                or (opened.events and not keeps_times)
            )
            if not changes_edges and all(node_source is None for node_source in node_sources):
                for path in opened.path.iterdir():
                    if path.is_file() and path.name != MANIFEST:
                        link_or_copy(path, directory / path.name)
                return replace(opened.manifest, input=replace(opened.input_schema, paths=paths, encoding=encoding))
        edges = read_prepared_graph(opened, keeps_weights, keeps_times) if isinstance(opened, Graph) else opened
        manifest = _write_graph(edges, options | {"encoding": encoding}, directory, temp_directory)
    return replace(manifest, input=replace(manifest.input, paths=paths))


def _write_graph(edges: EdgeList, options: GraphOptions, directory: Path, temp_directory: Path) -> GraphManifest:
    check_disk_space(edges.name, edges.min_edge_count, temp_directory)
    encoding = options.get("encoding")
    spool = EdgeSpool(temp_directory / "edges.npy", edges, options)

    layout = feature_names = None
    label_source = edges.labels if options.get("labels") is None else options["labels"]
    feature_source = options.get("features")
    if label_source is not None or feature_source is not None or edges.features:
        index = build_graph_index(spool.node_ids, spool.source_count)
        if label_source is not None:
            write_labels(directory, read_label_table(label_source, index, edges.columns, encoding))
        columns = NodeColumns(edges.bipartite, edges.columns)
        with (
            nullcontext(edges.features)
            if feature_source is None
            else open_features(feature_source, index, columns, encoding, temp_directory)
        ) as features:
            if features:
                layout = write_features(directory, features, FeatureTarget(spool.node_ids, index, spool.row_keys))
                feature_names = features.column_names
    write_ids(directory, restore_id_type(spool.node_ids, spool.id_types))

    undirected = (options.get("undirected", False) or edges.undirected) and not edges.bipartite
    if edges.bipartite and options.get("undirected"):
        log.warning("Ignoring `undirected`: edges of a bipartite graph run from its sources to its targets.")
    if undirected and not options.get("undirected"):
        log.info("%s declares that it is undirected.", edges.name)
    attributes = edges.get_attributes() if edges.get_attributes else AttributeSchema()
    if options.get("weight") is False:
        attributes = replace(attributes, ignores_weights=True)
    weighted = False if attributes.ignores_weights else None
    stored = write_edges(directory, spool.iterate_rows, len(spool.node_ids), undirected, weighted)
    if not stored.edge_count:
        content = "only self-loops" if stored.loop_count else "no edges"
        condition = " with a positive weight" if attributes.weight else ""
        raise DlsmError(
            f"{edges.name} holds {content}; expected a source and a different target{condition} on each line."
        )
    manifest = build_manifest(directory, spool.node_ids, spool.source_count, undirected, stored, layout)
    if spool.source_count is not None:
        log.info("The bipartite graph has %(sources)d sources and %(targets)d targets.", manifest.counts)
    if weighted is None and stored.has_weights and stored.has_repeats:
        message = "%s: %d rows repeat a pair, which adds to its weight; `weight=False` ignores that."
        log.info(message, edges.name, manifest.counts["duplicates_dropped"])
    return replace(manifest, input=InputSchema(edges.columns, encoding, feature_names, attributes=attributes))


def write_labels(directory: Path, labels: Labels) -> None:
    """Store each node's label and the label names in the graph `directory`."""
    np.save(directory / LABELS, labels.labels)
    (directory / LABEL_NAMES).write_text(json.dumps(labels.names))


def build_manifest(
    directory: Path,
    node_ids: pa.Array,
    source_count: int | None,
    undirected: bool,
    stored: StoredEdges,
    layout: FeatureLayout | None,
) -> GraphManifest:
    """Return the manifest, without an input schema, of the files in `directory`. `node_ids` are text."""
    node_paths = (
        directory / name for name in (DENSE_FEATURES, *SPARSE_FEATURES, FEATURE_ENCODING, LABELS, LABEL_NAMES)
    )
    fingerprint = compute_fingerprint(
        json.dumps([undirected, layout] if source_count is None else [undirected, layout, source_count]),
        *text_buffers(node_ids),
        *stored.list_identifying_paths(directory),
        *sorted(filter(Path.is_file, node_paths)),
    )
    counts = {
        "nodes": len(node_ids),
        "edges": stored.edge_count,
        "loops_dropped": stored.loop_count,
        "duplicates_dropped": stored.row_count - stored.edge_count,
    }
    if source_count is not None:
        counts |= {"sources": source_count, "targets": len(node_ids) - source_count}
    has_labels = (directory / LABELS).is_file()
    return GraphManifest(
        counts, undirected, fingerprint, layout, has_labels, weights=stored.has_weights, event_count=stored.event_count
    )
