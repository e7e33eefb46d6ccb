"""Link prediction on labeled pairs, with each edge also ranked among sampled targets."""

import enum
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.errors import DlsmError
from dlsm.engine.evaluation.metrics import compute_auc, compute_average_precision
from dlsm.engine.graph.csr_builder import build_csr
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.kernels.sampling import build_exclusion_mask, find_edges
from dlsm.kernels.types import CSR

NEGATIVE_COUNT = 1000  # Sampled targets, shared by all edges.
CHUNK_EDGE_COUNT = 2048  # Edges ranked at a time.
RANDOM_STREAM = 7


class Outcome(enum.IntEnum):
    """The rows of `RankingEvaluator.compute_outcomes`. The last three are zero for a non-edge."""

    LABEL = 0
    SCORE = 1
    HIGHER_SCORE_COUNT = 2  # Sampled targets that outscore the edge's target.
    IS_ONE_WAY = 3
    OUTSCORES_REVERSE = 4


class RankingEvaluator:
    """Scores labeled pairs, ranks each edge among `NEGATIVE_COUNT` random targets, and compares it with its reverse.

    A sampled target is not counted if it forms a self-loop, an edge of `graph` or an edge of `pairs`.

    Args:
        pairs: Pairs with labels of both kinds.
        graph: The known edges.
        seed: Determines the selected pairs and the sampled targets.
        max_pairs_per_label: Evaluate at most this many edges and this many non-edges.
        distributed: Each rank evaluates its partition of the pairs.

    Attributes:
        node_indices: The sorted int32 graph indices of the nodes that this rank scores.
        negative_rows: int32 `[NEGATIVE_COUNT]`: the sampled targets, as rows of `node_indices`.
        uniform_rows: The same for a sample of all nodes. It is `negative_rows` unless the graph is bipartite.
    """

    def __init__(
        self,
        pairs: Pairs,
        graph: Graph,
        seed: int,
        max_pairs_per_label: int | None = None,
        distributed: DistributedContext | None = None,
    ) -> None:
        assert pairs.labels is not None
        random = np.random.default_rng([seed, RANDOM_STREAM])
        selected = np.concatenate(
            [random.permutation(np.flatnonzero(pairs.labels == label))[:max_pairs_per_label] for label in (True, False)]
        )
        self._pair_count = len(selected)
        self._partition = (distributed or DistributedContext()).get_partition(len(selected))
        selected = random.permutation(selected)[self._partition]
        sources = pairs.sources[selected]
        targets = pairs.targets[selected]
        self._labels = pairs.labels[selected]
        negatives = random.integers(graph.target_range.start, graph.target_range.stop, NEGATIVE_COUNT, np.int32)
        uniform = random.integers(0, graph.node_count, NEGATIVE_COUNT, np.int32) if graph.is_bipartite else negatives
        parts = [sources, targets, negatives, uniform]
        self.node_indices, rows = np.unique(np.concatenate(parts), return_inverse=True)
        self._source_rows, self._target_rows, self.negative_rows, self.uniform_rows = np.split(
            rows.astype(np.int32), np.cumsum([len(part) for part in parts[:-1]])
        )

        held_out, _ = build_csr(
            pairs.sources[pairs.labels], pairs.targets[pairs.labels], graph.node_count, graph.undirected
        )
        known_edges = [
            CSR(torch.from_numpy(edges.indptr), torch.from_numpy(edges.indices))
            for edges in (graph.out_edges, held_out)
        ]
        edge_sources = torch.from_numpy(sources[self._labels])
        edge_targets = torch.from_numpy(targets[self._labels])
        has_reverse = torch.stack([find_edges(edges, edge_targets, edge_sources) for edges in known_edges]).any(0)
        self._is_one_way = ~has_reverse & (not graph.is_bipartite)  # There, a reverse edge is impossible.
        self._valid_mask = _build_valid_mask(known_edges, edge_sources, torch.from_numpy(negatives))

    def compute_outcomes(self, score_rows: Callable[[Tensor, Tensor], Tensor], device: torch.device) -> Tensor:
        """Return `[len(Outcome), pair_count]`. Other ranks' columns are zero, so the sum over ranks is complete.

        `score_rows(sources, targets)` scores pairs of int32 rows of `node_indices`, given on `device`.
        """
        sources, targets, negatives, labels = (
            torch.from_numpy(array).to(device)
            for array in (self._source_rows, self._target_rows, self.negative_rows, self._labels)
        )
        scores = score_rows(sources, targets)
        edge_sources = sources[labels]
        edge_scores = scores[labels]
        higher_score_counts = []
        chunks = (tensor.split(CHUNK_EDGE_COUNT) for tensor in (edge_sources, edge_scores, self._valid_mask))
        for chunk_sources, chunk_scores, valid_mask in zip(*chunks, strict=True):
            negative_scores = score_rows(
                chunk_sources.repeat_interleave(NEGATIVE_COUNT), negatives.repeat(len(chunk_sources))
            )
            comparisons = _compare_scores(negative_scores.view(-1, NEGATIVE_COUNT), chunk_scores[:, None])
            higher_score_counts.append((comparisons * valid_mask.to(device)).sum(1))
        reverse_scores = score_rows(targets[labels], edge_sources)

        outcomes = scores.new_zeros(len(Outcome), self._pair_count)
        local_outcomes = outcomes[:, self._partition]
        local_outcomes[Outcome.LABEL] = labels
        local_outcomes[Outcome.SCORE] = scores
        local_outcomes[Outcome.HIGHER_SCORE_COUNT, labels] = torch.cat(higher_score_counts)
        local_outcomes[Outcome.IS_ONE_WAY, labels] = self._is_one_way.to(device, scores.dtype)
        local_outcomes[Outcome.OUTSCORES_REVERSE, labels] = _compare_scores(edge_scores, reverse_scores)
        return outcomes


