"""The state of a graph that pair features are computed from: all of it, its past, or what remains of it under a mask.

An event's age is the fraction of the snapshot's events that are later. It does not depend on the unit or the span of
the times, and a wrong date cannot compress the other ages.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from dlsm.engine.graph.edge_attributes import EdgeWeights, Events
from dlsm.engine.graph.graph import Graph
from dlsm.engine.retrieval.filters import list_entry_rows
from dlsm.kernels.csr import find_edge_offsets
from dlsm.kernels.types import CSR

CHUNK_EVENT_COUNT = 2**20
RECENCY_AGE = 0.05  # An event of this age gives its edge half the recency of the latest event.
ACTIVITY_AGES = (0.003, 0.02, 0.15)  # A node's activities are sums over its events of exp(-age / one of these).
ACTIVITY_RESOLUTION = 0.1
AGE_RESOLUTION = 0.001
ENDPOINT_TIME_NAMES = (
    *(f"activity_{age}" for age in ACTIVITY_AGES),
    *(f"new_edge_activity_{age}" for age in ACTIVITY_AGES),  # Only the first event of each edge counts.
    "latest_age",
    "earliest_age",
)
TIME_NAMES = tuple(f"{direction}_{name}" for direction in ("out", "in") for name in ENDPOINT_TIME_NAMES)


class GraphSnapshot(NamedTuple):
    """Edges in both directions, with whatever is known of their weights and times."""

    out_edges: CSR[np.ndarray]
    in_edges: CSR[np.ndarray]  # The same object on an undirected graph.
    weights: EdgeWeights | None = None  # Positive sums over each edge's rows.
    recencies: EdgeWeights | None = None  # Sums over each edge's events of 1 / (1 + age / RECENCY_AGE).
    time_values: np.ndarray | None = None  # float32 [node_count, len(TIME_NAMES)], as logarithms

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        """Return all of `graph`."""
        snapshot = cls(graph.out_edges, graph.in_edges, graph.edge_weights)
        if graph.events is None:
            return snapshot
        recencies = _sum_event_values(graph, graph.events, sums_weights=False)
        return snapshot._replace(recencies=recencies, time_values=compute_time_values(graph, graph.events))

    @classmethod
    def from_events(cls, graph: Graph, events: Events) -> Self:
        """Return the part of `graph` that `events`, a prefix of its events, have created."""
        recencies = _sum_event_values(graph, events, sums_weights=False)
        weights = None if graph.edge_weights is None else _sum_event_values(graph, events, sums_weights=True)
        snapshot = cls(graph.out_edges, graph.in_edges, weights, recencies, compute_time_values(graph, events))
        return snapshot._remove_entries(*(np.flatnonzero(values == 0) for values in recencies))

    def mask_edges(self, masked: CSR[np.ndarray]) -> Self:
        """Return a snapshot without times, less the edges `masked`, which has both directions of an undirected edge."""
        sources = list_entry_rows(masked)
        in_offsets = np.sort(find_edge_offsets(self.in_edges, masked.indices, sources))
        return self._remove_entries(find_edge_offsets(self.out_edges, sources, masked.indices), in_offsets)

    def compute_popularity(self, incoming: bool) -> np.ndarray:
        """Return `[node_count]`: each node's in-degree or recent activity as a target; for `incoming`, as a source."""
        if self.time_values is None:
            return np.diff((self.out_edges if incoming else self.in_edges).indptr)
        return sum_activities(self.time_values, incoming)

    def _remove_entries(self, out_offsets: np.ndarray, in_offsets: np.ndarray) -> Self:
        """Return the snapshot without the entries at the sorted offsets."""

        def remove_from_rows(rows: CSR[np.ndarray], offsets: np.ndarray) -> CSR[np.ndarray]:
            return CSR(rows.indptr - np.searchsorted(offsets, rows.indptr), np.delete(rows.indices, offsets))

        def remove_from_values(values: EdgeWeights | None) -> EdgeWeights | None:
            if values is None:
                return None
            return EdgeWeights(np.delete(values.outgoing, out_offsets), np.delete(values.incoming, in_offsets))

        out_edges = remove_from_rows(self.out_edges, out_offsets)
        return self._replace(
            out_edges=out_edges,
            in_edges=out_edges if self.in_edges is self.out_edges else remove_from_rows(self.in_edges, in_offsets),
            weights=remove_from_values(self.weights),
            recencies=remove_from_values(self.recencies),
        )


