"""The scores of explicit pairs in numba, on NumPy arrays. This module does not import torch."""

import numpy as np

from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.parallel import get_partition_range
from dlsm.kernels.compiler.simd import LANES, add_to, load, reduce_sum, splat, store
from dlsm.kernels.decoder.formulas import compute_log_odds, is_distance_link
from dlsm.kernels.decoder.types import DecoderInputs

SCORE, P, Q = range(3)  # The rows of `results`.


def score_array_pairs(inputs: DecoderInputs, sources: Array, targets: Array) -> Array:
    """Return what `ops.score_pairs` returns, on one thread, for `inputs` that hold float32 NumPy arrays."""
    arrays = [np.ascontiguousarray(array, np.float32) for array in inputs.tensors]
    results = np.empty((3, len(sources)), np.float32)
    score_pairs_kernel(0, 1, inputs.link.value, *arrays, sources.astype(np.int32), targets.astype(np.int32), results)
    return results[SCORE]


@kernel
def score_pairs_kernel(
    thread_index: int, thread_count: int, link: int, z: Array, sender: Array, receiver: Array, bias: Array,
    sources: Array, targets: Array, results: Array,
) -> None:  # fmt: skip
    """Write the scores and their two derivatives to the rows of the `[3, pair_count]` array `results`."""
    start, stop = get_partition_range(len(sources), thread_index, thread_count)
    dim = sender.shape[1]
    uses_distance = is_distance_link(link)
    for pair in range(start, stop):
        source = sources[pair]
        target = targets[pair]
        p = splat(0.0)
        q = splat(0.0)
        for column in range(0, dim if source >= 0 else 0, LANES):
            gamma = load(sender, source, column, dim - column)
            delta = load(receiver, target, column, dim - column)
            if uses_distance:
                difference = load(z, source, column, dim - column) - load(z, target, column, dim - column)
                p = p + (gamma * difference) * (gamma * difference)
                q = q + (delta * difference) * (delta * difference)
            else:
                p = p + gamma * delta
        results[SCORE, pair] = bias[target] if source >= 0 else 0.0
        results[P, pair] = reduce_sum(p)
        results[Q, pair] = reduce_sum(q)
    for pair in range(start, stop, LANES):
        lane_count = stop - pair
        p = load(results, P, pair, lane_count)
        q = load(results, Q, pair, lane_count)
        score, grad_p, grad_q = compute_log_odds(link, p, q)
        add_to(results, SCORE, pair, lane_count, score)
        store(results, P, pair, lane_count, grad_p)
        store(results, Q, pair, lane_count, grad_q)
