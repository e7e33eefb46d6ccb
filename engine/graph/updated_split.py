"""The split of an update. It holds out only edges that the parent, and thus every ancestor, did not train on."""

from collections.abc import Mapping

import numpy as np

from dlsm.engine.graph.changes import find_parent_entries, map_parent_nodes
from dlsm.engine.graph.csr_builder import get_entry_pairs
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.held_out import MAX_HELD_OUT_COUNT, HeldOutSampler
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.graph.split import PARTS, Split, store_split
from dlsm.engine.graph.time_split import split_by_time
from dlsm.engine.storage.paths import StrPath


def update_split(parent: Split, graph: Graph, out: StrPath, seed: int, fractions: Mapping[str, float]) -> Split:
    """Store the split of `graph`, which extends the graph of `parent`, at `out`. See `store_split`.

    A split by time moves to the latest edges. A random part keeps its pairs and gains its share of the new edges.

    Args:
        fractions: Of the parts that were drawn. The other parts were the user's, and gain nothing.
    """
    is_trained = find_parent_entries(parent.train, graph, include_reverses=parent.both_directions)
    sampler = HeldOutSampler(graph, parent.both_directions, is_trained)
    rng = np.random.default_rng(seed)
    parts = {name: _inherit_pairs(getattr(parent, name), parent.train, sampler) for name in PARTS}
    if parent.is_temporal and graph.events:
        explicit_parts = [part for name, part in parts.items() if name not in fractions]
        if time_split := split_by_time(sampler, graph.events, fractions, explicit_parts, rng):
            return store_split(sampler, out, parts | time_split.parts, time_split)

    inherited_parts = list(parts.values())
    untrained = get_entry_pairs(graph.out_edges, np.flatnonzero(~is_trained))
    untrained_keys = sampler.compute_keys(untrained.sources, untrained.targets)
    new_count = len(np.setdiff1d(untrained_keys, sampler.compute_used_keys(inherited_parts)))
    for name, fraction in fractions.items():
        count = rng.binomial(new_count, min(fraction, MAX_HELD_OUT_COUNT / sampler.count_pairs()))
        added = sampler.sample_pairs(min(count, MAX_HELD_OUT_COUNT), [*inherited_parts, *parts.values()], rng)
        parts[name] = _combine_pairs(added, parts[name], rng)
    return store_split(sampler, out, parts, None)


def _inherit_pairs(part: Pairs, parent: Graph, sampler: HeldOutSampler) -> Pairs:
    """Return `part` as indices of the sampler's graph, without the non-edges that have become edges."""
    assert part.labels is not None
    node_indices = map_parent_nodes(parent, sampler.graph)
    sources = node_indices[part.sources]
    targets = node_indices[part.targets]
    is_valid = part.labels | ~sampler.graph.has_edges(sources, targets)
    return Pairs(sources[is_valid], targets[is_valid], part.labels[is_valid])


def _combine_pairs(added: Pairs, inherited: Pairs, rng: np.random.Generator) -> Pairs:
    """Return the edges and then the non-edges of both, shuffled. Random inherited pairs give way at the size limit."""
    sources, targets, labels = np.concatenate([np.array(added, np.int32), np.array(inherited, np.int32)], axis=1)
    added_count = len(added.sources)
    priority = np.concatenate([np.arange(added_count), added_count + rng.permutation(len(inherited.sources))])
    selections = [priority[labels[priority] == label][:MAX_HELD_OUT_COUNT] for label in (True, False)]
    rows = np.concatenate(list(map(rng.permutation, selections)))
    return Pairs(sources[rows], targets[rows], labels[rows].astype(bool))
