"""The pair loss in plain torch. See `ops` for the arguments."""

from torch import Tensor
from torch.nn.functional import softplus


def compute_pair_loss(scores: Tensor, weights: Tensor, sharpness: float) -> Tensor:
    """Return the scalar loss."""
    edge_scores, *reverse_scores = scores
    loss = softplus(-edge_scores) @ weights[0]
    return loss + softplus(reverse_scores[0] - edge_scores, sharpness) @ weights[1] if reverse_scores else loss
