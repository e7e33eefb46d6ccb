"""The differentiable scores of explicit pairs in numba."""

from torch import Tensor

from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from dlsm.kernels.compiler.simd import LANES, add_to, load, splat
from dlsm.kernels.decoder.cpu_scores import SCORE, P, score_pairs_kernel
from dlsm.kernels.decoder.formulas import compute_pair_gradients
from dlsm.kernels.decoder.types import DecoderInputs
from dlsm.kernels.dispatch import to_numpy_views


def score_pairs(inputs: DecoderInputs, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `[pair_count]` scores, and their `[2, pair_count]` derivatives with respect to p and q."""
    results = inputs.bias.new_empty(3, len(sources))
    run_parallel(score_pairs_kernel, inputs.link.value, *to_numpy_views(*inputs.tensors, sources, targets, results))
    return results[SCORE].clone(), results[P:]


def add_pair_gradients(
    inputs: DecoderInputs, sources: Tensor, targets: Tensor, derivatives: Tensor, grad_scores: Tensor,
    gradients: DecoderInputs,
) -> None:  # fmt: skip
    """Add the gradients of the scores to `gradients`, given the `derivatives` from `score_pairs`."""
    arrays = to_numpy_views(*inputs.tensors[:3], sources, targets, derivatives, grad_scores, *gradients.tensors)
    run_parallel(_add_pair_gradients_kernel, inputs.link.uses_distance, *arrays)


@kernel
def _add_pair_gradients_kernel(
    thread_index: int, thread_count: int, uses_distance: bool, z: Array, sender: Array, receiver: Array,
    sources: Array, targets: Array, derivatives: Array, grad_scores: Array, grad_z: Array, grad_sender: Array,
    grad_receiver: Array, grad_bias: Array,
) -> None:  # fmt: skip
    # A thread adds only to its own rows, so there is no race and the summation order is fixed.
    start, stop = get_partition_range(len(sender), thread_index, thread_count)
    dim = sender.shape[1]
    for pair in range(len(sources)):
        source = sources[pair]
        target = targets[pair]
        owns_source = start <= source < stop
        owns_target = start <= target < stop
        if source < 0 or not (owns_source or owns_target):
            continue
        grad_p = splat(grad_scores[pair] * derivatives[0, pair])
        grad_q = splat(grad_scores[pair] * derivatives[1, pair])
        for column in range(0, dim, LANES):
            lane_count = dim - column
            gamma = load(sender, source, column, lane_count)
            delta = load(receiver, target, column, lane_count)
            if uses_distance:
                difference = load(z, source, column, lane_count) - load(z, target, column, lane_count)
                grad_position, grad_gamma, grad_delta = compute_pair_gradients(difference, gamma, delta, grad_p, grad_q)
            else:
                grad_position = splat(0.0)
                grad_gamma = grad_p * delta
                grad_delta = grad_p * gamma
            if owns_source:
                add_to(grad_z, source, column, lane_count, grad_position)
                add_to(grad_sender, source, column, lane_count, grad_gamma)
            if owns_target:
                add_to(grad_z, target, column, lane_count, -grad_position)
                add_to(grad_receiver, target, column, lane_count, grad_delta)
        if owns_target:
            grad_bias[target] += grad_scores[pair]
