"""Two-stage lists: generate candidates from the embedding and from the graph, then order them with the ranker."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.graph.graph import Graph
from dlsm.engine.inference.pair_scores import mask_isolated_pairs
from dlsm.engine.inference.scoring import EmbeddingScorer
from dlsm.engine.retrieval.ann import MIN_INDEXED_NODE_COUNT, IndexSearch, assign_cells
from dlsm.engine.retrieval.candidates import CandidateGenerator, Candidates, PopularNodes, merge_node_indices
from dlsm.engine.retrieval.exact import ExactSearch
from dlsm.engine.retrieval.filters import QueryBatch
from dlsm.engine.retrieval.pair_features import FeatureConfig, PairFeatureExtractor, PairFeatures
from dlsm.engine.retrieval.snapshot import GraphSnapshot
from dlsm.engine.retrieval.store import Retriever
from dlsm.engine.runtime.memory import get_memory_limit

# Candidates of each generator, for each started `MAX_BASE_LIST_LENGTH` of k. Shorter lists are thus prefixes of longer.
EMBEDDING_CANDIDATE_COUNT = 16
POPULAR_CANDIDATE_COUNT = 16
RECENTLY_POPULAR_CANDIDATE_COUNT = 64  # Replaces the former if there are times.
MAX_BASE_LIST_LENGTH = 64
MAX_INPUT_MEMORY_FRACTION = 0.15  # The index of one direction takes up to three times as much again.
CHUNK_QUERY_COUNT = 2**13
# Pairs and distinct sources whose features are held at once.
CHUNK_PAIR_COUNT = 2**15
CHUNK_SOURCE_COUNT = 2**9


class RetrievalPipeline:
    """A `CandidateGenerator` and a `PairScorer` that agree: a list holds the scores that `score_pairs` gives.

    With `use_index`, if the decoder inputs of `embedding_scorer` take at most `MAX_INPUT_MEMORY_FRACTION` of the
    memory, they are loaded and indexed. Otherwise they are read as needed, and the embedding's candidates are exact.
    """

    def __init__(
        self, graph: Graph, embedding_scorer: EmbeddingScorer, retriever: Retriever, use_index: bool = True
    ) -> None:
        max_input_bytes = MAX_INPUT_MEMORY_FRACTION * get_memory_limit()
        is_resident = use_index and embedding_scorer.count_input_bytes() <= max_input_bytes
        if is_resident:
            embedding_scorer = embedding_scorer.load_into_memory()
        self._use_index = is_resident and embedding_scorer.device.type == "cpu"  # A GPU's exact search is fast enough.
        self._embedding_scorer = embedding_scorer
        snapshot = GraphSnapshot.from_graph(graph)
        self._extractor = PairFeatureExtractor(snapshot, retriever.features, embedding_scorer.device)
        self._popular_candidate_count = count_popular_candidates(retriever.features)
        self._ranker = retriever.ranker
        self._graph_candidate_count = retriever.graph_candidate_count
        self._exact_search = ExactSearch(embedding_scorer)
        self._get_index_search = cache(
            lambda incoming: IndexSearch(
                embedding_scorer, incoming, graph.source_range if incoming else graph.target_range
            )
        )
        popularities = [snapshot.compute_popularity(incoming) for incoming in (False, True)]
        self._get_popular_nodes = cache(lambda incoming: PopularNodes(popularities[incoming]))

    def generate_candidates(self, batch: QueryBatch, count: int) -> Candidates:
        """See `CandidateGenerator`. A list has `count` nodes whenever that many pass the filters."""
        if len(batch.node_indices) <= CHUNK_QUERY_COUNT:
            return self._generate_chunk(batch, count)
        # Nearby nodes read the same rows of the graph and of the embedding, which then stay in the cache.
        order = assign_cells(self._embedding_scorer.read_inputs(batch.node_indices).position.cpu()).argsort(stable=True)
        result = Candidates.create_empty(len(order), count)
        for chunk in order.split(CHUNK_QUERY_COUNT):
            rows = chunk.numpy()
            result.node_indices[rows], result.scores[rows] = self._generate_chunk(batch.select(rows), count)
        return result

    def _generate_chunk(self, batch: QueryBatch, count: int) -> Candidates:
        factor = math.ceil(count / MAX_BASE_LIST_LENGTH)
        search: CandidateGenerator = self._exact_search
        if self._use_index and len(batch.allowed.indices) >= MIN_INDEXED_NODE_COUNT:
            search = self._get_index_search(batch.incoming)
        proposals = search.generate_candidates(batch, factor * EMBEDDING_CANDIDATE_COUNT)
        result = self._rank_candidates(batch, proposals.node_indices, count)
        short_rows = np.flatnonzero(result.node_indices[:, -1] < 0)
        if len(short_rows):
            short_batch = batch.select(short_rows)
            proposals = self._exact_search.generate_candidates(short_batch, count)
            result.node_indices[short_rows], result.scores[short_rows] = self._rank_candidates(
                short_batch, proposals.node_indices, count
            )
        return result

    def _rank_candidates(self, batch: QueryBatch, embedding_candidates: np.ndarray, count: int) -> Candidates:
        """Add the graph's candidates to the int32 `embedding_candidates`, and return the ranker's top `count`."""
        factor = math.ceil(count / MAX_BASE_LIST_LENGTH)
        graph_count = factor * self._graph_candidate_count
        popular_count = factor * self._popular_candidate_count
        popular = self._get_popular_nodes(batch.incoming).generate_candidates(batch, popular_count)
        listed = merge_node_indices(embedding_candidates, popular.node_indices)
        chunk_size = max(1, CHUNK_PAIR_COUNT // (listed.shape[1] + graph_count))
        chunks = np.split(np.arange(len(listed)), range(chunk_size, len(listed), chunk_size))
        if batch.incoming:  # Features come from the expansion of each pair's source, which the queries are not.
            reached = np.concatenate(
                [self._extractor.find_candidates(batch.select(rows), graph_count) for rows in chunks]
            )
            return Candidates.from_scorer(self, batch, merge_node_indices(listed, reached)).select_top(count)
        result = Candidates.create_empty(len(listed), count)
        for rows in chunks:
            features = self._extractor.describe_candidates(batch.select(rows), listed[rows], graph_count)
            candidates = Candidates(features.targets.cpu().numpy(), self._score_features(features))
            result.node_indices[rows], result.scores[rows] = candidates.select_top(count)
        return result

    def score_pairs(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """See `PairScorer`. Time grows mainly with the number of distinct sources."""
        order = sources.argsort(kind="stable")
        _, source_starts = np.unique(sources[order], return_index=True)
        starts = np.union1d(source_starts[::CHUNK_SOURCE_COUNT], np.arange(0, len(order), CHUNK_PAIR_COUNT))
        scores = np.empty(len(order), np.float32)
        for rows in np.split(order, starts)[1:]:
            scores[rows] = self._score_features(self._extractor.describe_pairs(sources[rows], targets[rows]))
        return scores

    @torch.no_grad()
    def _score_features(self, features: PairFeatures) -> np.ndarray:
        scores = self._ranker(features, compute_embedding_scores(self._embedding_scorer, features)).cpu().numpy()
        sources = features.sources.cpu().numpy()
        targets = features.targets.cpu().numpy()
        isolated_mask = self._embedding_scorer.isolated_mask
        scores = mask_isolated_pairs(scores, isolated_mask, sources, targets)
        return np.where(targets >= 0, scores, -np.inf)


def count_popular_candidates(config: FeatureConfig) -> int:
    """Return how many of the most popular nodes are candidates of every query."""
    return RECENTLY_POPULAR_CANDIDATE_COUNT if config.uses_times else POPULAR_CANDIDATE_COUNT


def compute_embedding_scores(scorer: EmbeddingScorer, features: PairFeatures) -> Tensor:
    """Return `[..., 2]`: the score of each pair of `features` and of its reverse. Padding is scored as node 0."""
    targets = features.targets.clamp_min(0)
    endpoints = torch.stack([features.sources.expand_as(targets), targets], -1).cpu()
    scores = scorer.score_pairs(endpoints.flatten().numpy(), endpoints.flip(-1).flatten().numpy())
    return torch.from_numpy(scores).view(endpoints.shape).to(targets.device)
