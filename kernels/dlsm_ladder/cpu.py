"""The ladder in numba. A thread takes one chunk of nodes through all layers, so that their arrays stay in its cache.

`weights` is flat: each layer's `LadderWeights` in order. A chunk's part of the flat `activations` holds each layer's
heads and samples, in the layouts of `cpu_elements`. A plane is the matrix of one of s, z, γ and δ.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from dlsm.kernels.compiler.elementwise import Value
from dlsm.kernels.compiler.gemm import allocate_buffer, copy_rows, multiply_matrices
from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.compiler.simd import CACHE_LINE_FLOATS
from dlsm.kernels.dispatch import to_numpy_views
from dlsm.kernels.dlsm_ladder.cpu_elements import SAMPLE_PLANE_COUNT, backpropagate_chunk, sample_chunk

CHUNK_ROW_COUNT = 48
ACTIVATION_COUNT = 5 + SAMPLE_PLANE_COUNT  # Heads and samples, for each node and dimension of a layer.


def run_forward(constants: Sequence[Array], states: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Return (z, γ, δ) as `[3, node_count, output_dim]`, the KL and the activations."""
    *layer_dims, output_dim = constants[0].tolist()
    node_count = len(states)
    outputs = states.new_empty(3, node_count, output_dim)
    kl = states.new_zeros(node_count)
    activations = states.new_empty(node_count * ACTIVATION_COUNT * sum(layer_dims))
    flat_weights = torch.cat([weight.flatten() for weight in weights])
    run_parallel(_forward_kernel, *constants, *to_numpy_views(states, flat_weights, activations, outputs, kl))
    return outputs, kl, activations


def run_backward(
    constants: Sequence[Array], states: Tensor, weights: Sequence[Tensor], activations: Tensor,
    grad_outputs: Sequence[Tensor],
) -> list[Tensor]:  # fmt: skip
    """Return the gradients of `states` and of each of `weights`, given those of z, the factors and the KL."""
    flat_weights = torch.cat([weight.flatten() for weight in weights])
    padding = -states.shape[1] % CACHE_LINE_FLOATS
    padded_weights = [
        pad(weight.T, (0, padding)) if weight.dim() == 2 else weight.mT for weight in weights if weight.dim() > 1
    ]
    transposes = torch.cat([weight.flatten() for weight in padded_weights])
    grad_states = torch.empty_like(states)
    partial_sums = states.new_empty(torch.get_num_threads(), len(flat_weights))
    arrays = to_numpy_views(states, flat_weights, transposes, activations, *grad_outputs, grad_states, partial_sums)
    run_parallel(_backward_kernel, *constants, *arrays)
    grad_weights = partial_sums.sum(0).split([weight.numel() for weight in weights])
    return [grad_states, *(gradient.view_as(weight) for gradient, weight in zip(grad_weights, weights, strict=True))]


@kernel
def _view_matrix(memory: Array, offset: int, row_count: int, column_count: int) -> Array:
    return memory[offset : offset + row_count * column_count].reshape(row_count, column_count)


@kernel
def _find_weight_offsets(dims: Array, head_row_count: int, depth: int) -> tuple[int, int]:
    """Return the offsets of a layer's head weight, whose `head_row_count` includes the bias, and output weight."""
    offset = 0
    for index in range(depth):
        offset += dims[index] * (5 * head_row_count + 4 * dims[index + 1])
    return offset, offset + 5 * dims[depth] * head_row_count


@kernel
def _find_activation_offset(dims: Array, start: int, row_count: int, depth: int) -> int:
    offset = 0
    for index in range(len(dims) - 1):
        offset += ACTIVATION_COUNT * dims[index] * (start + row_count if index < depth else start)
    return offset


@kernel
def _view_activations(activations: Array, dims: Array, start: int, row_count: int, depth: int) -> tuple[Array, Array]:
    """Return a layer's heads and samples for the chunk whose first node is `start`."""
    offset = _find_activation_offset(dims, start, row_count, depth)
    heads = _view_matrix(activations, offset, 5 * row_count, dims[depth])
    return heads, _view_matrix(activations, offset + heads.size, SAMPLE_PLANE_COUNT * row_count, dims[depth])