def summarize_outcomes(outcomes: Tensor) -> dict[str, float]:
    """Return `auc`, `ap`, `mrr`, `hits@10` and `direction`. Without a one-way edge, `direction` is 0.5.

    Raises:
        DlsmError: If a score is not finite.
    """
    table = outcomes.double().cpu().numpy()
    if not np.isfinite(table).all():
        raise DlsmError("The model gives scores that are not finite; train again with a lower `learning_rate`.")
    is_edge = table[Outcome.LABEL] == 1
    edges = table[:, is_edge]
    negative_scores = table[Outcome.SCORE, ~is_edge]
    ranks = 1 + edges[Outcome.HIGHER_SCORE_COUNT]
    outscores_reverse = edges[Outcome.OUTSCORES_REVERSE, edges[Outcome.IS_ONE_WAY] == 1]
    return {
        "auc": compute_auc(edges[Outcome.SCORE], negative_scores),
        "ap": compute_average_precision(edges[Outcome.SCORE], negative_scores),
        "mrr": float(np.mean(1 / ranks)),
        "hits@10": float(np.mean(ranks <= 10)),
        "direction": float(outscores_reverse.mean()) if len(outscores_reverse) else 0.5,
    }


def has_both_labels(pairs: Pairs) -> bool:
    """Return whether `pairs` has at least one edge and one non-edge."""
    return pairs.labels is not None and bool(pairs.labels.any()) and not pairs.labels.all()


def _compare_scores(first: Tensor, second: Tensor) -> Tensor:
    """Return 1 where `first` is higher, 0.5 for a tie and 0 otherwise; NaN where a score is not finite."""
    difference = first - second
    return torch.where(difference.isfinite(), 0.5 * difference.sign() + 0.5, torch.nan)


def _build_valid_mask(known_edges: list[CSR], sources: Tensor, negatives: Tensor) -> Tensor:
    """Return bool `[source_count, NEGATIVE_COUNT]`: the pairs that are neither a self-loop nor a known edge."""
    node_indices = torch.cat([negatives, sources])
    columns = torch.arange(NEGATIVE_COUNT, dtype=torch.int32)[None]
    first, second = (build_exclusion_mask(edges, node_indices, len(node_indices), columns) for edges in known_edges)
    packed = (~(first | second))[NEGATIVE_COUNT:].numpy().view(np.uint8)
    return torch.from_numpy(np.unpackbits(packed, 1, NEGATIVE_COUNT, "little").view(bool))
