"""Selection of held-out edges, and of the non-edges that they are compared with."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dlsm.engine.graph.csr_builder import get_entry_pairs, pack_pairs, sort_unique, unpack_pairs
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.pairs import Pairs

log = logging.getLogger("dlsm")

MAX_HELD_OUT_COUNT = 20_000


@dataclass(frozen=True)
class HeldOutSampler:
    """Draws labeled pairs from `graph`. With `both_directions`, a pair and its reverse count as one."""

    graph: Graph
    both_directions: bool
    # bool, aligned with `graph.out_edges.indices`: the edges that must not be held out.
    is_trained: np.ndarray | None = None

    def compute_positive_keys(self, part: Pairs) -> np.ndarray:
        """Return the int64 keys of the pairs of `part` that are labeled as edges."""
        return self.compute_keys(part.sources[part.labels], part.targets[part.labels])

    def find_held_out_keys(self, parts: Sequence[Pairs]) -> np.ndarray:
        """Return the sorted keys of the graph's edges that `parts` remove from training, as `edge_count` counts."""
        keys = _concatenate_keys(map(self.compute_positive_keys, parts))
        if self.both_directions and not self.graph.undirected:
            sources, targets = unpack_pairs(keys)
            keys = np.concatenate([keys, pack_pairs(targets, sources)])
        keys = sort_unique(keys)
        return keys[self.graph.has_edges(*unpack_pairs(keys))]

    def sample_part(self, fraction: float, other_parts: Sequence[Pairs], rng: np.random.Generator) -> Pairs:
        """Return `fraction` of the edges, then as many non-edges. No pair is in `other_parts`; one edge remains."""
        graph = self.graph
        remaining_count = graph.edge_count - len(self.find_held_out_keys(other_parts))
        if self.both_directions and not graph.undirected:
            remaining_count //= 2
        count = max(0, min(int(fraction * self.count_pairs()), MAX_HELD_OUT_COUNT, remaining_count - 1))
        return self.sample_pairs(count, other_parts, rng)

    def count_pairs(self) -> int:
        """Return the number of edges, where two that are held out together count once. It may be an estimate."""
        if self.both_directions and not self.graph.undirected:
            return round(self.graph.edge_count * (1 - self.graph.reciprocity / 2))
        return self.graph.edge_count

    def sample_pairs(self, count: int, other_parts: Sequence[Pairs], rng: np.random.Generator) -> Pairs:
        """Return up to `count` random edges, then up to `count` non-edges. No pair is in `other_parts`."""
        graph = self.graph
        used_keys = self.compute_used_keys(other_parts)
        # A key has at most two entries, so this many entries include `count` unused keys.
        untrained_offsets = None if self.is_trained is None else np.flatnonzero(~self.is_trained)
        entry_count = len(graph.out_edges.indices if untrained_offsets is None else untrained_offsets)
        offsets = rng.choice(entry_count, min(entry_count, 2 * (count + len(used_keys))), replace=False)
        entries = get_entry_pairs(graph.out_edges, offsets if untrained_offsets is None else untrained_offsets[offsets])
        edge_keys = _take_unused_keys(self.compute_keys(entries.sources, entries.targets), used_keys, count)

        non_edge_keys = self.sample_non_edges(count, used_keys, rng)
        if len(non_edge_keys) < count:
            log.warning(
                "The graph is nearly complete: %d held-out edges have only %d non-edges.", count, len(non_edge_keys)
            )
        if not len(non_edge_keys):  # No metric is defined without negatives, so the edges stay in training.
            edge_keys = edge_keys[:0]
        sources, targets = unpack_pairs(np.concatenate([edge_keys, non_edge_keys]))
        return self.orient_pairs(sources, targets, np.arange(len(sources)) < len(edge_keys), rng)

    def orient_pairs(
        self, sources: np.ndarray, targets: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> Pairs:
        """Return unpacked keys as labeled pairs."""
        graph = self.graph
        if not self.both_directions:
            return Pairs(sources, targets, labels)
        # A key has lost its direction. Draw one, unless only one direction agrees with the label.
        is_forward_valid = graph.has_edges(sources, targets) == labels
        is_reverse_valid = graph.has_edges(targets, sources) == labels
        reverse = is_reverse_valid & ((rng.random(len(sources)) < 0.5) | ~is_forward_valid)
        return Pairs(np.where(reverse, targets, sources), np.where(reverse, sources, targets), labels)

    def compute_used_keys(self, parts: Sequence[Pairs]) -> np.ndarray:
        """Return the int64 keys of all pairs of `parts`."""
        return _concatenate_keys(self.compute_keys(part.sources, part.targets) for part in parts)

    def compute_keys(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return one int64 key per pair of node indices."""
        if self.both_directions:
            return pack_pairs(np.minimum(sources, targets), np.maximum(sources, targets))
        return pack_pairs(sources, targets)

    def sample_non_edges(self, count: int, used_keys: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the keys of up to `count` distinct uniform pairs that are not self-loops, edges or `used_keys`.

        Pairs run from the graph's source range to its target range. The k-th zero of that block of the adjacency
        matrix is located directly, so a dense graph takes no longer than a sparse one.
        """
        if not count:
            return np.empty(0, np.int64)
        source_count = len(self.graph.source_range)
        first_target = self.graph.target_range.start
        indptr = self.graph.out_edges.indptr[: source_count + 1]
        indices = self.graph.out_edges.indices
        zeros_before_row = np.arange(source_count + 1) * len(self.graph.target_range) - indptr
        zero_count = int(zeros_before_row[-1])
        draw_count = 2 * (count + len(used_keys))
        max_loop_count = source_count if zero_count < 4 * source_count else min(source_count, draw_count + 100)
        zero_ranks = rng.choice(zero_count, min(zero_count, draw_count + max_loop_count), replace=False)
        sources = np.searchsorted(zeros_before_row, zero_ranks, "right") - 1
        ranks_in_row = first_target + zero_ranks - zeros_before_row[sources]  # As if earlier columns were zeros.

        # Binary search for the number of the row's edges that precede the zero.
        low = row_starts = indptr[sources]
        high = indptr[sources + 1]
        while (is_active := low < high).any():
            middle = (low + high) // 2
            precedes = is_active & (indices.take(middle, mode="clip") - (middle - row_starts) <= ranks_in_row)
            low = np.where(precedes, middle + 1, low)
            high = np.where(precedes, high, middle)
        targets = ranks_in_row + low - row_starts
        return _take_unused_keys(self.compute_keys(sources, targets)[sources != targets], used_keys, count)


def _concatenate_keys(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *arrays])


def _take_unused_keys(keys: np.ndarray, used_keys: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` distinct `keys` that are not in `used_keys`."""
    _, first_offsets = np.unique(np.concatenate([used_keys, keys]), return_index=True)
    return keys[np.sort(first_offsets[first_offsets >= len(used_keys)])[:count] - len(used_keys)]
