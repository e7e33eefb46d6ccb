"""The AdamW step in numba. See `ops` for the arguments."""

from torch import Tensor

from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.simd import LANES, load, splat, store
from dlsm.kernels.dispatch import to_numpy_views
from dlsm.kernels.optimizer.formulas import update_element


def update_adam(vectors: list[Tensor], norm: Tensor, learning_rate: Tensor, max_norm: float) -> None:
    """Update the first three vectors."""
    matrices = [vector[None] for vector in to_numpy_views(*vectors)]
    _update_adam_kernel(*matrices, float(norm) / max_norm, float(learning_rate))


@kernel
def _update_adam_kernel(
    weights: Array, first_moment: Array, second_moment: Array, weight_decay: Array, gradient: Array,
    relative_norm: float, learning_rate: float,
) -> None:  # fmt: skip
    for index in range(0, weights.shape[1], LANES):
        lane_count = weights.shape[1] - index
        weight, first, second = update_element(
            load(weights, 0, index, lane_count),
            load(first_moment, 0, index, lane_count),
            load(second_moment, 0, index, lane_count),
            load(weight_decay, 0, index, lane_count),
            load(gradient, 0, index, lane_count),
            splat(relative_norm),
            splat(learning_rate),
        )
        store(weights, 0, index, lane_count, weight)
        store(first_moment, 0, index, lane_count, first)
        store(second_moment, 0, index, lane_count, second)
