"""Scores and lists of a finished run. What a query loads is kept for the next one."""

import logging
import time
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import torch

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.options import ScorerName, Side
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.csr_builder import build_csr
from dlsm.engine.graph.graph_index import SIDES
from dlsm.engine.inference.pair_scores import PairScorer
from dlsm.engine.inference.scoring import EmbeddingScorer
from dlsm.engine.retrieval.candidates import CandidateGenerator
from dlsm.engine.retrieval.exact import ExactSearch
from dlsm.engine.retrieval.explanations import explain_pairs
from dlsm.engine.retrieval.filters import NodeSet, PairFilter, get_valid_partners
from dlsm.engine.retrieval.pipeline import RetrievalPipeline
from dlsm.engine.retrieval.requests import ListRequest
from dlsm.engine.retrieval.store import has_retriever, load_retriever
from dlsm.engine.runtime.device import translate_gpu_memory_error
from dlsm.kernels.decoder import DecoderInputs, LinkFunction

logger = logging.getLogger("dlsm")

# Exact search on the CPU takes seconds for the smaller batch. Everything else is faster, and gains from the larger.
EXACT_CPU_BATCH_QUERY_COUNT = 2**13
BATCH_QUERY_COUNT = 2**16
MAX_BATCH_RESULT_COUNT = 2**21
PROGRESS_INTERVAL_SECONDS = 10
GPU_MEMORY_REMEDY = "free it, or pass `device='cpu'`"


class Recommender:
    """Answers queries on `run` on `device`. Each part is loaded by the first query that needs it."""

    def __init__(self, run: RunDirectory, device: torch.device) -> None:
        self._run = run
        self._device = device

    def get_scorer(self, name: ScorerName) -> PairScorer:
        """Return the scorer `name`.

        Raises:
            DlsmError: For "ranker", if the run has none.
        """
        return self._pipeline if name == "ranker" else self._embedding_scorer

    def choose_scorer(self, name: ScorerName | None) -> ScorerName:
        """Return `name`, or for None the default of `recommend`. Raises as `get_scorer` does, and loads nothing."""
        if name == "embedding":
            return name
        if has_retriever(self._run):
            return "ranker"
        if name == "ranker":
            raise DlsmError(
                f"{self._run.storage.name} has no ranker: it was trained with `ranker=False`, without validation "
                "edges, or by an earlier version. Pass `scorer='embedding'`, or train again."
            )
        return "embedding"

    def stream_recommendations(self, request: ListRequest) -> Iterator[pa.RecordBatch]:
        """Yield at least one batch of `source`, `target`, `score` and `rank`, for the queries in order."""
        graph = self._run.graph
        excluded_edges = [] if request.include_known else [(graph.out_edges, graph.in_edges)]
        if request.excluded is not None:
            excluded_edges.append(
                build_csr(request.excluded.sources, request.excluded.targets, graph.node_count, graph.undirected)
            )
        allowed = self._valid_partners["source" if request.incoming else "target"]
        if request.candidates is not None:
            allowed = allowed.intersect(request.candidates)
        rows = [in_edges if request.incoming else out_edges for out_edges, in_edges in excluded_edges]
        use_ranker = self.choose_scorer(request.scorer) == "ranker"
        generator = self._pipeline if use_ranker else ExactSearch(self._embedding_scorer)
        return self._stream_lists(generator, PairFilter(allowed, rows, request.incoming), request)

    def stream_similar_nodes(self, request: ListRequest) -> Iterator[pa.RecordBatch]:
        """Yield the same columns for the nodes of highest cosine between positions, which distance links center.

        On a bipartite graph a list stays on its query's side, which the column `side` gives. Sources come first.
        """
        search = ExactSearch(self._similarity_scorer)
        source_count = self._run.graph.source_count
        if source_count is None:
            yield from self._stream_lists(search, PairFilter(self._valid_partners["target"]), request)
            return
        is_source = request.queries < source_count
        for side, queries in zip(SIDES, (request.queries[is_source], request.queries[~is_source]), strict=True):
            pair_filter = PairFilter(self._valid_partners[side])
            for batch in self._stream_lists(search, pair_filter, request._replace(queries=queries)):
                yield batch.append_column("side", pa.repeat(pa.scalar(side, pa.large_string()), len(batch)))

    def _stream_lists(
        self, generator: CandidateGenerator, pair_filter: PairFilter, request: ListRequest
    ) -> Iterator[pa.RecordBatch]:
        graph = self._run.graph
        query_count = len(request.queries)
        k = min(request.k, len(pair_filter.allowed.indices))
        is_slow = self._device.type == "cpu" and isinstance(generator, ExactSearch)
        batch_size = max(
            1, min(EXACT_CPU_BATCH_QUERY_COUNT if is_slow else BATCH_QUERY_COUNT, MAX_BATCH_RESULT_COUNT // k)
        )
        last_report_time = time.monotonic()
        for start in range(0, max(1, query_count), batch_size):
            batch = pair_filter.build_batch(request.queries[start : start + batch_size])
            with translate_gpu_memory_error(GPU_MEMORY_REMEDY):
                lists = generator.generate_candidates(batch, k)
            rows, columns = (lists.node_indices >= 0).nonzero()
            sources, targets = batch.list_pairs(rows, lists.node_indices[rows, columns])
            result = {
                "source": graph.node_ids.take(sources),
                "target": graph.node_ids.take(targets),
                "score": lists.scores[rows, columns],
                "rank": columns + 1,
            }
            if request.explain:
                result |= explain_pairs(graph, self._embedding_scorer, sources, targets)
            yield pa.record_batch(result)
            if time.monotonic() - last_report_time > PROGRESS_INTERVAL_SECONDS:
                logger.info("Ranked %s of %s nodes.", f"{start + len(batch.node_indices):,}", f"{query_count:,}")
                last_report_time = time.monotonic()

    @cached_property
    def _valid_partners(self) -> dict[Side, NodeSet]:
        return {side: get_valid_partners(self._run.graph, side) for side in SIDES}

    @cached_property
    def _embedding_scorer(self) -> EmbeddingScorer:
        return EmbeddingScorer.from_run(self._run, self._device)

    @cached_property
    def _pipeline(self) -> RetrievalPipeline:
        self.choose_scorer("ranker")
        retriever = load_retriever(self._run, self._device)
        with translate_gpu_memory_error(GPU_MEMORY_REMEDY):
            return RetrievalPipeline(self._run.graph, self._embedding_scorer, retriever)

    @cached_property
    def _similarity_scorer(self) -> EmbeddingScorer:
        scorer = self._embedding_scorer
        with translate_gpu_memory_error(GPU_MEMORY_REMEDY):
            positions = torch.cat([inputs.position for _, inputs in scorer.iterate_inputs()])
        if scorer.read_inputs(slice(0, 1)).link.uses_distance:
            for nodes in {self._run.graph.source_range, self._run.graph.target_range}:
                positions[nodes.start : nodes.stop] -= positions[nodes.start : nodes.stop].mean(0)
        unit = torch.nn.functional.normalize(positions, out=positions)
        return EmbeddingScorer.from_inputs(DecoderInputs(LinkFunction.DOT, unit, unit, unit, unit.new_zeros(len(unit))))
