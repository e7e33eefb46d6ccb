"""The elementwise part of one layer for one chunk of nodes, in numba.

`heads` is `[5 * node_count, dim]`, node by node. The other matrices are planes of `[node_count, dim]` stacked by rows.
`samples` has the planes s, z, γ and δ, and then the three that spare the backward pass all sampling.
"""

from dlsm.kernels.compiler.elementwise import Value
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.simd import LANES, lane_indices, load, reduce_sum, splat, to_float, where
from dlsm.kernels.dlsm_layer.cpu import PREFETCH_DISTANCE, load_four_rows, load_heads, prefetch_rows, store_rows
from dlsm.kernels.dlsm_layer.formulas import compute_kl_and_gradients, sample_element

SAMPLE_PLANE_COUNT = 7


@kernel
def sample_chunk(
    first_node: int, key: int, params: Value, heads: Array, parent: Array, prior_log_odds: Array, samples: Array,
    kl: Array,
) -> None:  # fmt: skip
    """Write `samples`, and add to each node's `kl`. `first_node` is the chunk's offset in the batch."""
    node_count = len(kl)
    dim = parent.shape[1]
    zero = splat(0.0)
    zeros = (zero, zero, zero, zero)
    for node in range(node_count):
        for column in range(0, dim, LANES):
            prefetch_rows(samples, node + PREFETCH_DISTANCE, node_count, column, SAMPLE_PLANE_COUNT)
            element = lane_indices() + ((first_node + node) * dim + column)
            parent_values = load_four_rows(parent, node, node_count, column)
            outputs, derivatives = sample_element(
                load_heads(heads, node, column), parent_values, key, element, params, True
            )
            store_rows(samples, node, node_count, column, outputs + derivatives)
    # A loop of its own has fewer live values to spill.
    for node in range(node_count):
        kl_sums = zero
        for column in range(0, dim, LANES):
            element_kl, _, _ = compute_kl_and_gradients(
                load_heads(heads, node, column), load_four_rows(parent, node, node_count, column),
                load(prior_log_odds, 0, column, dim - column), load(samples, node, column, dim - column), zeros, zeros,
                zero, params,
            )  # fmt: skip
            kl_sums += where(to_float(lane_indices()) < dim - column, element_kl, 0.0)
        kl[node] += reduce_sum(kl_sums)


@kernel
def backpropagate_chunk(
    params: Value, heads: Array, parent: Array, prior_log_odds: Array, samples: Array, grad_samples: Array,
    grad_kl: Array, grad_heads: Array, grad_parent: Array,
) -> None:  # fmt: skip
    """Write `grad_heads` and `grad_parent`."""
    node_count = len(grad_kl)
    dim = parent.shape[1]
    for node in range(node_count):
        for column in range(0, dim, LANES):
            prefetch_rows(heads, 5 * (node + PREFETCH_DISTANCE), 1, column, 5)
            prefetch_rows(samples, 4 * node_count + node + PREFETCH_DISTANCE, node_count, column, 3)
            derivatives = load_four_rows(samples, 3 * node_count + node, node_count, column)[1:]
            _, head_gradients, parent_gradients = compute_kl_and_gradients(
                load_heads(heads, node, column), load_four_rows(parent, node, node_count, column),
                load(prior_log_odds, 0, column, dim - column), load(samples, node, column, dim - column), derivatives,
                load_four_rows(grad_samples, node, node_count, column), splat(grad_kl[node]), params,
            )  # fmt: skip
            store_rows(grad_heads, 5 * node, 1, column, head_gradients)
            store_rows(grad_parent, node, node_count, column, parent_gradients)