@kernel
def _get_layer_params(params: Array, depth: int) -> Value:
    return params[depth, 0], params[depth, 1], params[depth, 2], params[depth, 3], params[depth, 4], params[depth, 5]


@kernel
def _multiply(a: Array, b: Array, c: Array, accumulate: bool, next_array: Array) -> None:
    """Multiply contiguous matrices, and prefetch the contiguous `next_array`."""
    multiply_matrices(a[:, :], b[:, :], c[:, :], accumulate, (next_array.ravel(), next_array[:0].ravel()))


@kernel
def _add_weight_gradient(x: Array, grad_output: Array, grad_weight: Array, next_array: Array) -> None:
    next_arrays = (next_array.ravel(), next_array[:0].ravel())
    multiply_matrices(x[:, :].T, grad_output[:, :], grad_weight[:, :], True, next_arrays)


@kernel
def _compute_parent(
    dims: Array, state_dim: int, weights: Array, activations: Array, start: int, row_count: int, depth: int,
    buffer: Array,
) -> Array:  # fmt: skip
    """Return the projected samples of the layer above `depth`, in `buffer`."""
    parent = _view_matrix(buffer, 0, 4 * row_count, dims[depth])
    if depth == 0:
        parent[:] = 0.0
        return parent
    _, samples = _view_activations(activations, dims, start, row_count, depth - 1)
    _, offset = _find_weight_offsets(dims, state_dim + 1, depth - 1)
    for plane in range(4):
        weight = _view_matrix(weights, offset + plane * dims[depth - 1] * dims[depth], dims[depth - 1], dims[depth])
        rows = slice(plane * row_count, (plane + 1) * row_count)
        _multiply(samples[rows], weight, parent[rows], False, samples[:0])
    return parent


@kernel
def _forward_kernel(
    thread_index: int, thread_count: int, dims: Array, keys: Array, params: Array, prior_log_odds: Array,
    states: Array, weights: Array, activations: Array, outputs: Array, kl: Array,
) -> None:  # fmt: skip
    first_node, last_node = get_partition_range(len(states), thread_index, thread_count)
    state_dim = states.shape[1]
    prior = _view_matrix(prior_log_odds, 0, 1, len(prior_log_odds))
    parent_buffer = allocate_buffer(4 * CHUNK_ROW_COUNT * max(dims))
    for start in range(first_node, last_node, CHUNK_ROW_COUNT):
        stop = min(start + CHUNK_ROW_COUNT, last_node)
        row_count = stop - start
        for depth in range(len(keys)):
            dim = dims[depth]
            head_offset, output_offset = _find_weight_offsets(dims, state_dim + 1, depth)
            head_weight = _view_matrix(weights, head_offset, state_dim + 1, 5 * dim)
            heads, samples = _view_activations(activations, dims, start, row_count, depth)
            head_rows = heads.reshape(row_count, 5 * dim)
            copy_rows(head_weight[state_dim:, :], head_rows[:, :], True)
            # The longest products prefetch: here this layer's samples, and the heads that follow them.
            next_offset = _find_activation_offset(dims, start, row_count, depth) + heads.size
            next_size = samples.size + 5 * row_count * dims[(depth + 1) % len(keys)]
            next_arrays = (activations[next_offset : next_offset + next_size], outputs[0, start:stop].ravel())
            multiply_matrices(states[start:stop, :], head_weight[:state_dim, :], head_rows[:, :], True, next_arrays)
            parent = _compute_parent(dims, state_dim, weights, activations, start, row_count, depth, parent_buffer)
            layer_params = _get_layer_params(params, depth)
            sample_chunk(start, keys[depth], layer_params, heads, parent, prior, samples, kl[start:stop])
        for plane in range(3):
            weight = _view_matrix(weights, output_offset + plane * dim * dims[-1], dim, dims[-1])
            next_array = outputs[plane + 1, start:stop] if plane < 2 else states[stop : stop + CHUNK_ROW_COUNT]
            plane_samples = samples[(plane + 1) * row_count : (plane + 2) * row_count]
            _multiply(plane_samples, weight, outputs[plane, start:stop], False, next_array)


