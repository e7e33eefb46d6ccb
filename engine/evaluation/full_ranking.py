"""Recall, NDCG and coverage of top-k lists over all nodes, for any `CandidateGenerator`."""

import numpy as np

from dlsm.engine.evaluation.metrics import compute_list_metrics
from dlsm.engine.graph.csr_builder import build_rows
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.graph.split import Split
from dlsm.engine.retrieval.candidates import CandidateGenerator
from dlsm.engine.retrieval.filters import PairFilter, get_valid_partners, list_entry_rows, select_rows
from dlsm.kernels.csr import find_edge_offsets
from dlsm.kernels.types import CSR

MAX_SOURCE_COUNT = 4096
RANDOM_STREAM = 8


class ListEvaluator:
    """Grades lists for the sources of held-out edges, or for `MAX_SOURCE_COUNT` of them that `seed` selects.

    Neither the training edges nor the other held-out edges of `split` are listed.

    Args:
        graph: The graph that `split` divides.
        pairs: Labeled pairs with at least one edge, and no training edge.

    Attributes:
        batch: The selected sources with their filters.
    """

    def __init__(self, graph: Graph, split: Split, pairs: Pairs, seed: int) -> None:
        expected = build_held_out_rows(pairs, graph, split.both_directions)
        is_training_edge = split.train.has_edges(list_entry_rows(expected), expected.indices)
        expected = _filter_entries(expected, ~is_training_edge)  # A held-out edge's reverse can be one.
        excluded_edges = [split.train.out_edges]
        for part in (split.valid, split.test):
            rows = build_held_out_rows(part, graph, split.both_directions)
            excluded_edges.append(
                _filter_entries(rows, find_edge_offsets(expected, list_entry_rows(rows), rows.indices) < 0)
            )
        sources = sample_sources(expected, MAX_SOURCE_COUNT, np.random.default_rng([seed, RANDOM_STREAM]))
        self.batch = PairFilter(get_valid_partners(graph), excluded_edges).build_batch(sources)
        self._expected = select_rows(expected, sources)

    def grade_lists(self, lists: np.ndarray, k: int) -> dict[str, float]:
        """Return `recall@k`, `ndcg@k` and `coverage@k` of int32 `lists`: a row for each source of `batch`."""
        return compute_list_metrics(lists[:, :k], self._expected, len(self.batch.allowed.indices)).to_dict(k)

    def grade_generator(self, generator: CandidateGenerator, k: int) -> dict[str, float]:
        """Return `grade_lists` of the lists of `generator`."""
        count = min(k, len(self.batch.allowed.indices))
        return self.grade_lists(generator.generate_candidates(self.batch, count).node_indices, k)


def build_held_out_rows(pairs: Pairs, graph: Graph, both_directions: bool) -> CSR[np.ndarray]:
    """Return the edges among `pairs`, or all of them if they have no labels, as a row of targets for each node.

    With `both_directions`, an edge's reverse is included if `graph` has it or is undirected.
    """
    sources, targets = pairs.sources, pairs.targets
    if pairs.labels is not None:
        sources, targets = sources[pairs.labels], targets[pairs.labels]
    if both_directions:
        has_reverse = graph.has_edges(targets, sources) | graph.undirected
        sources, targets = np.append(sources, targets[has_reverse]), np.append(targets, sources[has_reverse])
    return build_rows(sources[sources != targets], targets[sources != targets], graph.node_count)


def sample_sources(rows: CSR[np.ndarray], max_count: int, random: np.random.Generator) -> np.ndarray:
    """Return at most `max_count` of the nodes whose row is not empty, as sorted int32 indices."""
    return np.sort(random.permutation(np.flatnonzero(np.diff(rows.indptr)))[:max_count]).astype(np.int32)


def _filter_entries(rows: CSR[np.ndarray], keep_mask: np.ndarray) -> CSR[np.ndarray]:
    return build_rows(list_entry_rows(rows)[keep_mask], rows.indices[keep_mask], len(rows.indptr) - 1)
