"""Path sums in numba. Each thread maps the nodes that one source reaches to consecutive rows of a table.

Row 0 stays zero, and stands for every node that was not reached.
"""

import numpy as np
import torch
from torch import Tensor

from dlsm.kernels.compiler.elementwise import inlined
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import run_parallel
from dlsm.kernels.csr.search import find_lower_bound
from dlsm.kernels.dispatch import to_numpy_views
from dlsm.kernels.pair_features.records import (
    ALLOCATION,
    CHANNEL_COUNT,
    COUNT,
    IGNORED_BIT_COUNT,
    IN_IN,
    IN_OUT,
    MAX_NODE_INDEX,
    OUT_IN,
    OUT_OUT,
    SECOND_HOP_WIDTH,
    THIRD_HOP,
    THIRD_HOP_WIDTH,
    WALK,
    CandidateRequest,
    PathGraph,
    PathLimits,
    PathSums,
)
from dlsm.kernels.types import CSR

type Rows = tuple[Array, Array, Array, Array]  # indptr, indices, weights (empty for all ones) and degrees
DEGREES = 3
type Table = tuple[Array, Array, Array]  # The row of each node, the node of each row, and the sums of each row.


def compute_path_sums(
    graph: PathGraph, sources: Tensor, listed: CSR[Tensor], request: CandidateRequest, limits: PathLimits
) -> PathSums:
    """See `ops.compute_path_sums`."""
    result = PathSums(
        listed_sums=torch.empty(len(listed.indices), CHANNEL_COUNT),
        candidates=torch.empty(len(sources), request.candidate_count, dtype=torch.int32),
        candidate_sums=torch.empty(len(sources), request.candidate_count, CHANNEL_COUNT),
        source_sums=torch.empty(len(sources), CHANNEL_COUNT),
        third_hop_totals=torch.zeros(len(sources), THIRD_HOP_WIDTH),
    )
    # NumPy takes zeroed pages from the system, so a call pays only for the pages that it touches.
    rows_by_node = np.zeros((torch.get_num_threads(), len(graph.out_degrees)), np.int32)
    allowed_mask = torch.empty(0, dtype=torch.bool) if request.allowed_mask is None else request.allowed_mask
    tensors = []
    for edges, degrees in ((graph.out_edges, graph.out_degrees), (graph.in_edges, graph.in_degrees)):
        tensors += [edges.indptr, edges.indices, torch.empty(0) if edges.weights is None else edges.weights, degrees]
    for rows in (listed, request.excluded):
        tensors += [rows.indptr, rows.indices]
    arrays = to_numpy_views(*tensors, sources, request.channel_weights, allowed_mask, *result)
    run_parallel(_compute_path_sums_kernel, *limits, rows_by_node, *arrays)
    return result


@inlined
def _get_edge_weight(edge_weights: Array, offset: int) -> np.float32:
    return edge_weights[offset] if len(edge_weights) else np.float32(1)


@inlined
def _divide_clamped(value: float, divisor: float) -> float:
    return value / max(divisor, np.float32(1))  # type: ignore[operator]


