"""The pair loss in numba. See `ops` for the arguments."""

from torch import Tensor

from dlsm.kernels.compiler.numba_jit import Array, kernel
from dlsm.kernels.compiler.simd import LANES, load, reduce_sum, splat, store
from dlsm.kernels.dispatch import to_numpy_views
from dlsm.kernels.pair_loss.formulas import compute_edge_loss


def compute_pair_loss(scores: Tensor, weights: Tensor, sharpness: float, grad_scores: Tensor) -> Tensor:
    """Return the loss and fill `grad_scores`."""
    return scores.new_tensor(_pair_loss_kernel(*to_numpy_views(scores, weights, grad_scores), sharpness))


@kernel
def _pair_loss_kernel(scores: Array, weights: Array, grad_scores: Array, sharpness: float) -> float:
    total = splat(0.0)
    for pair in range(0, scores.shape[1], LANES):
        lane_count = scores.shape[1] - pair
        reverse_lane_count = lane_count if len(scores) == 2 else 0
        loss, grad_score, grad_reverse = compute_edge_loss(
            load(scores, 0, pair, lane_count),
            load(scores, 1, pair, reverse_lane_count),
            load(weights, 0, pair, lane_count),
            load(weights, 1, pair, reverse_lane_count),
            splat(sharpness),
        )
        total += loss
        store(grad_scores, 0, pair, lane_count, grad_score)
        store(grad_scores, 1, pair, reverse_lane_count, grad_reverse)
    return reduce_sum(total)
