"""Top-k search in numba. Each query's result is a binary heap with its worst entry at the root."""

import numpy as np
from torch import Tensor

from dlsm.kernels.compiler.gemm import allocate_tile, multiply_matrices, transpose_tile
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.compiler.simd import LANES, load, reduce_sum, splat, store, where
from dlsm.kernels.csr.search import has_edge
from dlsm.kernels.decoder.cpu_operands import TILE_SIZE, pack_operands
from dlsm.kernels.decoder.cpu_scores import score_pairs_kernel
from dlsm.kernels.decoder.formulas import DISTANCE, GRAVITY, is_distance_link
from dlsm.kernels.dispatch import to_numpy_views
from dlsm.kernels.topk.formulas import compute_error_bound, compute_score_upper_bound
from dlsm.kernels.topk.types import CandidateChunk, TopKResult
from dlsm.kernels.types import CSR

QUERY_GROUP_SIZE = 4 * TILE_SIZE  # Queries whose operands stay in the cache during one pass over the candidates.
THRESHOLD, NORM, BIAS = range(3)  # The rows of `query_terms`. A query's threshold is its current k-th score.


def update_top_k(top_k: TopKResult, chunk: CandidateChunk, excluded: CSR[Tensor]) -> None:
    """Merge the chunk's candidates into the heaps of `top_k`."""
    inputs = chunk.inputs
    factor_norms = inputs.bias[:0] if inputs.link.uses_distance else chunk.compute_factor_norms(excluded.incoming)
    run_parallel(
        _update_top_k_kernel,
        inputs.link.value,
        excluded.incoming,
        compute_error_bound(inputs.sender.shape[1]),
        chunk.first_index,
        chunk.query_count,
        *to_numpy_views(*inputs.tensors, chunk.centered_position, factor_norms),
        *to_numpy_views(excluded.indptr, excluded.indices, top_k.indices, top_k.scores),
    )


@kernel
def _is_worse(score: float, candidate: int, other_score: float, other_candidate: int) -> bool:
    return score < other_score or (score == other_score and candidate > other_candidate)


@kernel
def _replace_heap_root(candidates: Array, scores: Array, candidate: int, score: float) -> None:
    parent = 0
    child = 1
    while child < len(candidates):
        if child + 1 < len(candidates) and _is_worse(
            scores[child + 1], candidates[child + 1], scores[child], candidates[child]
        ):
            child += 1
        if not _is_worse(scores[child], candidates[child], score, candidate):
            break
        candidates[parent] = candidates[child]
        scores[parent] = scores[child]
        parent = child
        child = 2 * child + 1
    candidates[parent] = candidate
    scores[parent] = score


@kernel
def _compute_tile_bounds(
    link: int, incoming: bool, error_bound: float, query_tile: Array, candidate_tile: Array, candidate_norms: Array,
    candidate_biases: Array, query_terms: Array, query_start: int, hit_counts: Array,
) -> None:  # fmt: skip
    """Replace `query_tile` with score upper bounds, and count those above their threshold in each row.

    `query_tile` holds the sums that the query's factor weights, and `candidate_tile` those of the candidate's.
    """
    uses_distance = is_distance_link(link)
    for row in range(query_tile.shape[0]):
        candidate_norm = splat(candidate_norms[row])
        hit_count = splat(0.0)
        for offset in range(0, query_tile.shape[1], LANES):
            query_sum = load(query_tile, row, offset, LANES)
            candidate_sum = load(candidate_tile, row, offset, LANES)
            query_norm = load(query_terms, NORM, query_start + offset, LANES)
            if incoming:
                p = candidate_sum if uses_distance else query_sum
                bias = load(query_terms, BIAS, query_start + offset, LANES)
                bound = compute_score_upper_bound(
                    link, uses_distance, p, query_sum, candidate_norm, query_norm, bias, error_bound
                )
            else:
                bias = splat(candidate_biases[row])
                bound = compute_score_upper_bound(
                    link, uses_distance, query_sum, candidate_sum, query_norm, candidate_norm, bias, error_bound
                )
            store(query_tile, row, offset, LANES, bound)
            hit_count = hit_count + where(bound > load(query_terms, THRESHOLD, query_start + offset, LANES), 1.0, 0.0)
        hit_counts[row] = reduce_sum(hit_count)


