"""Top-k search in Triton. A kernel sets one bit per pair that may enter the result, and torch merges those pairs."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from dlsm.kernels.compiler.triton_launch import launch_kernel
from dlsm.kernels.compiler.triton_translate import translate
from dlsm.kernels.decoder import DecoderInputs, score_pairs
from dlsm.kernels.decoder.gpu_operands import (
    HALF_RANGE,
    compute_inner_products,
    compute_scales,
    get_padded_dim,
    pack_operands,
)
from dlsm.kernels.sampling import find_edges
from dlsm.kernels.topk import formulas
from dlsm.kernels.topk.types import CandidateChunk, TopKResult
from dlsm.kernels.types import CSR

compute_score_upper_bound = translate(formulas.compute_score_upper_bound)
FLOAT16_SPACING = tl.constexpr(2.0**-24)  # Of subnormal float16 numbers. A low half below it underflows.
TILE_SIZE = tl.constexpr(64)
MERGE_WORD_COUNT = 2**19  # Words of the candidate mask per merge, which bounds its memory.


def update_top_k(top_k: TopKResult, chunk: CandidateChunk, excluded: CSR[Tensor]) -> None:
    """Merge the chunk's candidates into `top_k`, whose rows stay sorted."""
    candidate_mask = build_candidate_mask(chunk, top_k.scores[:, -1].contiguous(), excluded.incoming)
    bit_indices = torch.arange(32, dtype=torch.int32, device=candidate_mask.device)
    for word_coordinates in candidate_mask.nonzero().split(MERGE_WORD_COUNT):
        query_rows, words = word_coordinates.unbind(1)
        entries, bits = (candidate_mask[query_rows, words][:, None] >> bit_indices & 1).nonzero().unbind(1)
        if len(entries):
            _merge_pairs(top_k, chunk, excluded, query_rows[entries], (32 * words[entries] + bits).int())


def _merge_pairs(
    top_k: TopKResult, chunk: CandidateChunk, excluded: CSR[Tensor], query_rows: Tensor, candidate_offsets: Tensor
) -> None:
    """The pairs are ordered by query and then by candidate, and the stable sorts keep that order among ties."""
    indices = chunk.first_index + candidate_offsets
    k = top_k.indices.shape[1]
    endpoints = (query_rows.int(), chunk.query_count + candidate_offsets)
    scores = score_pairs(chunk.inputs, *(endpoints[::-1] if excluded.incoming else endpoints))
    keep_mask = (scores > top_k.scores[query_rows, -1]) & ~find_edges(excluded, endpoints[0], indices)
    updated_rows, groups, counts = query_rows[keep_mask].unique_consecutive(return_inverse=True, return_counts=True)
    groups = torch.cat([torch.arange(len(updated_rows), device=scores.device).repeat_interleave(k), groups])
    indices = torch.cat([top_k.indices[updated_rows].flatten(), indices[keep_mask]])
    scores = torch.cat([top_k.scores[updated_rows].flatten(), scores[keep_mask]])
    order = scores.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    group_starts = (counts + k).cumsum(0) - (counts + k)
    selected = order[group_starts[:, None] + torch.arange(k, device=scores.device)]
    top_k.indices[updated_rows] = indices[selected]
    top_k.scores[updated_rows] = scores[selected]