def _iterate_events(events: Events, undirected: bool) -> Iterator[tuple[Events, np.ndarray]]:
    """Yield chunks of `events` with their float32 ages. An undirected event occurs in both directions."""
    event_count = len(events.times)
    for start in range(0, event_count, CHUNK_EVENT_COUNT):
        chunk = Events(*(column[start : start + CHUNK_EVENT_COUNT] for column in events))
        if undirected:
            endpoints = np.stack([chunk.sources, chunk.targets], 1)
            chunk = Events(
                endpoints.ravel(), endpoints[:, ::-1].ravel(), chunk.times.repeat(2), chunk.weights.repeat(2)
            )
        yield chunk, (1 - np.searchsorted(events.times, chunk.times, "right") / event_count).astype(np.float32)


def _sum_event_values(graph: Graph, events: Events, sums_weights: bool) -> EdgeWeights:
    """Return each edge's sum of the weights, or else of the recencies, of `events`; zero if it has none of them."""
    sums = EdgeWeights(*np.zeros((2, len(graph.out_edges.indices)), np.float32))
    for chunk, ages in _iterate_events(events, graph.undirected):
        values = chunk.weights if sums_weights else 1 / (1 + ages / RECENCY_AGE)
        np.add.at(sums.outgoing, find_edge_offsets(graph.out_edges, chunk.sources, chunk.targets), values)
        np.add.at(sums.incoming, find_edge_offsets(graph.in_edges, chunk.targets, chunk.sources), values)
    return sums


def compute_time_values(graph: Graph, events: Events) -> np.ndarray:
    """Return `GraphSnapshot.time_values`. Without events, a node's latest age is 1 and its earliest age is 0."""
    values = np.zeros((2, len(ENDPOINT_TIME_NAMES), graph.node_count), np.float32)
    values[:, -2] = 1
    is_seen = np.zeros(len(graph.out_edges.indices), bool)
    for chunk, ages in _iterate_events(events, graph.undirected):
        offsets, rows = np.unique(find_edge_offsets(graph.out_edges, chunk.sources, chunk.targets), return_index=True)
        is_first = np.zeros(len(ages), bool)
        is_first[rows] = ~is_seen[offsets]
        is_seen[offsets] = True
        decays = [np.exp(-ages / age) for age in ACTIVITY_AGES]
        decays += [np.where(is_first, decay, 0) for decay in decays]
        for nodes, (*activities, latest_ages, earliest_ages) in zip(
            (chunk.sources, chunk.targets), values, strict=True
        ):
            for activity, decay in zip(activities, decays, strict=True):
                np.add.at(activity, nodes, decay)
            np.minimum.at(latest_ages, nodes, ages)
            np.maximum.at(earliest_ages, nodes, ages)
    values[:, :-2] /= ACTIVITY_RESOLUTION
    values[:, -2:] /= AGE_RESOLUTION
    return np.ascontiguousarray(np.log1p(values, out=values).reshape(len(TIME_NAMES), -1).T)


def sum_activities(time_values: np.ndarray, incoming: bool) -> np.ndarray:
    """Return `[node_count]`: the sum of each node's logarithmic activities as a target; for `incoming`, as a source."""
    start = 0 if incoming else len(ENDPOINT_TIME_NAMES)
    return time_values[:, start : start + len(ACTIVITY_AGES)].sum(1)