@inlined
def _get_window(indptr: Array, indices: Array, node: int, source: int, fanout: int) -> tuple[int, int]:
    """Return the offset in `indices` of the first visited entry of row `node`, and the number of visited entries."""
    start = indptr[node]
    degree = indptr[node + 1] - start
    if degree <= fanout:
        return start, degree
    center = find_lower_bound(indices, start, start + degree, source) - start
    return start + (center + degree - fanout // 2) % degree, fanout


@kernel
def _choose_fanout(indptr: Array, frontier: Array, edge_budget: int) -> int:
    fanout = edge_budget
    while fanout > 1:
        edge_count = 0
        for node in frontier:
            edge_count += min(indptr[node + 1] - indptr[node], fanout)
        if edge_count <= edge_budget:
            break
        fanout //= 2
    return fanout


@kernel
def _add_hop(
    edges: Rows, source: int, frontier: Array, weights: Array, first_channel: int, fanout: int, table: Table,
    row_count: int,
) -> int:  # fmt: skip
    """Add `weights[i]` times the edge's weight to each neighbor of `frontier[i]`, and return the new row count."""
    indptr, indices, edge_weights, _ = edges
    rows_by_node, nodes_by_row, sums = table
    for index in range(len(frontier)):
        stop = indptr[frontier[index] + 1]
        degree = stop - indptr[frontier[index]]
        first_offset, count = _get_window(indptr, indices, frontier[index], source, fanout)
        for position in range(first_offset, first_offset + count):
            # Unsigned indices spare numba's test for negative ones.
            offset = np.uint64(position if position < stop else position - degree)
            node = np.uint32(indices[offset])
            edge_weight = _get_edge_weight(edge_weights, offset)
            row = np.uint32(rows_by_node[node])
            if row == 0:
                row = np.uint32(row_count)
                row_count += 1
                rows_by_node[node] = row
                nodes_by_row[row] = node
                for channel in range(CHANNEL_COUNT):
                    sums[row, channel] = 0
            if weights.shape[1] == THIRD_HOP_WIDTH:  # Constant trip counts unroll.
                for column in range(THIRD_HOP_WIDTH):
                    sums[row, np.uint32(first_channel + column)] += edge_weight * weights[np.uint32(index), column]
            else:
                for column in range(SECOND_HOP_WIDTH):
                    sums[row, np.uint32(first_channel + column)] += edge_weight * weights[np.uint32(index), column]
    return row_count


@inlined
def _partition_keys(keys: Array, key_count: int, count: int) -> None:
    """Move the `count` lowest of the first `key_count` distinct keys to the front. `np.partition` compiles slowly."""
    start = 0
    stop = key_count
    while start < count < stop:
        pivot_index = start + (stop - start) * 5 // 13  # Off center, since the middle of a window is an extreme.
        pivot = keys[pivot_index]
        keys[pivot_index] = keys[stop - 1]
        boundary = start
        for index in range(start, stop - 1):  # Always swapping avoids an unpredictable branch.
            key = keys[np.uint64(index)]
            keys[np.uint64(index)] = keys[np.uint64(boundary)]
            keys[np.uint64(boundary)] = key
            boundary += 1 if key < pivot else 0
        keys[stop - 1] = keys[boundary]
        keys[boundary] = pivot
        if boundary < count:
            start = boundary + 1
        else:
            stop = boundary


@kernel
def _select_nodes(priorities: Array, nodes_by_row: Array, row_count: int, count: int) -> Array:
    """Return the at most `count` nodes of highest positive priority, in any order; of equals, the lowest."""
    bits = priorities.view(np.int32)
    negated_keys = np.empty(row_count, np.int64)
    key_count = 0
    for row in range(1, row_count):
        if priorities[row] > 0:
            rounded = (np.int64(bits[row]) + (1 << (IGNORED_BIT_COUNT - 1))) >> IGNORED_BIT_COUNT
            negated_keys[key_count] = (-rounded << 32) + nodes_by_row[row]
            key_count += 1
    _partition_keys(negated_keys, key_count, count)
    nodes = np.empty(min(key_count, count), np.int32)
    for index in range(len(nodes)):
        nodes[index] = negated_keys[index] & MAX_NODE_INDEX
    return nodes


@kernel
def _add_two_hops(
    out_edges: Rows, in_edges: Rows, source: int, neighbor_count: int, edge_budget: int, table: Table
) -> int:
    """Fill the table with the first and second hops, and return its row count."""
    row_count = 1
    for first_direction in range(2):
        indptr, indices, edge_weights, _ = in_edges if first_direction else out_edges
        first_offset, count = _get_window(indptr, indices, source, source, neighbor_count)
        frontier = np.empty(count, np.int32)
        first_weights = np.empty(count, np.float32)
        for index in range(count):
            offset = first_offset + index
            if offset >= indptr[source + 1]:
                offset -= indptr[source + 1] - indptr[source]
            frontier[index] = indices[offset]
            first_weights[index] = _get_edge_weight(edge_weights, offset)
        weights = np.zeros((max(count, 1), SECOND_HOP_WIDTH), np.float32)
        if first_direction:
            weights[0, 0] = 1
            row_count = _add_hop(
                in_edges, source, np.full(1, source, np.int32), weights, 0, neighbor_count, table, row_count
            )
        for second_direction in range(2):
            edges = in_edges if second_direction else out_edges
            for index in range(count):
                node = frontier[index]
                weights[index, COUNT] = first_weights[index]
                weights[index, WALK] = _divide_clamped(first_weights[index], edges[DEGREES][node])
                total_degree = out_edges[DEGREES][node] + in_edges[DEGREES][node]
                weights[index, ALLOCATION] = _divide_clamped(first_weights[index], total_degree)
            first_channel = OUT_OUT + (2 * first_direction + second_direction) * SECOND_HOP_WIDTH
            fanout = _choose_fanout(edges[0], frontier, edge_budget)
            row_count = _add_hop(edges, source, frontier, weights, first_channel, fanout, table, row_count)
    return row_count


@inlined
def _sum_directions(sums: Array, row: int, weight: int) -> float:
    return (
        sums[row, OUT_OUT + weight]
        + sums[row, OUT_IN + weight]
        + sums[row, IN_OUT + weight]
        + sums[row, IN_IN + weight]
    )


@inlined
def _compute_cosine(overlap: float, first_degree: float, second_degree: float) -> float:
    return _divide_clamped(overlap, np.sqrt(first_degree * second_degree))


@kernel
def _add_third_hop(
    out_edges: Rows, in_edges: Rows, source: int, similar_count: int, edge_budget: int, table: Table, row_count: int,
    priorities: Array, totals: Array,
) -> int:  # fmt: skip
    """Add the third hop to the table and its weights to `totals`, and return the table's new row count."""
    rows_by_node, nodes_by_row, sums = table
    source_out_degree = out_edges[DEGREES][source]
    source_in_degree = in_edges[DEGREES][source]
    for row in range(1, row_count):
        out_degree = out_edges[DEGREES][nodes_by_row[row]]
        degree = out_degree + in_edges[DEGREES][nodes_by_row[row]]
        priorities[row] = _compute_cosine(sums[row, OUT_IN + COUNT], source_out_degree, out_degree) + _compute_cosine(
            _sum_directions(sums, row, COUNT), source_out_degree + source_in_degree, degree
        )
    priorities[rows_by_node[source]] = 0
    frontier = _select_nodes(priorities, nodes_by_row, row_count, similar_count)
    weights = np.empty((len(frontier), THIRD_HOP_WIDTH), np.float32)
    for direction in range(2):
        edges = in_edges if direction else out_edges
        for index, node in enumerate(frontier):
            row = rows_by_node[node]
            out_degree = out_edges[DEGREES][node]
            in_degree = in_edges[DEGREES][node]
            out_cosine = _compute_cosine(sums[row, OUT_IN + COUNT], source_out_degree, out_degree)
            in_cosine = _compute_cosine(sums[row, IN_OUT + COUNT], source_in_degree, in_degree)
            weights[index, 0] = _divide_clamped(sums[row, OUT_IN + WALK], edges[DEGREES][node])
            weights[index, 1] = _divide_clamped(_sum_directions(sums, row, ALLOCATION), out_degree + in_degree)
            weights[index, 2] = out_cosine**2
            weights[index, 3] = out_cosine**8
            weights[index, 4] = in_cosine**2
            weights[index, 5] = in_cosine**8
            if direction == 0:
                for column in range(THIRD_HOP_WIDTH):
                    totals[column] += weights[index, column]
        fanout = _choose_fanout(edges[0], frontier, edge_budget)
        first_channel = THIRD_HOP + direction * THIRD_HOP_WIDTH
        row_count = _add_hop(edges, source, frontier, weights, first_channel, fanout, table, row_count)
    return row_count


@kernel
def _compute_candidate_priorities(channel_weights: Array, sums: Array, row_count: int, priorities: Array) -> None:
    """On entry `priorities` is 1 for an eligible row and 0 for any other."""
    scales = np.zeros(CHANNEL_COUNT, np.float32)
    for row in range(1, row_count):
        if priorities[row]:
            for channel in range(CHANNEL_COUNT):
                value = sums[np.uint32(row), channel]
                scales[channel] = value if value > scales[channel] else scales[channel]
    for channel in range(CHANNEL_COUNT):
        scales[channel] = channel_weights[channel] / max(scales[channel], np.float32(1e-30))
    for row in range(1, row_count):
        priority = np.float32(0)
        for channel in range(CHANNEL_COUNT):
            priority += scales[channel] * sums[np.uint32(row), channel]
        priorities[row] = priority if priorities[row] else 0


@inlined
def _copy_row(sums: Array, row: int, destination: Array) -> None:
    for channel in range(CHANNEL_COUNT):
        destination[channel] = sums[row, channel]


@kernel
def _compute_path_sums_kernel(
    thread_index: int, thread_count: int, neighbor_count: int, similar_count: int, edge_budget: int,
    thread_rows_by_node: Array, out_indptr: Array, out_indices: Array, out_weights: Array, out_degrees: Array,
    in_indptr: Array, in_indices: Array, in_weights: Array, in_degrees: Array,
    listed_indptr: Array, listed_indices: Array, excluded_indptr: Array, excluded_indices: Array, sources: Array,
    channel_weights: Array, allowed_mask: Array, listed_sums: Array, candidates: Array, candidate_sums: Array,
    source_sums: Array, third_hop_totals: Array,
) -> None:  # fmt: skip
    rows_by_node = thread_rows_by_node[thread_index]
    capacity = 1 + min(len(rows_by_node), 6 * edge_budget + neighbor_count)
    nodes_by_row = np.empty(capacity, np.int32)
    priorities = np.empty(capacity, np.float32)
    sums = np.empty((capacity, CHANNEL_COUNT), np.float32)
    sums[0] = 0
    table = (rows_by_node, nodes_by_row, sums)
    out_edges = (out_indptr, out_indices, out_weights, out_degrees)
    in_edges = (in_indptr, in_indices, in_weights, in_degrees)
    for query in range(thread_index, len(sources), thread_count):
        source = np.int64(sources[query])
        row_count = _add_two_hops(out_edges, in_edges, source, neighbor_count, edge_budget, table)
        row_count = _add_third_hop(
            out_edges,
            in_edges,
            source,
            similar_count,
            edge_budget,
            table,
            row_count,
            priorities,
            third_hop_totals[query],
        )
        _copy_row(sums, rows_by_node[source], source_sums[query])
        for row in range(1, row_count):
            priorities[row] = 1 if len(allowed_mask) == 0 or allowed_mask[nodes_by_row[row]] else 0
        for offset in range(listed_indptr[query], listed_indptr[query + 1]):
            row = rows_by_node[listed_indices[offset]] if listed_indices[offset] >= 0 else 0
            priorities[row] = 0
            _copy_row(sums, row, listed_sums[offset])
        if candidates.shape[1]:
            for offset in range(excluded_indptr[query], excluded_indptr[query + 1]):
                priorities[rows_by_node[excluded_indices[offset]]] = 0
            _compute_candidate_priorities(channel_weights, sums, row_count, priorities)
            selected = _select_nodes(priorities, nodes_by_row, row_count, candidates.shape[1])
            for column in range(candidates.shape[1]):
                is_selected = column < len(selected)
                candidates[query, column] = selected[column] if is_selected else -1
                _copy_row(sums, rows_by_node[selected[column]] if is_selected else 0, candidate_sums[query, column])
        for row in range(1, row_count):
            rows_by_node[nodes_by_row[row]] = 0
