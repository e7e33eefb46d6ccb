"""The ladder Gamma VAE for graphs: layers of non-negative community strengths, with Weibull posteriors."""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dlsm.engine.config.options import MAX_WIDTH
from dlsm.engine.config.schema import ModelConfig, from_option
from dlsm.engine.config.statistics import GraphStatistics
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph
from dlsm.engine.models.base import Columns, LatentModel, LatentOutput, ModelSpec, select_states
from dlsm.engine.models.decoders import build_cosine_inputs, build_poisson_inputs
from dlsm.engine.models.layers import Linear
from dlsm.engine.models.side_information import Classifier, FeatureDecoder
from dlsm.kernels.aggregate import RaggedIndices
from dlsm.kernels.decoder import DecoderInputs
from dlsm.kernels.linear import project
from dlsm.kernels.random import generate_random_bits
from dlsm.kernels.weibull_layer import WeibullLayerParams, sample_weibull_layer

SHAPE, SIZE = range(2)  # Axis 1 of a layer's heads.
MAX_BOTTOM_DIM = 256
TOP_PRIOR_SHAPE = 0.1
PAPER_TOP_PRIOR_SHAPE = 1e-5
PAPER_TOP_PARAMS = WeibullLayerParams(rate=1e-3, min_shape=0.2, add_prior_shape=False, parameterize_by_mean=False)
PAPER_LOWER_PARAMS = WeibullLayerParams(rate=1e-2, min_shape=0.2, add_prior_shape=True, parameterize_by_mean=False)
# Added to each squared length in the cosine. Without it, two nodes with no edges are parallel and certain to link.
COSINE_SOFTENING = 1.0
INITIAL_SIZE = -2.0  # Before the softplus.
INTERACTION_SCALE = 15.0  # ln M is stored divided by this, which raises its effective learning rate.
MEMBERSHIP_THRESHOLD = 0.4  # Relative to a node's greatest strength in the layer.

DEFAULTS: dict[str, Any] = {
    "ladder": (32, 128),
    "concentration": 10.0,
    "kl_weight": 1.5,
    "negative_weight": 1.0,
    "feature_weight": 30.0,
    "label_weight": 0.5,
}
SMALL_GRAPH_DEFAULTS: dict[str, Any] = {
    "sampler": "full",
    "steps": 300,
    "negatives": 256,
    "reverse_weight": 0.1,
    "source_share": 0.0,
    "target_power": 0.0,
    "input_width": 64,
    "hidden": (64, 64),
    "dropout": 0.3,
    "feature_dropout": 0.0,
    "principal_start": False,
    "layer_norm": False,
    "smoothing": 10,
    "hidden_share": 0.3,
    "learning_rate": 0.02,
    "weight_decay": 0.5,
    "table_rate": 0.01,
    "validations": 3,  # Few, because unneeded communities shrink only late in training.
}
SMALL_GRAPH_FEATURE_DEFAULTS: dict[str, Any] = {
    "table": True,
    "dropout": 0.8,
    "learning_rate": 0.01,
    "weight_decay": 1.0,
    "hidden_share": 0.15,
    "negative_weight": 5.0,
}


@dataclass(frozen=True, kw_only=True)
class LgvgConfig(ModelConfig):
    """The ladder's shape, the link, and LGVG-X's auxiliary losses."""

    ladder: tuple[int, ...]
    concentration: float
    link: Literal["cosine", "poisson"]
    use_side_information: bool = from_option("side_information")
    feature_weight: float
    label_weight: float
    standardize_features: bool


