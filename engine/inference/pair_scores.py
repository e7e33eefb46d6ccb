"""The `PairScorer` interface, and the rows of `score`. Scoring stored embeddings needs no import of torch."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa

from dlsm.engine.artifacts.embedding_store import EmbeddingStore, RowSelection
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.pairs import Pairs
from dlsm.engine.models.decoders import build_stored_inputs
from dlsm.kernels.decoder import DecoderInputs
from dlsm.kernels.decoder.cpu_scores import score_array_pairs

# Nodes with neither edges nor features share one embedding, so the decoder would give their pairs its highest score.
ISOLATED_PAIR_SCORE = -1000.0


class PairScorer(Protocol):
    """Scores directed pairs of nodes. A higher score is a likelier edge."""

    def score_pairs(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return float32 `[pair_count]` for int32 `[pair_count]` node indices."""


class StoredScorer:
    """The decoder's score of a run's stored embeddings, on the CPU. A call reads only the rows that it needs.

    Attributes:
        isolated_mask: bool `[node_count]`: the nodes whose embedding says nothing about them.
    """

    def __init__(self, run: RunDirectory) -> None:
        self._store = EmbeddingStore(run)
        self.isolated_mask = find_isolated_nodes(run.graph)

    def read_inputs(self, rows: RowSelection) -> DecoderInputs:
        """Return the decoder inputs of `rows`, as NumPy arrays."""
        return build_stored_inputs(partial(self._store.read, rows=rows), self._store.metadata)

    def score_pairs(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """See `PairScorer`."""
        node_indices, rows = index_endpoints(sources, targets)
        scores = score_array_pairs(self.read_inputs(node_indices), *rows)
        return mask_isolated_pairs(scores, self.isolated_mask, sources, targets)


def index_endpoints(sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct nodes of the pairs, and the pairs as `[2, pair_count]` indices into those nodes."""
    node_indices, inverse = np.unique(np.concatenate([sources, targets]), return_inverse=True)
    return node_indices, inverse.reshape(2, -1)


def mask_isolated_pairs(
    scores: np.ndarray, isolated_mask: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return `scores`, with `ISOLATED_PAIR_SCORE` for each pair of two isolated nodes."""
    return np.where(isolated_mask[sources] & isolated_mask[targets], np.float32(ISOLATED_PAIR_SCORE), scores)


def find_isolated_nodes(graph: Graph) -> np.ndarray:
    """Return bool `[node_count]`: the nodes without edges, in a graph without features."""
    if graph.features is not None:
        return np.zeros(graph.node_count, bool)
    return (np.diff(graph.out_edges.indptr) == 0) & (np.diff(graph.in_edges.indptr) == 0)


def get_score_schema(graph: Graph) -> pa.Schema:
    """Return the columns of `stream_scores`."""
    return pa.schema({"source": graph.node_ids.type, "target": graph.node_ids.type, "score": pa.float32()})


def stream_scores(scorer: PairScorer, graph: Graph, batches: Iterable[Pairs]) -> Iterator[pa.RecordBatch]:
    """Yield the ids and the score of each pair, in order."""
    for pairs in batches:
        scores = scorer.score_pairs(pairs.sources, pairs.targets)
        columns = [graph.node_ids.take(pairs.sources), graph.node_ids.take(pairs.targets), scores]
        yield pa.record_batch(columns, schema=get_score_schema(graph))
