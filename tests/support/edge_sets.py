"""Stored adjacencies as Python collections."""

import numpy as np


def list_entries(csr):
    """Return the (row, column) of every entry, in storage order."""
    rows = np.repeat(np.arange(len(csr.indptr) - 1), np.diff(csr.indptr))
    return list(zip(rows.tolist(), csr.indices.tolist(), strict=True))


def get_edge_set(graph):
    """Return the edges as pairs of ids, after checking that both adjacencies are sorted and agree."""
    out_entries = list_entries(graph.out_edges)
    assert out_entries == sorted(set(out_entries))
    assert list_entries(graph.in_edges) == sorted((target, source) for source, target in out_entries)
    ids = graph.node_ids.to_pylist()
    return {(ids[source], ids[target]) for source, target in out_entries}


def get_edge_weights(graph):
    """Return the weight of each pair of ids, after checking that both adjacencies agree."""
    out_weights = dict(zip(list_entries(graph.out_edges), graph.edge_weights.outgoing.tolist(), strict=True))
    in_weights = zip(list_entries(graph.in_edges), graph.edge_weights.incoming.tolist(), strict=True)
    assert {(source, target): weight for (target, source), weight in in_weights} == out_weights
    ids = graph.node_ids.to_pylist()
    return {(ids[source], ids[target]): weight for (source, target), weight in out_weights.items()}


def list_events(graph):
    """Return (source id, target id, time, weight) for every event, in storage order."""
    ids = graph.node_ids.to_pylist()
    rows = zip(*(column.tolist() for column in graph.events), strict=True)
    return [(ids[source], ids[target], time, weight) for source, target, time, weight in rows]
