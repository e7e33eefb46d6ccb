"""The learned ranker: an ensemble of networks on graph features, and a correction from the embedding's scores.

The two parts are fitted on different labels. Graph features can be recomputed with any edges masked, so the networks
learn from held-out training edges. The embedding has seen all of those, so the correction learns from validation edges.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dlsm.engine.retrieval.pair_features import FeatureConfig, PairFeatures
from dlsm.kernels.linear import project
from dlsm.kernels.perceptron import PerceptronWeights, score_candidates

HIDDEN_DIMS = (64, 32)
# The correction is linear between these quantiles of the embedding's scores, so their scale does not matter.
KNOT_QUANTILES = (0.01, 0.5, 0.9, 0.999)
MIN_KNOT_DISTANCE = 1e-12
MIN_DEVIATION = 0.1  # Keeps a feature that is constant on the training graph from being amplified.
REVERSE_EDGE_BONUS = 100.0  # Above any logarithmic feature.
RANDOM_WALK_DEGREE_EXPONENT = 0.3  # RP3β's β.
NETWORK = "network"

# Scorers without parameters, simplest first. Each takes features and embedding scores [..., 2] (forward, reverse).
RULES: dict[str, Callable[[PairFeatures, Tensor], Tensor]] = {
    "embedding": lambda features, embedding_scores: embedding_scores[..., 0],
    "popularity": lambda features, embedding_scores: features.get_column("target_in_degree"),
    "follow_back": lambda features, embedding_scores: (
        REVERSE_EDGE_BONUS * features.get_column("reverse_edge") + features.get_column("undirected_allocation")
    ),
    "random_walk": lambda features, embedding_scores: (
        features.get_column("walk_out") - RANDOM_WALK_DEGREE_EXPONENT * features.get_column("target_in_degree")
    ),
}


class WhitenedLinear(nn.Module):
    """A linear layer on inputs that are centered and decorrelated by stored statistics.

    Path sums are strongly correlated, and their differences carry much of the evidence. Whitening makes those as easy
    to learn as the sums themselves.
    """

    mean: Tensor
    whitening: Tensor

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.linear = nn.Linear(input_dim, output_dim)
        self.register_buffer("mean", torch.zeros(input_dim))
        self.register_buffer("whitening", torch.eye(input_dim))

    def fit_statistics(self, samples: Tensor, shrinkage: float = 1) -> None:
        """Take the mean and the covariance of `samples` `[sample_count, input_dim]`.

        Args:
            shrinkage: The weight of the identity in the correlation matrix. At 1 the inputs are only standardized.
        """
        self.mean = samples.mean(0)
        centered = samples - self.mean
        covariance = (centered.T @ centered).double() / len(samples)
        deviations = covariance.diagonal().sqrt().clamp_min(MIN_DEVIATION)
        eigenvalues, axes = torch.linalg.eigh(covariance / deviations / deviations[:, None])
        self.whitening = (axes * ((1 - shrinkage) * eigenvalues + shrinkage).rsqrt() @ axes.T / deviations).float()

    def fold_statistics(self) -> tuple[Tensor, Tensor]:
        """Return the weight `[input_dim, output_dim]` and the bias for raw inputs, which saves a pass over them."""
        weight = self.linear.weight @ self.whitening
        return weight.T, self.linear.bias - weight @ self.mean

    def forward(self, inputs: Tensor) -> Tensor:
        """Return `[..., output_dim]`."""
        return project(inputs.flatten(0, -2), *self.fold_statistics()).unflatten(0, inputs.shape[:-1])


class GraphNetwork(nn.Module):
    """An MLP from graph features to the logit of a target, given that the source has a held-out edge."""

    def __init__(self, pair_feature_count: int, source_feature_count: int) -> None:
        super().__init__()
        first_dim, second_dim = HIDDEN_DIMS
        self.pair_layer = WhitenedLinear(pair_feature_count, first_dim)
        self.source_layer = WhitenedLinear(source_feature_count, first_dim)
        self.hidden_layer = nn.Linear(first_dim, second_dim)
        self.output_layer = nn.Linear(second_dim, 1)

    def forward(self, pair_values: Tensor, source_values: Tensor) -> Tensor:
        """Return logits `[...]` for the fields of `PairFeatures`."""
        pair_weight, pair_bias = self.pair_layer.fold_statistics()
        list_biases = self.source_layer(source_values.flatten(0, -2)) + pair_bias
        list_length = pair_values.shape[-2] if source_values.shape[-2] == 1 else 1
        lists = pair_values.reshape(len(list_biases), list_length, pair_values.shape[-1])
        hidden_layer = self.hidden_layer
        weights = PerceptronWeights(pair_weight, hidden_layer.weight.T, hidden_layer.bias, self.output_layer.weight[0])
        return score_candidates(lists, list_biases, weights).view(pair_values.shape[:-1]) + self.output_layer.bias


class EmbeddingCorrection(nn.Module):
    """Adds a piecewise linear function of the embedding's scores to the networks' logit. It starts as the identity."""

    knots: Tensor  # [len(KNOT_QUANTILES), 2]: for the score of a pair, and for that of its reverse

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("knots", torch.zeros(len(KNOT_QUANTILES), 2))
        self.layer = WhitenedLinear(1 + self.knots[1:].numel(), 1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def fit_knots(self, embedding_scores: Tensor) -> None:
        """Take the quantiles of `embedding_scores` `[sample_count, 2]`."""
        self.knots = embedding_scores.quantile(embedding_scores.new_tensor(KNOT_QUANTILES), 0)

    def build_inputs(self, logits: Tensor, embedding_scores: Tensor) -> Tensor:
        """Return `[..., input_dim]`: the logit, and how far each score is through each interval between knots."""
        distances = self.knots.diff(dim=0).clamp_min(MIN_KNOT_DISTANCE).flatten()
        # Flat rows keep the innermost dimension wide enough to vectorize.
        offsets = embedding_scores.tile(len(self.knots) - 1) - self.knots[:-1].flatten()
        return torch.cat([logits[..., None], (offsets / distances).clamp_(0, 1)], -1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return logits `[...]` for the result of `build_inputs`."""
        return inputs[..., 0] + self.layer(inputs)[..., 0]


class Ranker(nn.Module):
    """Scores the features of `config` by `method`: `NETWORK`, or the name of one of `RULES`."""

    def __init__(self, config: FeatureConfig, network_count: int, method: str = NETWORK) -> None:
        super().__init__()
        self.method = method
        feature_counts = [len(names) for names in config.list_names()]
        self.networks = nn.ModuleList(GraphNetwork(*feature_counts) for _ in range(network_count))
        self.correction = EmbeddingCorrection()

    def compute_graph_logits(self, features: PairFeatures) -> Tensor:
        """Return the mean logit `[...]` of the networks."""
        return torch.stack([network(features.pair_values, features.source_values) for network in self.networks]).mean(0)

    def forward(self, features: PairFeatures, embedding_scores: Tensor) -> Tensor:
        """Return scores `[...]`. `embedding_scores` `[..., 2]` are those of each pair and of its reverse."""
        if self.method != NETWORK:
            return RULES[self.method](features, embedding_scores)
        inputs = self.correction.build_inputs(self.compute_graph_logits(features), embedding_scores)
        # The expected number of new edges grows with the out-degree. This term makes different sources comparable.
        return self.correction(inputs) + features.get_column("source_out_degree")
