"""What LGVG-X adds to LGVG: a node's embedding also generates its features and its label."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pad

from dlsm.engine.graph.graph import Graph
from dlsm.engine.models.features import FeatureTransform, fit_feature_transform, project_features
from dlsm.engine.models.layers import NEGATIVE_SLOPE, Linear
from dlsm.kernels.aggregate import RaggedIndices
from dlsm.kernels.linear import project

HIDDEN_DIM = 63  # A constant column makes it 64.


class FeatureDecoder(nn.Module):
    """Features, scaled to a mean squared length of 1, are Normal around a small network's output."""

    def __init__(self, input_dim: int, graph: Graph, standardize: bool) -> None:
        super().__init__()
        self.graph = graph
        self.standardize = standardize
        self.hidden = Linear(input_dim, HIDDEN_DIM)
        self.output = nn.Parameter(torch.zeros(graph.feature_count, HIDDEN_DIM + 1))

    @cached_property
    def _transform(self) -> FeatureTransform:
        scale, shift = fit_feature_transform(self.graph, self.standardize)
        return FeatureTransform(scale.to(self.output.device), None if shift is None else shift.to(self.output.device))

    def forward(self, z: Tensor, features: Tensor | RaggedIndices, node_indices: Tensor) -> Tensor:
        """Return ‖x − Wh‖² per node, expanded so that no array is [node_count, feature_count], and with ‖x‖² as 1."""
        hidden = pad(leaky_relu(self.hidden(z), NEGATIVE_SLOPE), (0, 1), value=1.0)
        weight = self.output / len(self.output) ** 0.5
        scale, shift = self._transform
        projected = project_features(features, node_indices, weight * scale / len(weight) ** 0.5, shift)
        return 1 + (hidden * (project(hidden, weight.T @ weight) - 2 * projected)).sum(1)


class Classifier(nn.Module):
    """A linear softmax classifier of the graph's labels."""

    def __init__(self, input_dim: int, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.linear = Linear(input_dim, len(graph.label_names))

    @cached_property
    def _labels_and_weights(self) -> tuple[Tensor, Tensor]:
        """The weights turn a mean over all nodes into a mean over the labeled ones."""
        labels = torch.tensor(self.graph.labels, device=self.linear.weight.device)
        is_labeled = (labels >= 0).float()
        return labels.clamp_min(0).long(), is_labeled / is_labeled.mean()

    def forward(self, z: Tensor) -> Tensor:
        """Return class probabilities [node_count, class_count]."""
        return self.linear(z).softmax(1)

    def compute_loss(self, probabilities: Tensor, node_indices: Tensor) -> Tensor:
        """Return the weighted cross-entropy [node_count], which is 0 for an unlabeled node."""
        labels, weights = self._labels_and_weights
        label_probabilities = probabilities.gather(1, labels[node_indices, None])[:, 0]
        return -weights[node_indices] * label_probabilities.clamp_min(1e-30).log()
