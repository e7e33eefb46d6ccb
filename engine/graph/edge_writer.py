"""Storing input rows as the edge files of a graph: adjacency, weights and events."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from dlsm.engine.graph.csr_builder import get_csr_paths, pack_pairs, write_csr
from dlsm.engine.graph.edge_attributes import EdgeRows, get_event_paths, get_weight_path
from dlsm.engine.graph.external_sort import sort_externally
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.storage.arrays import map_array, open_array_writer
from dlsm.kernels.csr import find_edge_offsets
from dlsm.kernels.types import CSR

# Fewer repeated rows are taken for accidental duplicates. Without times, those include overlapping exports of a list.
MIN_REPEAT_FRACTION = 0.25
MIN_TIMED_REPEAT_FRACTION = 0.05
# NumPy orders complex numbers by their real part, the time, and then by their imaginary part, a hash of the pair.
EVENT_RECORD = np.dtype([("key", np.complex128), ("source", np.int32), ("target", np.int32), ("weight", np.float32)])
EVENT_DTYPES = (np.int32, np.int32, np.float64, np.float32)
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

IterateRows = Callable[[], Iterable[EdgeRows]]


@dataclass
class StoredEdges:
    """What `write_edges` read and stored."""

    edge_count: int = 0
    row_count: int = 0  # The rows that are edges, with repeats.
    loop_count: int = 0
    ascending_row_count: int = 0  # Of an undirected graph, the rows whose source precedes their target.
    has_weights: bool = False
    has_times: bool = False

    @property
    def event_count(self) -> int:
        """The number of stored events."""
        return self.row_count if self.has_times else 0

    @property
    def has_repeats(self) -> bool:
        """Whether repeated rows are frequent enough to be weights. A listing of both directions is no repeat."""
        lists_both_directions = self.row_count == 2 * self.edge_count == 2 * self.ascending_row_count
        min_fraction = MIN_TIMED_REPEAT_FRACTION if self.has_times else MIN_REPEAT_FRACTION
        return not lists_both_directions and self.row_count - self.edge_count >= min_fraction * self.row_count

    def list_identifying_paths(self, directory: Path) -> list[Path]:
        """Return the files in `directory` that determine all edge files."""
        weight_paths = [get_weight_path(directory, "out")] if self.has_weights else []
        return [
            *get_csr_paths(directory, "out"),
            *weight_paths,
            *(get_event_paths(directory) if self.has_times else []),
        ]


def write_edges(
    directory: Path, iterate_rows: IterateRows, node_count: int, undirected: bool, weighted: bool | None
) -> StoredEdges:
    """Store any number of rows in `directory`. Events are stored if the rows have times.

    Args:
        iterate_rows: Returns the same batches on each call. It is called from several threads.
        weighted: Whether to store weights. None stores them if a row's weight is not 1, or many rows are repeats.
    """
    stored = StoredEdges()

    def iterate_edges() -> Iterator[EdgeRows]:
        return (rows.select_edges() for rows in iterate_rows())

    def iterate_reversed_edges() -> Iterator[EdgeRows]:
        return (rows.reverse() for rows in iterate_edges())

    def iterate_counted_pairs() -> Iterator[Pairs]:
        for rows in iterate_rows():
            edges = rows.select_edges()
            stored.row_count += len(edges.sources)
            if edges is not rows:
                stored.loop_count += int(np.count_nonzero(rows.sources == rows.targets))
            if undirected:
                stored.ascending_row_count += int(np.count_nonzero(edges.sources < edges.targets))
            stored.has_weights |= edges.weights is not None and bool((edges.weights != 1).any())
            stored.has_times |= edges.times is not None
            yield Pairs(edges.sources, edges.targets)

    with ThreadPoolExecutor(1) as pool:
        reversed_pairs = (Pairs(rows.sources, rows.targets) for rows in iterate_reversed_edges())
        futures: list[Future] = []  # The one worker runs them in order.
        if not undirected:
            futures.append(pool.submit(write_csr, directory, "in", reversed_pairs, node_count, False))
        entry_count = write_csr(directory, "out", iterate_counted_pairs(), node_count, undirected)
        stored.edge_count = entry_count // 2 if undirected else entry_count
        if entry_count:
            stored.has_weights = (stored.has_weights or stored.has_repeats) if weighted is None else weighted
            if stored.has_weights and undirected:
                _write_weights(directory, "out", chain(iterate_edges(), iterate_reversed_edges()))
            elif stored.has_weights:
                futures.append(pool.submit(_write_weights, directory, "in", iterate_reversed_edges()))
                _write_weights(directory, "out", iterate_edges())
            if stored.has_times:
                _write_events(directory, iterate_edges())
        for future in futures:
            future.result()
    return stored


def accumulate_weights(sums: np.ndarray, adjacency: CSR, batches: Iterable[EdgeRows]) -> None:
    """Add the weight of each row to its entry of `adjacency` in the float32 `sums`, which saturate."""
    with np.errstate(over="ignore"):
        for rows in batches:
            np.add.at(sums, find_edge_offsets(adjacency, rows.sources, rows.targets), rows.get_weights())
    np.minimum(sums, np.finfo(np.float32).max, out=sums)


def _write_weights(directory: Path, direction: str, batches: Iterable[EdgeRows]) -> None:
    indptr_path, indices_path = get_csr_paths(directory, direction)
    adjacency = CSR(map_array(indptr_path), map_array(indices_path))
    sums = np.lib.format.open_memmap(get_weight_path(directory, direction), "w+", np.float32, adjacency.indices.shape)
    accumulate_weights(sums, adjacency, batches)
    sums.flush()


def _write_events(directory: Path, batches: Iterable[EdgeRows]) -> None:
    with ExitStack() as stack:
        appenders = [
            stack.enter_context(open_array_writer(path, dtype))
            for path, dtype in zip(get_event_paths(directory), EVENT_DTYPES, strict=True)
        ]
        for records in sort_externally(map(_build_event_records, batches), _sort_event_records, directory):
            columns = (records["source"], records["target"], records["key"].real, records["weight"])
            for append, column in zip(appenders, columns, strict=True):
                append(column)


def _build_event_records(rows: EdgeRows) -> np.ndarray:
    hashes = pack_pairs(np.minimum(rows.sources, rows.targets), np.maximum(rows.sources, rows.targets)).view(np.uint64)
    for _ in range(2):
        hashes ^= hashes >> np.uint64(32)
        hashes *= HASH_MULTIPLIER
    assert rows.times is not None
    records = np.empty(len(hashes), EVENT_RECORD)
    records["key"].real = rows.times
    # 52 bits of the hash and one for the direction are exact in a float64.
    records["key"].imag = (hashes >> np.uint64(12)) + np.where(rows.sources < rows.targets, 0, 0.5)
    records["source"] = rows.sources
    records["target"] = rows.targets
    records["weight"] = rows.get_weights()
    return records


def _sort_event_records(records: np.ndarray) -> np.ndarray:
    # Sorting the times is vectorized, and leaves little to do for the adaptive sort of the whole keys.
    order = records["key"].real.argsort()
    return records.take(order[records["key"][order].argsort(kind="stable")])
