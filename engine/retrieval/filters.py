"""Which nodes may appear in a query's list. Filters apply before any cut to k."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from dlsm.engine.config.options import Side
from dlsm.engine.graph.csr_builder import build_rows
from dlsm.engine.graph.graph import Graph
from dlsm.kernels.csr import find_edge_offsets
from dlsm.kernels.types import CSR


class NodeSet(NamedTuple):
    """A subset of a graph's nodes, in two forms."""

    indices: np.ndarray  # int32, sorted
    mask: np.ndarray  # bool [node_count]

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        """Return the nodes at which `mask` is true."""
        return cls(np.flatnonzero(mask).astype(np.int32), mask)

    def intersect(self, node_indices: np.ndarray) -> Self:
        """Return the members that are in `node_indices`."""
        mask = np.zeros_like(self.mask)
        mask[node_indices] = True
        return self.from_mask(mask & self.mask)


class QueryBatch(NamedTuple):
    """Queries with their filters."""

    node_indices: np.ndarray  # int32 [query_count]
    excluded: CSR[np.ndarray]  # A sorted row for each query, which contains the query itself.
    allowed: NodeSet
    incoming: bool  # Whether the lists hold sources of the queries, instead of targets.

    def select(self, rows: np.ndarray) -> Self:
        """Return the queries at the integer `rows`."""
        return self._replace(node_indices=self.node_indices[rows], excluded=select_rows(self.excluded, rows))

    def split(self, query_count: int) -> Iterator[Self]:
        """Yield consecutive batches of at most `query_count` queries."""
        for start in range(0, len(self.node_indices), query_count):
            yield self.select(np.arange(start, min(start + query_count, len(self.node_indices))))

    def filter_candidates(self, candidates: np.ndarray) -> np.ndarray:
        """Return int32 `candidates` `[query_count, count]` with -1 in place of each node that a filter rejects."""
        rows = np.arange(len(candidates), dtype=np.int32).repeat(candidates.shape[1])
        is_excluded = find_edge_offsets(self.excluded, rows, candidates.ravel()).reshape(candidates.shape) >= 0
        return np.where(self.allowed.mask[candidates] & ~is_excluded, candidates, -1)

    def list_pairs(self, rows: np.ndarray, partners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sources and targets of the pairs of the queries at `rows` with the nodes `partners`."""
        return (partners, self.node_indices[rows]) if self.incoming else (self.node_indices[rows], partners)


class PairFilter(NamedTuple):
    """Rejects self-loops, partners outside `allowed`, and the entries of `excluded_edges`."""

    allowed: NodeSet
    excluded_edges: Sequence[CSR[np.ndarray]] = ()  # Each has a row for every node, in the direction of the lists.
    incoming: bool = False

    def build_batch(self, node_indices: np.ndarray) -> QueryBatch:
        """Return the int32 queries `node_indices` with their filters."""
        rows = [np.arange(len(node_indices))]
        columns = [node_indices]
        for edges in self.excluded_edges:
            selected = select_rows(edges, node_indices)
            rows.append(list_entry_rows(selected))
            columns.append(selected.indices)
        excluded = build_rows(np.concatenate(rows), np.concatenate(columns), len(node_indices))
        return QueryBatch(node_indices, excluded, self.allowed, self.incoming)


def get_valid_partners(graph: Graph, side: Side = "target") -> NodeSet:
    """Return the nodes that a list of `side` may contain. Retrieval and its evaluation take them from here alone."""
    nodes = graph.get_side_range(side)
    mask = np.zeros(graph.node_count, bool)
    mask[nodes.start : nodes.stop] = True
    return NodeSet.from_mask(mask)


def select_rows(csr: CSR[np.ndarray], rows: np.ndarray) -> CSR[np.ndarray]:
    """Return a copy of the integer `rows` of `csr`, in their order."""
    starts = csr.indptr[rows]
    lengths = csr.indptr[rows + 1] - starts
    indptr = np.zeros(len(rows) + 1, np.int64)
    lengths.cumsum(out=indptr[1:])
    return CSR(indptr, csr.indices[np.arange(indptr[-1]) + (starts - indptr[:-1]).repeat(lengths)])


def list_entry_rows(csr: CSR[np.ndarray]) -> np.ndarray:
    """Return the int32 row of each entry of `csr.indices`."""
    return np.arange(len(csr.indptr) - 1, dtype=np.int32).repeat(np.diff(csr.indptr))