def build_candidate_mask(chunk: CandidateChunk, thresholds: Tensor, incoming: bool) -> Tensor:
    """Return int32 `[query_count, word_count]`, with a bit set where a score's upper bound exceeds the threshold."""
    link = chunk.inputs.link
    query_count = len(thresholds)
    row_count, dim = chunk.centered_position.shape
    candidate_count = row_count - query_count
    inputs = DecoderInputs(link, chunk.centered_position, *chunk.get_factors(incoming), chunk.inputs.bias)
    candidate_rows = torch.arange(query_count, row_count, dtype=torch.int32, device=thresholds.device)
    packed = pack_operands(inputs, query_count, candidate_rows[None])
    query_norms = packed.rows.norms
    candidate_norms = packed.columns.norms
    if not link.uses_distance:
        query_norms, candidate_norms = chunk.compute_factor_norms(incoming).split([query_count, candidate_count])
    row_tile_count = triton.cdiv(query_count, TILE_SIZE.value)
    column_tile_count = triton.cdiv(candidate_count, TILE_SIZE.value)
    candidate_mask = candidate_rows.new_empty(query_count, column_tile_count * TILE_SIZE.value // 32)
    launch_kernel(
        _candidate_mask_kernel, (row_tile_count * column_tile_count,), packed.rows.operands, query_norms,
        packed.columns.operands, candidate_norms, packed.max_norms, inputs.bias, thresholds, candidate_mask,
        query_count, candidate_count, formulas.compute_error_bound(dim), incoming, link.value, link.uses_distance,
        get_padded_dim(dim), num_stages=2,
    )  # fmt: skip
    return candidate_mask


@triton.jit
def _candidate_mask_kernel(
    queries: tl.tensor, query_norms: tl.tensor, candidates: tl.tensor, candidate_norms: tl.tensor,
    max_norms: tl.tensor, bias: tl.tensor, thresholds: tl.tensor, candidate_mask: tl.tensor, query_count: tl.tensor,
    candidate_count: tl.tensor, error_bound: tl.tensor, INCOMING: tl.constexpr, LINK: tl.constexpr,
    USES_DISTANCE: tl.constexpr, PADDED_DIM: tl.constexpr,
) -> None:  # fmt: skip
    """Each program writes the mask words of one tile."""
    HALF_STRIDE: tl.constexpr = PADDED_DIM * (4 if USES_DISTANCE else 1)
    UNDERFLOW_ERROR: tl.constexpr = 2 * PADDED_DIM * FLOAT16_SPACING * HALF_RANGE
    column_tile_count = tl.cdiv(candidate_count, TILE_SIZE)
    row_start = (tl.program_id(0) // column_tile_count).to(tl.int64) * TILE_SIZE
    column_start = (tl.program_id(0) % column_tile_count).to(tl.int64) * TILE_SIZE
    queries = queries + row_start * 2 * HALF_STRIDE
    candidates = candidates + column_start * 2 * HALF_STRIDE
    query_scale, unweighted_scale = compute_scales(max_norms, 0, USES_DISTANCE)
    candidate_scale, _ = compute_scales(max_norms, 1, USES_DISTANCE)
    if USES_DISTANCE:
        INNER_DIM: tl.constexpr = 2 * PADDED_DIM
        query_sum = compute_inner_products(
            queries, candidates + INNER_DIM, HALF_STRIDE, INNER_DIM, TILE_SIZE, TILE_SIZE
        )
        query_sum -= UNDERFLOW_ERROR
        candidate_sum = compute_inner_products(
            queries + INNER_DIM, candidates, HALF_STRIDE, INNER_DIM, TILE_SIZE, TILE_SIZE
        )
        candidate_sum -= UNDERFLOW_ERROR
        query_sum *= 1 / (query_scale * unweighted_scale)
        candidate_sum *= 1 / (candidate_scale * unweighted_scale)
    else:
        query_sum = compute_inner_products(queries, candidates, HALF_STRIDE, PADDED_DIM, TILE_SIZE, TILE_SIZE)
        query_sum = (query_sum + UNDERFLOW_ERROR) * (1 / (query_scale * candidate_scale))
        candidate_sum = query_sum

    row = row_start + tl.arange(0, TILE_SIZE)
    lane = tl.arange(0, TILE_SIZE)
    row_mask = row < query_count
    column_mask = column_start + lane < candidate_count
    query_norm = tl.load(query_norms + row, row_mask, 0.0)[:, None]
    candidate_norm = tl.load(candidate_norms + column_start + lane, column_mask, 0.0)[None, :]
    if INCOMING:
        target_bias = tl.load(bias + row, row_mask, 0.0)[:, None]
        bound = compute_score_upper_bound(
            LINK, USES_DISTANCE, candidate_sum, query_sum, candidate_norm, query_norm, target_bias, error_bound
        )
    else:
        target_bias = tl.load(bias + query_count + column_start + lane, column_mask, 0.0)[None, :]
        bound = compute_score_upper_bound(
            LINK, USES_DISTANCE, query_sum, candidate_sum, query_norm, candidate_norm, target_bias, error_bound
        )
    is_candidate = (bound > tl.load(thresholds + row, row_mask, 0.0)[:, None]) & column_mask[None, :]
    bits = is_candidate.to(tl.int32) << (lane % 32)[None, :]
    for word in tl.static_range(TILE_SIZE // 32):
        packed_bits = tl.sum(tl.where((lane // 32 == word)[None, :], bits, 0), 1)
        row_pointers = candidate_mask + row * (column_tile_count * (TILE_SIZE // 32))
        tl.store(row_pointers + column_start // 32 + word, packed_bits, row_mask)
