"""The loss of one edge."""

from dlsm.kernels.compiler.elementwise import Value, formula, softplus


@formula
def compute_edge_loss(
    score: Value, reverse_score: Value, weight: Value, reverse_weight: Value, sharpness: Value
) -> tuple[Value, Value, Value]:
    """Return the weighted loss, and its derivatives with respect to both scores."""
    edge_loss, edge_slope = softplus(-score)
    ranking_loss, ranking_slope = softplus((reverse_score - score) * sharpness)
    grad_reverse = reverse_weight * ranking_slope
    return (
        weight * edge_loss + reverse_weight * ranking_loss / sharpness,
        -weight * edge_slope - grad_reverse,
        grad_reverse,
    )
