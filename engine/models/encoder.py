"""The encoder: from embedding table rows, features and messages to one hidden state per layer."""

from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from dlsm.engine.config.schema import EncoderConfig
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.message_block import MessageBlock
from dlsm.engine.models.features import FeatureTransform, fit_feature_transform, project_features
from dlsm.engine.models.layers import (
    DEGREE_FEATURE_COUNT,
    DirectedLayer,
    GraphLayer,
    PaperLayer,
    compute_degree_terms,
)
from dlsm.engine.models.pyg_layers import EdgeIndexLayer, EncoderFactory, MissingLayer, build_pyg_layer
from dlsm.kernels.aggregate import RaggedIndices
from dlsm.kernels.types import CSR


class NodeInputs(NamedTuple):
    """The per-node inputs of the encoder's first layer."""

    node_indices: Tensor  # int32 [input_count] rows of `degrees` and `features`; -1 is padding
    table_rows: Tensor | None  # float32 [input_count, input_dim]
    degrees: Tensor  # float32 [node_count, 2]
    features: Tensor | RaggedIndices | None  # [node_count, feature_count], dense or sparse


class Encoder(nn.Module):
    """The input projection and the graph layers. Parameter names and their order are part of the stored format."""

    def __init__(self, config: EncoderConfig, graph: Graph, custom_encoder: EncoderFactory | None) -> None:
        super().__init__()
        self.config = config
        self.use_degree_gate = graph.features is None or config.auxiliary_features
        layer_dims = (config.input_dim, *config.hidden_dims)
        self.state_dims = layer_dims if config.use_paper_architecture else (*layer_dims, DEGREE_FEATURE_COUNT)
        self.dropout = nn.Dropout(config.dropout)
        self.feature_dropout = nn.Dropout(config.feature_dropout)
        layers = nn.ModuleList(
            self._build_layer(depth, input_dim, output_dim, graph.undirected, custom_encoder)
            for depth, (input_dim, output_dim) in enumerate(pairwise(layer_dims))
        )
        self.layers = cast(list[GraphLayer], layers)
        if graph.features is not None:
            feature_count = graph.feature_count
            self.feature_weight = nn.Parameter(torch.randn(feature_count, config.input_dim) / feature_count**0.5)
            if config.auxiliary_features:
                self.feature_weight.data.zero_()
            self.feature_scale = nn.Buffer(torch.ones(feature_count, 1))
            is_centered = config.standardize_features and not isinstance(graph.features, CSR)
            self.feature_shift = nn.Buffer(torch.zeros(feature_count)) if is_centered else None

    def _build_layer(
        self, depth: int, input_dim: int, output_dim: int, undirected: bool, custom_encoder: EncoderFactory | None
    ) -> GraphLayer:
        layer_type = self.config.layer_type
        layer_norm = self.config.layer_norm
        if layer_type == "directed":
            return DirectedLayer(input_dim, output_dim, layer_norm, self.use_degree_gate and depth == 0)
        if layer_type == "paper":
            return PaperLayer(input_dim, output_dim)
        if layer_type != "own":
            return build_pyg_layer(layer_type, input_dim, output_dim, layer_norm, undirected)
        if custom_encoder is None:
            return MissingLayer()
        return EdgeIndexLayer(custom_encoder(input_dim, output_dim), output_dim, layer_norm, undirected)

    def fit_feature_transform(self, graph: Graph) -> None:
        """Set the features' scale and shift from `graph`, if it has features. They are stored with the weights."""
        if graph.features is not None:
            transform = fit_feature_transform(graph, self.config.standardize_features)
            self.feature_scale.copy_(transform.scale)
            if self.feature_shift is not None and transform.shift is not None:
                self.feature_shift.copy_(transform.shift)

    def get_feature_transform(self) -> FeatureTransform:
        """Return the features' scale and shift."""
        return FeatureTransform(self.feature_scale, self.feature_shift)

    def prepare_blocks(self, blocks: tuple[MessageBlock, ...]) -> tuple[MessageBlock, ...]:
        """Return `blocks` with each layer's weight-independent terms cached. This is optional."""
        return tuple(layer.prepare_block(block) for layer, block in zip(self.layers, blocks, strict=True))

    def forward(self, inputs: NodeInputs, blocks: tuple[MessageBlock, ...]) -> Tensor:
        """Return the concatenated states [row_count, sum(state_dims)] of the last block's rows."""
        states = [self.embed_inputs(inputs)]
        first_layer = self.layers[0]
        row_count = blocks[-1].row_count
        output_nodes = inputs._replace(node_indices=inputs.node_indices[:row_count])
        if isinstance(first_layer, DirectedLayer) and len(blocks) == 1 and not self.config.use_paper_architecture:
            # The layer gathers these rows anyway, and slicing the input would cost a gradient of the input's size.
            return self._ungate_features(
                first_layer.compute_states(states[0], blocks[0]), output_nodes, blocks[0].degrees
            )
        for layer, block in zip(self.layers, blocks, strict=True):
            messages = states[-1]
            if layer.scales_messages:
                messages = layer.scale_messages(messages, inputs.degrees[inputs.node_indices[: len(messages)]])
            states.append(layer(messages, block))
        return self.concatenate_states([state[:row_count] for state in states], output_nodes, blocks[-1].degrees)

    def embed_inputs(self, inputs: NodeInputs) -> Tensor:
        """Return the first state [input_count, input_dim]: the table rows plus the projected features."""
        if inputs.features is None:
            return self.dropout(inputs.table_rows)
        projected = self._project_features(inputs.features, inputs.node_indices)
        return self.dropout(projected if inputs.table_rows is None else projected + inputs.table_rows)

    def concatenate_states(self, states: list[Tensor], nodes: NodeInputs, degrees: Tensor) -> Tensor:
        """Return what `forward` returns, from the input and each layer's output for `nodes`."""
        if self.config.use_paper_architecture:
            return torch.cat(states, 1)
        terms = compute_degree_terms(degrees)
        first_state = states[0] * terms.gate[:, None] if self.use_degree_gate else states[0]
        return self._ungate_features(torch.cat([first_state, *states[1:], terms.features], 1), nodes, degrees)

    def _project_features(self, features: Tensor | RaggedIndices, node_indices: Tensor) -> Tensor:
        weight = self.feature_weight * self.feature_dropout(self.feature_scale)
        return project_features(features, node_indices, weight, self.feature_shift)

    def _ungate_features(self, states: Tensor, nodes: NodeInputs, degrees: Tensor) -> Tensor:
        """Restore the features' part of the gated first state, since only table rows reveal masked edges."""
        if nodes.features is None or not self.use_degree_gate:
            return states
        gate = compute_degree_terms(degrees).gate[:, None]
        remainder = self.dropout(self._project_features(nodes.features, nodes.node_indices)) * (1 - gate)
        return states + pad(remainder, (0, states.shape[1] - remainder.shape[1]))
