"""The input and the output of a system's process. This module needs only NumPy."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

TASK_FILE = "task.npz"
CHUNK_PAIR_COUNT = 2**13
CHUNK_SCORE_COUNT = 2**25


class Job:
    """Reads the command line `TASK_DIRECTORY OUTPUT_DIRECTORY SETTINGS_JSON`, and holds the system's timer.

    Attributes:
        source_count, first_target: Edges start below the former node index, and end at or above the latter.
        edges: int32 `[2, edge_count]` training edges.
        events: float64 `[3, event_count]` sources, targets and times of their rows; empty without times.
        pairs: int32 `[2, pair_count]` pairs to score.
        sources: int32 `[source_count]` nodes to list `list_length` targets for.
        excluded: int32 `[2, count]` rows of `sources`, in ascending order, and the targets that they must not list.
    """

    def __init__(self) -> None:
        task_directory, output_directory, settings = sys.argv[1:]
        self.output_directory = Path(output_directory)
        self.settings = json.loads(settings)
        self.thread_count = self.settings.pop("threads")
        with np.load(Path(task_directory, TASK_FILE)) as task:
            self.node_count = int(task["node_count"])
            self.undirected = bool(task["undirected"])
            self.source_count = int(task["source_count"])
            self.first_target = int(task["first_target"])
            self.events = task["events"]
            self.list_length = int(task["list_length"])
            self.edges = task["edges"]
            self.pairs = task["pairs"]
            self.sources = task["sources"]
            self.excluded = task["excluded"]
        self._point_count = 0
        self.start_timer()

    def start_timer(self) -> None:
        """Set the elapsed time to zero. Call this once the input is in the system's own format."""
        self._start_time = time.perf_counter()

    @property
    def elapsed_seconds(self) -> float:
        """The time on the timer."""
        return time.perf_counter() - self._start_time

    @contextmanager
    def pause_timer(self) -> Iterator[float]:
        """Yield the elapsed seconds, and restore them on exit."""
        seconds = self.elapsed_seconds
        yield seconds
        self._start_time = time.perf_counter() - seconds

    def report_point(self, length: str, seconds: float, scores: np.ndarray, lists: np.ndarray | None = None) -> None:
        """Store the scores of `pairs`, and any lists of `sources`, after the training that `length` describes."""
        path = self.output_directory / f"point-{self._point_count:04}.npz"
        np.savez(path, length=length, seconds=seconds, scores=scores, lists=np.empty(0) if lists is None else lists)
        self._point_count += 1

    def report_vectors(self, length: str, seconds: float, senders: np.ndarray, receivers: np.ndarray) -> None:
        """Call `report_point` for the inner products of vectors `[node_count, dim]`, with exact lists."""
        chunks = np.array_split(self.pairs, self.pairs.shape[1] // CHUNK_PAIR_COUNT + 1, axis=1)
        scores = [np.einsum("pd,pd->p", senders[sources], receivers[targets]) for sources, targets in chunks]
        self.report_point(length, seconds, np.concatenate(scores), self._list_targets(senders, receivers))

    def _list_targets(self, senders: np.ndarray, receivers: np.ndarray) -> np.ndarray:
        lists = np.empty((len(self.sources), self.list_length), np.int32)
        chunk_size = max(1, CHUNK_SCORE_COUNT // self.node_count)
        for start in range(0, len(lists), chunk_size):
            scores = senders[self.sources[start : start + chunk_size]] @ receivers.T
            rows, targets = self.excluded[:, slice(*np.searchsorted(self.excluded[0], [start, start + chunk_size]))]
            scores[rows - start, targets] = -np.inf
            scores[:, : self.first_target] = -np.inf
            for column in range(self.list_length):  # For a short list, repeated maxima are faster than a partition.
                best_targets = scores.argmax(1)
                lists[start : start + chunk_size, column] = best_targets
                scores[np.arange(len(scores)), best_targets] = -np.inf
        return lists