class Lgvg(LatentModel):
    """Eq. 1 to 10. Parameter names and their order of creation are part of the stored format."""

    decoded_columns = ("z",)

    def __init__(self, config: LgvgConfig, state_dims: tuple[int, ...], graph: Graph) -> None:
        super().__init__()
        self.config = config
        self.state_dims = state_dims
        self.undirected = graph.undirected
        bottom_dim = config.ladder[-1]
        if bottom_dim > MAX_BOTTOM_DIM:
            raise DlsmError(f"Invalid `ladder={config.ladder}`: LGVG's last width must be at most {MAX_BOTTOM_DIM}.")
        self.output_dims = {"z": bottom_dim}
        self.output_dims |= {f"membership_{depth + 1}": dim for depth, dim in enumerate(config.ladder)}

        depths = range(len(config.ladder))
        if config.use_paper_architecture:
            self.softening = 0.0
            self.top_prior_shape = PAPER_TOP_PRIOR_SHAPE
            self.layer_params = [PAPER_LOWER_PARAMS if depth else PAPER_TOP_PARAMS for depth in depths]
            # In Eq. 5 to 7 a layer reads one encoder state, and the top layer reads the deepest.
            self.state_indices = [[max(1, len(state_dims) - 1 - depth)] for depth in depths]
        else:
            self.softening = COSINE_SOFTENING
            self.top_prior_shape = TOP_PRIOR_SHAPE
            params = WeibullLayerParams(1.0, config.concentration, add_prior_shape=False, parameterize_by_mean=True)
            self.layer_params = [params for _ in depths]
            self.state_indices = [list(range(len(state_dims))) for _ in depths]

        self.heads = nn.ModuleList(
            Linear(sum(state_dims[index] for index in indices), 2 * dim)
            for indices, dim in zip(self.state_indices, config.ladder, strict=True)
        )
        # Φ and M have a leading axis of 1, which exempts them from the weight decay of matrices.
        self.phi = nn.ParameterList(torch.randn(1, *dims) for dims in pairwise(config.ladder))
        if config.link == "poisson":
            mostly_diagonal = (torch.eye(bottom_dim) - 1) * math.log(8 * bottom_dim) - math.log(bottom_dim) / 2
            self.interaction = nn.Parameter(mostly_diagonal[None] / INTERACTION_SCALE)
        if not config.use_paper_architecture:
            for head in cast(list[Linear], self.heads):
                head.bias.data.view(2, -1)[SIZE] = INITIAL_SIZE

        use_features = config.use_side_information and config.feature_weight and graph.features is not None
        use_labels = config.use_side_information and config.label_weight and graph.labels is not None
        self.class_names = graph.label_names if use_labels else []
        if len(self.class_names) > MAX_WIDTH:
            raise DlsmError(
                f"LGVG-X supports up to {MAX_WIDTH} classes, got {len(self.class_names):,}; set `label_weight=0`."
            )
        self.feature_decoder = FeatureDecoder(bottom_dim, graph, config.standardize_features) if use_features else None
        self.classifier = Classifier(bottom_dim, graph) if use_labels else None
        if use_labels:
            self.output_dims["class_probabilities"] = len(self.class_names)

    def forward(self, states: Tensor, key: Tensor | None) -> LatentOutput:
        """Run the ladder from the top."""
        columns = {}
        layer_kls = []
        prior_shape = states.new_full((len(states), self.config.ladder[0]), self.top_prior_shape)
        for depth, head in enumerate(self.heads):
            heads = head(select_states(states, self.state_dims, self.state_indices[depth])).unflatten(1, (2, -1))
            layer_key = None if key is None else generate_random_bits(key, depth)
            z, kl = sample_weibull_layer(heads, prior_shape, layer_key, self.layer_params[depth])
            columns[f"membership_{depth + 1}"] = z
            layer_kls.append(kl)
            if depth < len(self.phi):
                prior_shape = project(z, self._compute_phi(depth).T)  # Eq. 1
        if self.classifier:
            columns["class_probabilities"] = self.classifier(_scale_to_unit_rms(z))
        return LatentOutput({"z": z} | columns, reduce(torch.add, layer_kls))

    def _compute_phi(self, depth: int) -> Tensor:
        """Return Φ as [child width, parent width], with columns that sum to 1."""
        return self.phi[depth][0].softmax(1).T

    def _compute_interaction(self) -> Tensor:
        log_interaction = self.interaction[0] * INTERACTION_SCALE
        return ((log_interaction + log_interaction.T) / 2 if self.undirected else log_interaction).exp()

    def get_decoder_inputs(self, columns: Columns) -> DecoderInputs:
        """Return Eq. 2, or the Poisson link."""
        if self.config.link == "poisson":
            return build_poisson_inputs(columns["z"], self._compute_interaction())
        return build_cosine_inputs(columns["z"], self.softening)

    def compute_node_loss(
        self, columns: Columns, features: Tensor | RaggedIndices | None, node_indices: Tensor
    ) -> Tensor | None:
        """Return LGVG-X's weighted reconstruction and classification losses."""
        losses = []
        if self.feature_decoder:
            error = self.feature_decoder(_scale_to_unit_rms(columns["z"]), features, node_indices)
            losses.append(self.config.feature_weight * error)
        if self.classifier:
            cross_entropy = self.classifier.compute_loss(columns["class_probabilities"], node_indices)
            losses.append(self.config.label_weight * cross_entropy)
        return torch.stack(losses).sum(0) if losses else None

    def get_metadata(self) -> dict[str, Any]:
        """Return `link`, `phi`, the link's `interaction` or `softening`, and any `classes`."""
        phi = [self._compute_phi(depth).tolist() for depth in range(len(self.phi))]
        metadata: dict[str, Any] = {"link": self.config.link, "phi": phi}
        if self.config.link == "poisson":
            metadata["interaction"] = self._compute_interaction().tolist()
        else:
            metadata["softening"] = self.softening
        return metadata | ({"classes": self.class_names} if self.class_names else {})


def _scale_to_unit_rms(z: Tensor) -> Tensor:
    return normalize(z) * z.shape[1] ** 0.5


def _get_defaults(statistics: GraphStatistics) -> dict[str, Any]:
    defaults = DEFAULTS | {"link": "cosine" if statistics.undirected else "poisson"}
    if not statistics.is_large:
        defaults |= SMALL_GRAPH_DEFAULTS | (SMALL_GRAPH_FEATURE_DEFAULTS if statistics.has_sufficient_features else {})
    return defaults


SPEC = ModelSpec(
    config_type=LgvgConfig,
    build=Lgvg,
    get_defaults=_get_defaults,
    count_activations=lambda config: 8 * sum(config.ladder) + 4 * config.ladder[-1],
    # Strengths are comparable only within a node: their proportions locate it, and their size is its activity.
    membership_rule=lambda strengths: strengths > MEMBERSHIP_THRESHOLD * strengths.max(1, keepdims=True),
    clustering_transform=lambda z: z / np.linalg.norm(z, axis=1, keepdims=True).clip(1e-30),
)
