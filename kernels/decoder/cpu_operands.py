"""The operands of the decoder's tiled matrix products in numba.

A distance link has `weighted = [w², −2w²z]` and `unweighted = [z², z]`. A product link has w as both.
"""

from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.simd import LANES, load, reduce_sum, splat, store
from dlsm.kernels.decoder.formulas import backpropagate_operands, expand_operands

TILE_SIZE = 128  # The rows and columns of one tile of pairs.


@kernel
def pack_operands(
    uses_distance: bool, z: Array, w: Array, nodes: Array, weighted: Array, unweighted: Array, norms: Array
) -> None:
    """Write one row of `weighted` and `unweighted`, and the sum Σw²z² to `norms`, for each of `nodes`."""
    dim = w.shape[1]
    for row in range(len(nodes)):
        node = max(nodes[row], 0)
        norm = splat(0.0)
        for column in range(0, dim, LANES):
            lane_count = dim - column
            weight = load(w, node, column, lane_count)
            if uses_distance:
                position = load(z, node, column, lane_count)
                w2, w2z, z2, w2z2 = expand_operands(position, weight)
                store(weighted, row, column, lane_count, w2)
                store(weighted, row, dim + column, lane_count, w2z)
                store(unweighted, row, column, lane_count, z2)
                store(unweighted, row, dim + column, lane_count, position)
                norm = norm + w2z2
            else:
                store(weighted, row, column, lane_count, weight)
                store(unweighted, row, column, lane_count, weight)
        norms[row] = reduce_sum(norm)


@kernel
def unpack_gradients(
    uses_distance: bool, z: Array, w: Array, nodes: Array, grad_weighted: Array, grad_unweighted: Array,
    grad_norms: Array, grad_z: Array, grad_w: Array,
) -> None:  # fmt: skip
    """The backward pass of `pack_operands`. Row r of `grad_z` and `grad_w` is written for `nodes[r]`."""
    dim = w.shape[1]
    for row in range(len(nodes)):
        node = max(nodes[row], 0)
        for column in range(0, dim, LANES):
            lane_count = dim - column
            grad_w2 = load(grad_weighted, row, column, lane_count)
            grad_z2 = load(grad_unweighted, row, column, lane_count)
            if uses_distance:
                grad_w2z = load(grad_weighted, row, dim + column, lane_count)
                grad_z1 = load(grad_unweighted, row, dim + column, lane_count)
                position = load(z, node, column, lane_count)
                weight = load(w, node, column, lane_count)
                grad_position, grad_weight = backpropagate_operands(
                    position, weight, grad_w2, grad_w2z, grad_z2, grad_z1, splat(grad_norms[row])
                )
            else:
                grad_position = splat(0.0)
                grad_weight = grad_w2 + grad_z2
            store(grad_z, row, column, lane_count, grad_position)
            store(grad_w, row, column, lane_count, grad_weight)
