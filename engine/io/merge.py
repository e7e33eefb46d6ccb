"""Storing a graph together with new edges and nodes as a new graph."""

import logging
import shutil
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DataSource, GraphOptions
from dlsm.engine.graph.csr_builder import pack_pairs
from dlsm.engine.graph.edge_attributes import EdgeRows
from dlsm.engine.graph.edge_writer import write_edges
from dlsm.engine.graph.graph import FEATURE_ENCODING, Graph, as_matrix, write_ids
from dlsm.engine.graph.graph_index import build_graph_index
from dlsm.engine.graph.limits import check_disk_space
from dlsm.engine.graph.node_index import as_text
from dlsm.engine.io.prepare import build_manifest, write_labels
from dlsm.engine.io.prepare_features import write_stacked_features
from dlsm.engine.io.readers.labels import Labels, read_label_table
from dlsm.engine.io.readers.locations import get_input_paths
from dlsm.engine.io.readers.matrices import Matrix
from dlsm.engine.io.readers.new_nodes import GraphExtension, read_extension
from dlsm.engine.io.readers.node_order import restore_id_type
from dlsm.engine.storage.atomic import write_directory_atomically
from dlsm.engine.storage.paths import StrPath

log = logging.getLogger("dlsm")


def merge_graph(graph: Graph, source: DataSource, out: StrPath, options: GraphOptions) -> Graph:
    """Store `graph` and the edges in `source`, which may be none, at the unused path `out`.

    `source` is read with the columns of the graph's input. Its weights add to those of old edges. A row that equals a
    stored event is skipped, so that overlapping exports of a log are harmless. Old nodes keep their features,
    and their labels unless the `labels` option has others.

    Raises:
        DlsmError: An input is invalid, or the features of new nodes are missing or differ from the graph's.
    """
    extension = read_extension(graph, source, options)
    new_rows = _drop_stored_events(graph, _complete_times(graph, extension))
    old_count = graph.node_count
    old_source_count = graph.source_range.stop
    new_source_count = len(extension.ids) if extension.source_count is None else extension.source_count
    source_count = old_source_count + new_source_count if graph.is_bipartite else None

    def order_parts(old: Matrix | pa.Array, new: Matrix | pa.Array) -> list[Matrix | pa.Array]:
        """Return slices of per-node arrays in the node order of the merged graph."""
        return [old[:old_source_count], new[:new_source_count], old[old_source_count:], new[new_source_count:]]

    node_ids = pa.concat_arrays(order_parts(as_text(graph.node_ids), extension.ids))
    order = np.concatenate(order_parts(np.arange(old_count), np.arange(old_count, len(node_ids))))
    merged_indices = np.argsort(order, kind="stable").astype(np.int32)

    def renumber(rows: EdgeRows) -> EdgeRows:
        return rows._replace(sources=merged_indices[rows.sources], targets=merged_indices[rows.targets])

    def iterate_rows() -> Iterator[EdgeRows]:
        return map(renumber, chain(graph.iterate_rows(), [new_rows]))

    with write_directory_atomically(out) as directory:
        check_disk_space(str(out), graph.edge_count + len(new_rows.sources), directory)
        write_ids(directory, restore_id_type(node_ids, {graph.node_ids.type}))
        if graph.features is not None:
            old_features = as_matrix(graph.features, graph.feature_count)
            new_features = old_features[:0] if extension.features is None else extension.features
            write_stacked_features(directory, order_parts(old_features, new_features))
        if graph.feature_encoding_path:
            shutil.copyfile(graph.feature_encoding_path, directory / FEATURE_ENCODING)
        labels = Labels(np.full(len(node_ids), -1, np.int32), graph.label_names)
        if graph.labels is not None:
            labels.labels[merged_indices[:old_count]] = graph.labels
        if options.get("labels") is not None:
            index = build_graph_index(node_ids, source_count)
            encoding = options.get("encoding") or graph.input_schema.encoding
            new_labels = read_label_table(options["labels"], index, graph.input_schema.columns, encoding)
            labels = _override_labels(labels, new_labels)
        if labels.names:
            write_labels(directory, labels)
        stored = write_edges(
            directory, iterate_rows, len(node_ids), graph.undirected, _choose_weighted(graph, new_rows)
        )
        manifest = build_manifest(directory, node_ids, source_count, graph.undirected, stored, graph.manifest.features)
        paths = [*graph.input_paths, *get_input_paths(source, *map(options.get, ("nodes", "features", "labels")))]
        replace(manifest, input=replace(graph.input_schema, paths=list(dict.fromkeys(paths)))).write(directory)
    return Graph(out)


def _override_labels(old: Labels, new: Labels) -> Labels:
    """New classes follow the old ones, which thus keep their outputs in a trained classifier."""
    codes = {name: code for code, name in enumerate(dict.fromkeys([*old.names, *new.names]))}
    new_codes = np.array([codes[name] for name in new.names], np.int32)
    return Labels(np.where(new.labels >= 0, new_codes[new.labels], old.labels), list(codes))


def _complete_times(graph: Graph, extension: GraphExtension) -> EdgeRows:
    """Return the new rows with times if and only if `graph` has them."""
    rows = extension.rows
    if graph.events is None:
        if rows.times is not None:
            log.warning("Ignoring the times of %s, since the run was trained without times.", extension.name)
        return rows._replace(times=None)
    if rows.times is not None:
        return rows
    if len(rows.sources):
        log.warning("%s has no times; its edges count as later than all others.", extension.name)
    return rows._replace(times=np.full(len(rows.sources), np.floor(graph.events.times[-1]) + 1))


def _drop_stored_events(graph: Graph, rows: EdgeRows) -> EdgeRows:
    if rows.times is None or not len(rows.times):
        return rows
    keys = _compute_event_keys(rows)
    is_stored = np.zeros(len(keys), bool)
    for stored_rows in graph.iterate_rows():
        stored_rows = stored_rows.select(np.isin(np.asarray(stored_rows.times), rows.times))
        if len(stored_rows.sources):
            is_stored |= np.isin(keys, _compute_event_keys(stored_rows))
    if is_stored.any():
        log.info("Skipping %d rows that the run already has, with the same endpoints and time.", is_stored.sum())
    return rows.select(~is_stored)


def _compute_event_keys(rows: EdgeRows) -> np.ndarray:
    """Return 16 bytes per row that identify its endpoints and its time."""
    assert rows.times is not None
    return np.stack([pack_pairs(rows.sources, rows.targets), rows.times.view(np.int64)], axis=1).view("V16").ravel()


def _choose_weighted(graph: Graph, new_rows: EdgeRows) -> bool | None:
    """Return `write_edges`'s `weighted`. Without times, a repeat of an unweighted edge is likely an overlap."""
    if graph.edge_weights:
        return True
    attributes = graph.input_schema.attributes
    counts_repeats = graph.events is not None and not (attributes and attributes.ignores_weights)
    return None if counts_repeats or new_rows.weights is not None else False