@kernel
def _backward_kernel(
    thread_index: int, thread_count: int, dims: Array, keys: Array, params: Array, prior_log_odds: Array,
    states: Array, weights: Array, transposes: Array, activations: Array, grad_z: Array, grad_factors: Array,
    grad_kl: Array, grad_states: Array, partial_sums: Array,
) -> None:  # fmt: skip
    """Each thread sums the weight gradients of its own nodes. The rows of `transposes` are padded to cache lines."""
    first_node, last_node = get_partition_range(len(states), thread_index, thread_count)
    state_dim = states.shape[1]
    prior = _view_matrix(prior_log_odds, 0, 1, len(prior_log_odds))
    padded_state_dim = state_dim + -state_dim % CACHE_LINE_FLOATS
    plane_size = CHUNK_ROW_COUNT * max(dims)
    parent_buffer = allocate_buffer(4 * plane_size)
    grad_parent_buffer = allocate_buffer(4 * plane_size)
    grad_samples_buffer = allocate_buffer(4 * plane_size)
    grad_heads_buffer = allocate_buffer(5 * plane_size)
    grad_weights = partial_sums[thread_index]
    grad_weights[:] = 0.0
    ones = allocate_buffer(CHUNK_ROW_COUNT)
    ones[:] = 1.0
    for start in range(first_node, last_node, CHUNK_ROW_COUNT):
        stop = min(start + CHUNK_ROW_COUNT, last_node)
        row_count = stop - start
        for depth in range(len(keys) - 1, -1, -1):
            dim = dims[depth]
            next_dim = dims[depth + 1]
            is_last = depth == len(keys) - 1
            head_offset, offset = _find_weight_offsets(dims, state_dim + 1, depth)
            head_transpose_offset, transpose_offset = _find_weight_offsets(dims, padded_state_dim, depth)
            heads, samples = _view_activations(activations, dims, start, row_count, depth)
            grad_samples = _view_matrix(grad_samples_buffer, 0, 4 * row_count, dim)
            for plane in range(4):
                rows = slice(plane * row_count, (plane + 1) * row_count)
                if not is_last:
                    gradient = _view_matrix(grad_parent_buffer, rows.start * next_dim, row_count, next_dim)
                elif plane > 0:
                    gradient = grad_z[start:stop] if plane == 1 else grad_factors[plane - 2, start:stop]
                else:
                    grad_samples[rows] = 0.0
                    continue
                transpose = _view_matrix(transposes, transpose_offset, next_dim, dim)
                _multiply(gradient, transpose, grad_samples[rows], False, states[:0])
                next_array = grad_factors[plane - 1, start:stop] if is_last and plane < 3 else states[start:stop]
                grad_weight = _view_matrix(grad_weights, offset, dim, next_dim)
                _add_weight_gradient(samples[rows], gradient, grad_weight, next_array)
                offset += dim * next_dim
                transpose_offset += dim * next_dim
            parent = _compute_parent(dims, state_dim, weights, activations, start, row_count, depth, parent_buffer)
            grad_heads = _view_matrix(grad_heads_buffer, 0, 5 * row_count, dim)
            backpropagate_chunk(
                _get_layer_params(params, depth), heads, parent, prior, samples, grad_samples, grad_kl[start:stop],
                grad_heads, _view_matrix(grad_parent_buffer, 0, 4 * row_count, dim),
            )  # fmt: skip
            grad_rows = grad_heads.reshape(row_count, 5 * dim)
            grad_weight = _view_matrix(grad_weights, head_offset, state_dim + 1, 5 * dim)
            # The longest products prefetch: each takes half of this layer's activations for the next chunk.
            next_offset = _find_activation_offset(dims, stop, row_count, depth)
            next_halves = activations[next_offset : next_offset + heads.size + samples.size]
            next_arrays = (next_halves[: heads.size], grad_states[start:stop].ravel())
            multiply_matrices(states[start:stop, :].T, grad_rows[:, :], grad_weight[:state_dim, :], True, next_arrays)
            _multiply(_view_matrix(ones, 0, 1, row_count), grad_rows, grad_weight[state_dim:], True, states[:0])
            transpose = _view_matrix(transposes, head_transpose_offset, 5 * dim, padded_state_dim)
            next_arrays = (next_halves[heads.size :], grad_z[stop : stop + row_count].ravel())
            multiply_matrices(grad_rows[:, :], transpose[:, :], grad_states[start:stop, :], not is_last, next_arrays)
