"""Selection of the latest new edges of a graph with times as its held-out edges."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dlsm.engine.graph.csr_builder import unpack_pairs
from dlsm.engine.graph.edge_attributes import EdgeRows, Events
from dlsm.engine.graph.held_out import MAX_HELD_OUT_COUNT, HeldOutSampler
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.storage.arrays import CHUNK_ROW_COUNT
from dlsm.kernels.csr import find_edge_offsets

log = logging.getLogger("dlsm")

MAX_TIE_FRACTION = 0.5  # A cutoff moves out of a tie if that changes the size of its part by at most this fraction.
MIN_KNOWN_FRACTION = 0.1  # Of a part's new edges, the fraction that must join two nodes of the training edges.
NON_EDGE_OVERSAMPLING = 4


class TimeSplit(NamedTuple):
    """Held-out parts that follow the training edges in time."""

    training_event_count: int  # The length of the prefix of the events that is trained on.
    parts: dict[str, Pairs]


def split_by_time(
    sampler: HeldOutSampler,
    events: Events,
    fractions: Mapping[str, float],
    given_parts: Sequence[Pairs],
    rng: np.random.Generator,
) -> TimeSplit | None:
    """Assign the pairs that first occur latest to the parts in `fractions`, which are in chronological order.

    A part keeps the pairs whose endpoints both have training edges, followed by non-edges among such nodes.
    Return None, with a warning, if a part would keep almost none of its pairs.
    """
    given_keys = sampler.compute_used_keys(given_parts)
    first_events, pair_count = _find_latest_first_events(sampler, events, given_keys, len(fractions))
    part_events = {}
    cutoff = len(events.times)
    for name, fraction in reversed(list(fractions.items())):
        first_events = first_events[first_events < cutoff]
        count = min(int(fraction * pair_count), MAX_HELD_OUT_COUNT, len(first_events) - 1)
        if count > 0:
            cutoff = _find_cutoff(name, events.times, first_events, count)
        part_events[name] = first_events[first_events >= cutoff]

    is_known = np.zeros(sampler.graph.node_count, bool)
    is_known[events.sources[:cutoff]] = True
    is_known[events.targets[:cutoff]] = True
    parts: dict[str, Pairs] = {}
    for name in fractions:
        edges = EdgeRows(*events).select(part_events[name])
        known_edges = edges.select(is_known[edges.sources] & is_known[edges.targets])
        count = len(known_edges.sources)
        if count < MIN_KNOWN_FRACTION * len(edges.sources):
            log.warning(
                "Only %d of %d latest edges join nodes with earlier edges, so the split is random, not by time.",
                count,
                len(edges.sources),
            )
            return None
        used_keys = sampler.compute_used_keys([*given_parts, *parts.values()])
        sources, targets = unpack_pairs(sampler.sample_non_edges(NON_EDGE_OVERSAMPLING * count, used_keys, rng))
        # The non-edges of the nodes without training edges come last, since they are trivial to rank.
        order = np.argsort(~(is_known[sources] & is_known[targets]), kind="stable")[:count]
        if count and not len(order):  # A complete graph has no non-edges, which the random split reports.
            return None
        non_edges = sampler.orient_pairs(sources[order], targets[order], np.zeros(len(order), bool), rng)
        parts[name] = Pairs(
            np.concatenate([known_edges.sources, non_edges.sources]),
            np.concatenate([known_edges.targets, non_edges.targets]),
            np.arange(count + len(order)) < count,
        )
    if late_count := sum(map(len, part_events.values())):
        sizes = " and ".join(f"{len(sampler.compute_positive_keys(part))} in `{name}`" for name, part in parts.items())
        log.info(
            "Splitting by time: of the %d latest new edges, those between earlier nodes are %s.", late_count, sizes
        )
    return TimeSplit(cutoff, parts)


def _find_latest_first_events(
    sampler: HeldOutSampler, events: Events, excluded_keys: np.ndarray, part_count: int
) -> tuple[np.ndarray, int]:
    """Return the ascending indices of the last events that are the first of their pair, and the number of pairs."""
    out_edges = sampler.graph.out_edges
    kept_count = 2 * part_count * MAX_HELD_OUT_COUNT + 1
    # For each edge, its first row in the current chunk; -1 if an earlier chunk had one.
    edge_rows = np.full(len(out_edges.indices), CHUNK_ROW_COUNT, np.int32)
    first_events = np.empty(0, np.int64)
    pair_count = 0
    for start in range(0, len(events.times), CHUNK_ROW_COUNT):
        rows = EdgeRows(*events).select(slice(start, start + CHUNK_ROW_COUNT))
        offsets = find_edge_offsets(out_edges, rows.sources, rows.targets)
        if sampler.both_directions:
            offsets = np.maximum(offsets, find_edge_offsets(out_edges, rows.targets, rows.sources))
        row_indices = np.arange(len(offsets), dtype=np.int32)
        np.minimum.at(edge_rows, offsets, row_indices)
        first_rows = np.flatnonzero(edge_rows[offsets] == row_indices)
        edge_rows[offsets] = -1
        pair_count += len(first_rows)
        if sampler.is_trained is not None:
            first_rows = first_rows[~sampler.is_trained[offsets[first_rows]]]
        keys = sampler.compute_keys(rows.sources[first_rows], rows.targets[first_rows])
        first_events = np.concatenate([first_events, start + first_rows[~np.isin(keys, excluded_keys)]])[-kept_count:]
    return first_events, pair_count


def _find_cutoff(name: str, times: np.ndarray, first_events: np.ndarray, count: int) -> int:
    """Return an event index that about `count` of `first_events` reach, if possible between two distinct times."""
    cutoff = int(first_events[-count])
    boundaries = np.array([np.searchsorted(times, times[cutoff], side) for side in ("left", "right")])
    earlier_counts = np.searchsorted(first_events, boundaries)
    deviations = np.where(earlier_counts > 0, abs(len(first_events) - earlier_counts - count), count)
    if deviations.min() <= MAX_TIE_FRACTION * count:
        return int(boundaries[deviations.argmin()])
    log.info("%d rows have the time at which `%s` starts; dividing them at random.", np.ptp(boundaries), name)
    return cutoff
