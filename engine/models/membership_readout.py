"""Community memberships that are derived from positions. They are fitted after training, and no score reads them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, pad

from dlsm.engine.models.base import Columns
from dlsm.kernels.linear import project

ITERATION_COUNT = 30
STEP_SIZE = 2.0  # The softmax's curvature is at most half of the inputs' Gram matrix.
MOMENTUM = 0.9
RIDGE = 1e-3  # Relative to the mean diagonal entry of the Gram matrix.
UNUSED_LOGIT = -1e4


class MembershipReadout(nn.Module):
    """A softmax regression from a node's position to the community of the other endpoint of one of its edges.

    It predicts the communities of the widest layer. Those of the other layers are unions of them.
    """

    def __init__(self, position_dim: int, layer_dims: tuple[int, ...]) -> None:
        super().__init__()
        self.layer_dims = layer_dims
        self.center = nn.Buffer(torch.zeros(position_dim))
        self.weight = nn.Buffer(torch.zeros(position_dim + 1, max(layer_dims)))  # The last row is the bias.
        self.unions = nn.Buffer(torch.zeros(max(layer_dims), sum(layer_dims)))

    def forward(self, positions: Tensor) -> Columns:
        """Return each layer's `membership_<n>` `[node_count, width]`, whose rows sum to 1."""
        probabilities = project(self.compute_directions(positions), self.weight[:-1], self.weight[-1]).softmax(1)
        layers = project(probabilities, self.unions).split(list(self.layer_dims), 1)
        return {f"membership_{depth + 1}": layer for depth, layer in enumerate(layers)}

    def compute_directions(self, positions: Tensor) -> Tensor:
        """Return the unit vectors from `center` to `positions` `[node_count, position_dim]`."""
        return normalize(positions - self.center)

    def fit_regression(self, directions: Tensor, communities: Tensor) -> None:
        """Maximize the likelihood of the int64 `communities` `[sample_count]`, which are numbered from 0.

        The method is Nesterov's, preconditioned with the Gram matrix of `directions` `[sample_count, position_dim]`.
        """
        inputs = pad(directions, (0, 1), value=1.0)
        gram = (inputs.T @ inputs).double()
        gram.diagonal().add_(RIDGE * gram.diagonal().mean())
        preconditioner = STEP_SIZE * gram.inverse().float()
        targets = one_hot(communities).float()
        weight = inputs.new_zeros(inputs.shape[1], targets.shape[1])
        velocity = torch.zeros_like(weight)
        for _ in range(ITERATION_COUNT):
            residuals = targets - project(inputs, weight + MOMENTUM * velocity).softmax(1)
            velocity = MOMENTUM * velocity + preconditioner @ (inputs.T @ residuals)
            weight += velocity
        self.weight[-1] = UNUSED_LOGIT
        self.weight[:, : targets.shape[1]] = weight

    def set_unions(self, layer_communities: list[Tensor]) -> None:
        """Set, for each layer, the int64 community that each community of the regression is a part of."""
        indicators = torch.cat(list(map(one_hot, layer_communities, self.layer_dims)), 1)
        self.unions[: len(indicators)] = indicators
