"""Matrix products of cache-sized tiles on the CPU, for use inside numba kernels.

BLAS is unsuitable here: numba cannot call it on sub-tiles without copies, it starts its own threads, and MKL does not
use its fastest kernels on AMD processors.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from dlsm.kernels.compiler import simd
from dlsm.kernels.compiler.numba_internals import cgutils, unpack_array
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.simd import CACHE_LINE_FLOATS, I64, LANES, intrinsic, load, prefetch, store

# The accumulators must outnumber the multiply-adds in flight, and fit in 32 registers with AVX-512 or else in 16.
TILE_ROW_COUNT = 4
TILE_VECTOR_COUNT = 4 if simd.HAS_AVX512 else 3
TILE_COLUMN_COUNT = TILE_VECTOR_COUNT * LANES
A, B, C = range(3)  # The operands of C = A B.


def _disable_unrolling(latch: ir.Block) -> None:
    """Mark the loop that ends in `latch`. Unrolled, its strided addresses would not fit in the integer registers."""
    module = latch.module
    option = module.add_metadata(["llvm.loop.unroll.disable"])
    loop_id = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop_id.operands = (loop_id, option)  # LLVM requires the reference to itself.
    latch.terminator.set_metadata("llvm.loop", loop_id)


def _emit_tile(context: Any, builder: ir.IRBuilder, array_types: Any, values: Any, vector_count: int) -> None:
    """Emit `TILE_ROW_COUNT × vector_count` accumulators that stay in registers over the whole inner dimension."""
    *operands, first_row, first_column, last_row, column_stop, inner_dim, accumulate = values

    def get_pointer(operand: int, row: ir.Value, column: ir.Value) -> ir.Value:
        return simd.emit_pointer(context, builder, array_types[operand], operands[operand], row, column)

    def get_vector_pointer(operand: int, row: ir.Value, j: int) -> ir.Value:
        return builder.gep(get_pointer(operand, row, first_column), [offsets[j]])

    # Rows past the end repeat the last row, and so write the same sums to the same address.
    rows = [builder.add(first_row, I64(i)) for i in range(TILE_ROW_COUNT)]
    rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows]
    offsets = [I64(j * LANES) for j in range(vector_count)]
    lane_counts = [None] * vector_count
    width = builder.sub(column_stop, first_column)
    if simd.HAS_AVX512 or vector_count == 1:
        lane_counts[-1] = builder.sub(width, offsets[-1])
    else:  # A mask would take a vector register, so the last vector overlaps the previous one in the same way.
        offsets[-1] = builder.sub(width, I64(LANES))
    tile_indices = [(i, j) for i in range(TILE_ROW_COUNT) for j in range(vector_count)]
    sums = {index: cgutils.alloca_once_value(builder, simd.FLOATS(None)) for index in tile_indices}
    with builder.if_then(accumulate):
        for i, j in tile_indices:
            builder.store(simd.emit_load(builder, get_vector_pointer(C, rows[i], j), lane_counts[j]), sums[i, j])
    with cgutils.for_range(builder, inner_dim) as loop:
        b_vectors = [
            simd.emit_load(builder, get_vector_pointer(B, loop.index, j), lane_counts[j]) for j in range(vector_count)
        ]
        for i in range(TILE_ROW_COUNT):
            a_vector = simd.emit_broadcast(builder, builder.load(get_pointer(A, rows[i], loop.index)))
            for j in range(vector_count):
                terms = (a_vector, b_vectors[j], builder.load(sums[i, j]))
                builder.store(simd.emit_intrinsic(builder, "fmuladd.{}", simd.FLOATS, *terms), sums[i, j])
        latch = builder.basic_block
    _disable_unrolling(latch)
    for i, j in tile_indices:
        simd.emit_store(builder, get_vector_pointer(C, rows[i], j), builder.load(sums[i, j]), lane_counts[j])


@intrinsic
def _multiply_tile(
    typing_context: Any, a: Any, b: Any, c: Any, row: Any, column: Any, column_stop: Any, accumulate: Any
) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        def get_shape(operand: int) -> list[ir.Value]:
            array = unpack_array(context, builder, signature.args[operand], values[operand])
            return cgutils.unpack_tuple(builder, array.shape)

        row_count, _ = get_shape(C)
        _, inner_dim = get_shape(A)
        arguments = (*values[:5], builder.sub(row_count, I64(1)), values[5], inner_dim, values[6])
        required_count = builder.sdiv(builder.add(builder.sub(values[5], values[4]), I64(LANES - 1)), I64(LANES))
        for vector_count in range(1, TILE_VECTOR_COUNT + 1):
            with builder.if_then(builder.icmp_signed("==", required_count, I64(vector_count))):
                _emit_tile(context, builder, signature.args, arguments, vector_count)

    return types.none(a, b, c, types.int64, types.int64, types.int64, types.boolean), emit


@kernel
def multiply_matrices(
    a: Array, b: Array, c: Array, accumulate: bool, next_arrays: tuple[Array, Array] | None = None
) -> None:
    """Compute `c = a @ b`, or `c += a @ b`. `a` may have any strides; the rows of `b` and `c` must be contiguous.

    `next_arrays` are two flat arrays that the caller reads next. Each tile prefetches a few of their cache lines, or
    without them a share of the next columns of `b` and `c`, whose strided rows the hardware does not prefetch.
    """
    panel_count = -(-c.shape[1] // TILE_COLUMN_COUNT)
    if next_arrays is not None:
        tile_count = max(1, panel_count * -(-c.shape[0] // TILE_ROW_COUNT))
        tile_index = 0
        first_line_count = len(next_arrays[0]) // (CACHE_LINE_FLOATS * tile_count) + 1
        second_line_count = len(next_arrays[1]) // (CACHE_LINE_FLOATS * tile_count) + 1
    b_rows_per_tile = len(b) * TILE_ROW_COUNT // max(1, len(c)) + 1
    column = 0
    for panel in range(panel_count):
        # Panels have nearly equal widths, since a tile of one vector has too few accumulators.
        column_stop = min(column - (column - c.shape[1]) // (LANES * (panel_count - panel)) * LANES, c.shape[1])
        for row in range(0, c.shape[0], TILE_ROW_COUNT):
            if next_arrays is None:
                first_b_row = row // TILE_ROW_COUNT * b_rows_per_tile
                for offset in range(0, TILE_COLUMN_COUNT, CACHE_LINE_FLOATS):
                    for b_row in range(first_b_row, first_b_row + b_rows_per_tile):
                        prefetch(b, (b_row, column_stop + offset))
                    for c_row in range(row, row + TILE_ROW_COUNT):
                        prefetch(c, (c_row, column_stop + offset))
            else:
                for line in range(tile_index * first_line_count, (tile_index + 1) * first_line_count):
                    prefetch(next_arrays[0], (CACHE_LINE_FLOATS * line,))
                for line in range(tile_index * second_line_count, (tile_index + 1) * second_line_count):
                    prefetch(next_arrays[1], (CACHE_LINE_FLOATS * line,))
                tile_index += 1
            _multiply_tile(a, b, c, row, column, column_stop, accumulate)
        column = column_stop


@kernel
def copy_rows(source: Array, target: Array, broadcast: bool) -> None:
    """Copy the rows of `source` to `target`, or with `broadcast` its first row to every row."""
    for row in range(len(target)):
        for column in range(0, target.shape[1], LANES):
            lane_count = target.shape[1] - column
            store(target, row, column, lane_count, load(source, 0 if broadcast else row, column, lane_count))


@kernel
def allocate_buffer(size: int) -> Array:
    """Return `size` float32 zeros that start on a cache line."""
    memory = np.zeros(size + CACHE_LINE_FLOATS, np.float32)
    start = -(np.int64(memory.ctypes.data) // 4) % CACHE_LINE_FLOATS
    return memory[start : start + size]


@kernel
def allocate_tile(row_count: int, column_count: int) -> Array:
    """Return float32 zeros whose rows start on cache lines, with an odd line stride to avoid cache set conflicts."""
    stride = (((column_count + CACHE_LINE_FLOATS - 1) // CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS
    return allocate_buffer(row_count * stride).reshape(row_count, stride)[:, :column_count]


@kernel
def transpose_tile(matrix: Array) -> Array:
    """Return the transpose of `matrix` in memory from `allocate_tile`."""
    result = allocate_tile(matrix.shape[1], matrix.shape[0])
    for start in range(0, matrix.shape[0], CACHE_LINE_FLOATS):
        for column in range(matrix.shape[1]):
            for row in range(start, min(start + CACHE_LINE_FLOATS, matrix.shape[0])):
                result[column, row] = matrix[row, column]
    return result