@kernel
def _update_top_k_kernel(
    thread_index: int, thread_count: int, link: int, incoming: bool, error_bound: float, first_index: int,
    query_count: int, z: Array, sender: Array, receiver: Array, bias: Array, centered_z: Array, factor_norms: Array,
    indptr: Array, indices: Array, top_indices: Array, top_scores: Array,
) -> None:  # fmt: skip
    """A tile's rows are candidates and its columns are queries, so that only the queries are transposed."""
    uses_distance = is_distance_link(link)
    query_factors = receiver if incoming else sender
    candidate_factors = sender if incoming else receiver
    operand_dim = sender.shape[1] * (2 if uses_distance else 1)
    query_buffer = allocate_tile(TILE_SIZE, TILE_SIZE)
    candidate_buffer = allocate_tile(TILE_SIZE, TILE_SIZE)
    row_terms = allocate_tile(2, TILE_SIZE)
    row_norms = row_terms[0]
    hit_counts = row_terms[1]
    row_weighted = allocate_tile(TILE_SIZE, operand_dim)
    row_unweighted = allocate_tile(TILE_SIZE, operand_dim)
    sources = np.empty(1, np.int32)
    targets = np.empty(1, np.int32)
    exact_result = np.empty((3, 1), np.float32)
    first_query, last_query = get_partition_range(query_count, thread_index, thread_count)
    for group_start in range(first_query, last_query, QUERY_GROUP_SIZE):
        group_size = min(QUERY_GROUP_SIZE, last_query - group_start)
        weighted = allocate_tile(group_size, operand_dim)
        unweighted = allocate_tile(group_size, operand_dim)
        query_terms = allocate_tile(3, group_size + LANES)
        query_rows = np.arange(group_start, group_start + group_size, dtype=np.int32)
        pack_operands(uses_distance, centered_z, query_factors, query_rows, weighted, unweighted, query_terms[NORM])
        weighted_t = transpose_tile(weighted)
        unweighted_t = transpose_tile(unweighted)
        query_terms[THRESHOLD] = np.inf
        for column in range(group_size):
            query_terms[THRESHOLD, column] = top_scores[group_start + column, 0]
            query_terms[BIAS, column] = bias[group_start + column]
            if not uses_distance:
                query_terms[NORM, column] = factor_norms[group_start + column]
        for row_start in range(query_count, len(bias), TILE_SIZE):
            row_count = min(TILE_SIZE, len(bias) - row_start)
            rows = np.arange(row_start, row_start + row_count, dtype=np.int32)
            pack_operands(uses_distance, centered_z, candidate_factors, rows, row_weighted, row_unweighted, row_norms)
            if not uses_distance:
                for row in range(row_count):
                    row_norms[row] = factor_norms[row_start + row]
            for start in range(0, group_size, TILE_SIZE):
                stop = min(start + TILE_SIZE, group_size)
                query_tile = query_buffer[:row_count, : stop - start]
                candidate_tile = candidate_buffer[:row_count, : stop - start]
                if link != GRAVITY or not incoming:
                    multiply_matrices(row_unweighted[:row_count], weighted_t[:, start:stop], query_tile, False)
                if link == DISTANCE or (link == GRAVITY and incoming):
                    multiply_matrices(row_weighted[:row_count], unweighted_t[:, start:stop], candidate_tile, False)
                _compute_tile_bounds(
                    link, incoming, error_bound, query_tile, candidate_tile, row_norms, bias[row_start:], query_terms,
                    start, hit_counts,
                )  # fmt: skip
                for row in range(row_count):
                    if not hit_counts[row]:
                        continue
                    candidate = first_index + row_start + row - query_count
                    for column in range(start, stop):
                        if not query_tile[row, column - start] > query_terms[THRESHOLD, column]:
                            continue
                        query_row = group_start + column
                        if has_edge(indptr, indices, query_row, candidate):
                            continue
                        sources[0] = row_start + row if incoming else query_row
                        targets[0] = query_row if incoming else row_start + row
                        score_pairs_kernel(0, 1, link, z, sender, receiver, bias, sources, targets, exact_result)
                        # Candidates arrive in ascending order, so the strict comparison gives ties to the first.
                        if exact_result[0, 0] > query_terms[THRESHOLD, column]:
                            _replace_heap_root(
                                top_indices[query_row], top_scores[query_row], candidate, exact_result[0, 0]
                            )
                            query_terms[THRESHOLD, column] = top_scores[query_row, 0]
