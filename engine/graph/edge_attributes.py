"""The weights and times of edges, and the files that store them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np


class EdgeWeights(NamedTuple):
    """For each edge, the sum of the weights of its input rows. All are positive and finite."""

    outgoing: np.ndarray  # float32, aligned with `out_edges.indices`
    incoming: np.ndarray  # float32, aligned with `in_edges.indices`


class Events(NamedTuple):
    """One entry per input row that is an edge, sorted by time. An undirected row is listed once.

    Rows of equal time are in a pseudorandom order, in which the rows of a pair and of its reverse are adjacent.
    """

    sources: np.ndarray  # int32 [event_count]
    targets: np.ndarray  # int32 [event_count]
    times: np.ndarray  # float64 [event_count]: Unix seconds
    weights: np.ndarray  # float32 [event_count]: 1 if the input has no weights


class EdgeRows(NamedTuple):
    """Input rows as node indices. They may include repeats, self-loops, and rows of weight 0, which are not edges."""

    sources: np.ndarray  # int32 [row_count]
    targets: np.ndarray  # int32 [row_count]
    times: np.ndarray | None = None  # float64 [row_count]
    weights: np.ndarray | None = None  # float32 [row_count]

    def select(self, selection: np.ndarray | slice) -> Self:
        """Return the rows at `selection`: a mask, indices or a slice."""
        times, weights = (None if column is None else column[selection] for column in (self.times, self.weights))
        return type(self)(self.sources[selection], self.targets[selection], times, weights)

    def select_edges(self) -> Self:
        """Return the rows that are not self-loops and have a positive weight."""
        is_edge = self.sources != self.targets
        if self.weights is not None:
            is_edge &= self.weights > 0
        return self if is_edge.all() else self.select(is_edge)

    def reverse(self) -> Self:
        """Return the rows with their endpoints exchanged."""
        return self._replace(sources=self.targets, targets=self.sources)

    def get_weights(self) -> np.ndarray:
        """Return float32 `[row_count]` weights, which are 1 if the rows have none."""
        return np.ones(len(self.sources), np.float32) if self.weights is None else self.weights


def concatenate_rows(batches: Sequence[EdgeRows]) -> EdgeRows:
    """Join any number of batches that have the same fields."""
    if not batches:
        return EdgeRows(np.empty(0, np.int32), np.empty(0, np.int32))
    return EdgeRows._make(None if parts[0] is None else np.concatenate(parts) for parts in zip(*batches, strict=True))


def get_weight_path(directory: Path, direction: str) -> Path:
    """Return the path of the weights of the "out" or "in" adjacency."""
    return directory / f"{direction}_weights.npy"


def get_event_paths(directory: Path) -> list[Path]:
    """Return the path of each field of `Events`."""
    return [directory / f"event_{field}.npy" for field in Events._fields]
