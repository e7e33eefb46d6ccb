"""Top-k search in plain torch, by scoring every pair."""

import torch
from torch import Tensor

from dlsm.kernels.decoder.reference import score_pairs
from dlsm.kernels.topk.types import CandidateChunk, TopKResult
from dlsm.kernels.types import CSR


def update_top_k(top_k: TopKResult, chunk: CandidateChunk, excluded: CSR[Tensor]) -> None:
    """Merge the chunk's candidates into `top_k`, whose rows stay sorted."""
    candidate_rows = torch.arange(chunk.query_count, len(chunk.inputs.bias), device=top_k.indices.device)
    candidates = (candidate_rows - chunk.query_count + chunk.first_index).int()
    for row in range(chunk.query_count):
        query_rows = torch.full_like(candidate_rows, row)
        pairs = (candidate_rows, query_rows) if excluded.incoming else (query_rows, candidate_rows)
        excluded_indices = excluded.indices[excluded.indptr[row] : excluded.indptr[row + 1]]
        is_allowed = ~torch.isin(candidates, excluded_indices.to(candidates.device))
        indices = torch.cat([top_k.indices[row], candidates[is_allowed]])
        scores = torch.cat([top_k.scores[row], score_pairs(chunk.inputs, *pairs)[is_allowed]])
        order = scores.argsort(descending=True, stable=True)[: top_k.indices.shape[1]]
        top_k.indices[row] = indices[order]
        top_k.scores[row] = scores[order]
