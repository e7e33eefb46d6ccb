"""Labeled candidate lists for the ranker. No feature of a list has seen the edges that label it, or any later one."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.evaluation.full_ranking import build_held_out_rows, sample_sources
from dlsm.engine.evaluation.metrics import find_hits
from dlsm.engine.graph.csr_builder import get_entry_pairs
from dlsm.engine.graph.edge_attributes import Events
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.graph.split import Split
from dlsm.engine.retrieval.candidates import PopularNodes
from dlsm.engine.retrieval.filters import PairFilter, QueryBatch, get_valid_partners, select_rows
from dlsm.engine.retrieval.pair_features import FeatureConfig, PairFeatureExtractor, PairFeatures
from dlsm.engine.retrieval.pipeline import CHUNK_SOURCE_COUNT, count_popular_candidates
from dlsm.engine.retrieval.snapshot import GraphSnapshot
from dlsm.kernels.csr import find_edge_offsets
from dlsm.kernels.types import CSR

FOLD_COUNT = 10
MAX_MASKED_EDGES_PER_LIST = 3  # A larger mask would only make the features less like those of a query.
# With times, the labels are the last part of a prefix of the events. Each further prefix is shorter by the stride.
WINDOW_FRACTION = 0.15
WINDOW_STRIDE_FRACTION = 0.04
WINDOW_COUNT = 16
MAX_WINDOW_EVENT_COUNT = 2**23
GRAPH_CANDIDATE_COUNT = 96  # Queries may take more: the network sees enough weak candidates among these.

type Fold = tuple[GraphSnapshot, CSR[np.ndarray]]  # What the features see, and a row of labels for each node.


class Examples(NamedTuple):
    """A list of candidates for each source."""

    features: PairFeatures  # [source_count, candidate_count, ...]
    # float32 [source_count, candidate_count]: for a held-out edge, one over the number that its source has; else 0.
    # The sum over a top-k list is that source's recall.
    labels: Tensor


def iterate_examples(
    extractor: PairFeatureExtractor,
    batch: QueryBatch,
    listed_targets: np.ndarray,
    reached_count: int,
    held_out: CSR[np.ndarray],
) -> Iterator[Examples]:
    """Yield chunks of lists of `listed_targets` and `reached_count` more targets. Each query has a `held_out` edge."""
    row_count = len(listed_targets)
    for rows in np.split(np.arange(row_count), range(CHUNK_SOURCE_COUNT, row_count, CHUNK_SOURCE_COUNT)):
        features = extractor.describe_candidates(batch.select(rows), listed_targets[rows], reached_count)
        expected = select_rows(held_out, batch.node_indices[rows])
        labels = find_hits(features.targets.cpu().numpy(), expected) / np.diff(expected.indptr)[:, None]
        yield Examples(features, torch.from_numpy(labels).float().to(extractor.device))


def iterate_training_examples(
    split: Split, config: FeatureConfig, max_source_count: int, device: torch.device, random: np.random.Generator
) -> Iterator[Examples]:
    """Hold out one fold of the training edges at a time, and yield chunks until there are `max_source_count` lists.

    With times, a fold is a window of events, and its features come from the earlier events. Otherwise it is a random
    mask. Nothing is yielded if no window has a new edge between nodes that were already active.
    """
    graph = split.train
    allowed = get_valid_partners(graph)
    remaining_count = max_source_count
    if graph.events is None:
        folds = _iterate_masks(split, MAX_MASKED_EDGES_PER_LIST * max_source_count, random)
    else:
        folds = _iterate_windows(graph, graph.events)
    for snapshot, held_out in folds:
        batch = PairFilter(allowed, [snapshot.out_edges]).build_batch(sample_sources(held_out, remaining_count, random))
        popular_nodes = PopularNodes(snapshot.compute_popularity(incoming=False))
        popular = popular_nodes.generate_candidates(batch, count_popular_candidates(config)).node_indices
        extractor = PairFeatureExtractor(snapshot, config, device)
        yield from iterate_examples(extractor, batch, popular, GRAPH_CANDIDATE_COUNT, held_out)
        del snapshot, extractor  # The next fold needs their memory.
        remaining_count -= len(batch.node_indices)
        if not remaining_count:
            break


def collect_examples(chunks: Iterable[Examples], max_source_count: int) -> Examples | None:
    """Join chunks of lists of equal length, without holding them twice. Return None if there is no chunk."""
    buffers: list[Tensor] = []
    source_count = 0
    for features, labels in chunks:
        tensors = [*features, labels]
        buffers = buffers or [tensor.new_empty(max_source_count, *tensor.shape[1:]) for tensor in tensors]
        for buffer, tensor in zip(buffers, tensors, strict=True):
            buffer[source_count : source_count + len(labels)] = tensor
        source_count += len(labels)
    if not buffers:
        return None
    *feature_tensors, labels = (buffer[:source_count] for buffer in buffers)
    return Examples(PairFeatures(*feature_tensors), labels)


def _iterate_masks(split: Split, max_fold_size: int, random: np.random.Generator) -> Iterator[Fold]:
    """Yield disjoint random folds. As in `split`, an edge may be masked with its reverse."""
    graph = split.train
    edge_count = len(graph.out_edges.indices)
    fold_size = min(math.ceil(edge_count / FOLD_COUNT), max_fold_size)
    if split.both_directions:
        fold_size = math.ceil(fold_size / 2)
    offsets = random.choice(edge_count, min(edge_count, FOLD_COUNT * fold_size), replace=False)
    snapshot = GraphSnapshot.from_graph(graph)
    for start in range(0, len(offsets), fold_size):
        edges = get_entry_pairs(graph.out_edges, np.sort(offsets[start : start + fold_size]))
        held_out = build_held_out_rows(edges, graph, split.both_directions)
        yield snapshot.mask_edges(held_out), held_out


def _iterate_windows(graph: Graph, events: Events) -> Iterator[Fold]:
    """Yield overlapping windows, latest first. The labels are new edges between nodes that have earlier ones."""
    for index in range(WINDOW_COUNT):
        stop = round(len(events.times) * (1 - WINDOW_STRIDE_FRACTION) ** index)
        start = stop - min(math.ceil(WINDOW_FRACTION * stop), MAX_WINDOW_EVENT_COUNT)
        snapshot = GraphSnapshot.from_events(graph, Events(*(column[:start] for column in events)))
        sources = events.sources[start:stop]
        targets = events.targets[start:stop]
        is_active = np.diff(snapshot.out_edges.indptr) + np.diff(snapshot.in_edges.indptr) > 0
        is_new = find_edge_offsets(snapshot.out_edges, sources, targets) < 0
        labels = is_new & is_active[sources] & is_active[targets]
        if labels.any():
            yield snapshot, build_held_out_rows(Pairs(sources, targets, labels), graph, graph.undirected)
        del snapshot
