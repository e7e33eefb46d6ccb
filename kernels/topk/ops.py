"""The checked entry point of top-k search.

Tiled matrix products give an upper bound on every score. The few pairs whose bound exceeds their query's current k-th
score are scored again from direct differences, as in `score_pairs`, so rounding in the tiles never changes the result.
"""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from dlsm.kernels.checks import check_minimum
from dlsm.kernels.decoder import DecoderInputs, check_decoder_inputs
from dlsm.kernels.dispatch import INT64, check_array, check_csr, load_kernels
from dlsm.kernels.topk.types import CandidateChunk, TopKResult
from dlsm.kernels.types import CSR

MIN_CHUNK_SIZE = 2**8
MAX_CHUNK_SIZE = 2**14


class TopKKernels(Protocol):
    """The function of a backend module."""

    def update_top_k(self, top_k: TopKResult, chunk: CandidateChunk, excluded: CSR[Tensor]) -> None: ...


def _select_kernels(device: torch.device) -> TopKKernels:
    return load_kernels(__package__, device)


@torch.no_grad()
def find_top_k(
    query_inputs: DecoderInputs,
    read_candidates: Callable[[slice], DecoderInputs],
    candidate_count: int,
    excluded: CSR[Tensor],
    k: int,
) -> TopKResult:
    """Find the `k` best targets of each query among the candidates, or its best sources if `excluded.incoming` is set.

    Args:
        query_inputs: One row per query.
        read_candidates: Returns the rows of a slice of `range(candidate_count)`, on the device of the queries.
        candidate_count: The number of candidates.
        excluded: One row per query, with the sorted indices of the candidates that it must not get.
        k: The number of results per query.

    Returns:
        The candidates in descending order of score, with ties in ascending order of index.
    """
    check_decoder_inputs(query_inputs)
    query_count = len(query_inputs.bias)
    check_csr("excluded", excluded)
    check_array("excluded.indptr", excluded.indptr, INT64, (query_count + 1,))
    check_minimum("k", k, 1)
    top_k = TopKResult(
        query_inputs.bias.new_full((query_count, k), -1, dtype=torch.int32),
        query_inputs.bias.new_full((query_count, k), -torch.inf),
    )
    center = query_inputs.position.mean(0)
    start = 0
    while start < candidate_count and query_count:
        # With doubling chunk sizes, about k candidates per query enter the result from each chunk.
        stop = min(candidate_count, start + min(max(start, MIN_CHUNK_SIZE), MAX_CHUNK_SIZE))
        candidate_inputs = read_candidates(slice(start, stop))
        check_decoder_inputs(candidate_inputs)
        check_array("candidate bias", candidate_inputs.bias, (query_inputs.bias.dtype,), (stop - start,))
        tensor_pairs = zip(query_inputs.tensors, candidate_inputs.tensors, strict=True)
        inputs = DecoderInputs(query_inputs.link, *map(torch.cat, tensor_pairs))
        centered_position = inputs.position - center if inputs.link.uses_distance else inputs.position
        kernels = _select_kernels(inputs.bias.device)
        kernels.update_top_k(top_k, CandidateChunk(inputs, centered_position, query_count, start), excluded)
        start = stop
    sorted_indices, order = top_k.indices.sort(1)
    scores, order = top_k.scores.gather(1, order).sort(dim=1, descending=True, stable=True)
    return TopKResult(sorted_indices.gather(1, order), scores)
