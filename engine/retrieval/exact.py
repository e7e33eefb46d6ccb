"""Exact top-k by the embedding's score. Time is proportional to queries times allowed nodes."""

import numpy as np
import torch

from dlsm.engine.graph.csr_builder import build_rows
from dlsm.engine.inference.scoring import EmbeddingScorer
from dlsm.engine.retrieval.candidates import Candidates
from dlsm.engine.retrieval.filters import NodeSet, QueryBatch, list_entry_rows
from dlsm.kernels.decoder import DecoderInputs
from dlsm.kernels.topk import find_top_k
from dlsm.kernels.types import CSR


class ExactSearch:
    """A `CandidateGenerator` whose lists equal scoring every allowed pair with `scorer` and sorting."""

    def __init__(self, scorer: EmbeddingScorer) -> None:
        self.scorer = scorer

    def generate_candidates(self, batch: QueryBatch, count: int) -> Candidates:
        """See `CandidateGenerator`."""
        is_isolated = self.scorer.isolated_mask[batch.node_indices]
        result = Candidates.create_empty(len(is_isolated), count)
        for mask, search in ((~is_isolated, self._search), (is_isolated, self._search_for_isolated)):
            if len(rows := np.flatnonzero(mask)):
                result.node_indices[rows], result.scores[rows] = search(batch.select(rows), count)
        return result

    def _search(self, batch: QueryBatch, count: int) -> Candidates:
        allowed = batch.allowed
        if not len(allowed.indices):
            return Candidates.create_empty(len(batch.node_indices), count)
        is_complete = len(allowed.indices) == len(allowed.mask)

        def read_candidates(rows: slice) -> DecoderInputs:
            return self.scorer.read_inputs(rows if is_complete else allowed.indices[rows])

        is_allowed = allowed.mask[batch.excluded.indices]
        columns = np.searchsorted(allowed.indices, batch.excluded.indices[is_allowed])
        excluded = build_rows(list_entry_rows(batch.excluded)[is_allowed], columns, len(batch.node_indices))
        indptr, indices = (
            torch.from_numpy(array).to(self.scorer.device) for array in (excluded.indptr, excluded.indices)
        )
        query_inputs = self.scorer.read_inputs(batch.node_indices)
        result = find_top_k(
            query_inputs, read_candidates, len(allowed.indices), CSR(indptr, indices, incoming=batch.incoming), count
        )
        columns, scores = (tensor.cpu().numpy() for tensor in result)
        return Candidates(np.where(columns >= 0, allowed.indices[columns], -1), scores)

    def _search_for_isolated(self, batch: QueryBatch, count: int) -> Candidates:
        """The decoder's score does not apply to isolated partners, which all tie, so they are listed separately."""
        isolated_mask = self.scorer.isolated_mask
        connected = self._search(batch._replace(allowed=NodeSet.from_mask(batch.allowed.mask & ~isolated_mask)), count)
        isolated = batch.allowed.indices[isolated_mask[batch.allowed.indices]]
        isolated = isolated[: count + np.diff(batch.excluded.indptr).max()]
        node_indices = batch.filter_candidates(np.tile(isolated, (len(batch.node_indices), 1)))
        return connected.concatenate(Candidates.from_scorer(self.scorer, batch, node_indices)).select_top(count)
