"""Graph layers. Each maps its input rows and a `MessageBlock` to the block's output rows."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from dlsm.engine.graph.message_block import DegreeTerms, MessageBlock
from dlsm.kernels.aggregate import aggregate
from dlsm.kernels.layer_output import NEGATIVE_SLOPE, combine_layer_output, project_layer_output
from dlsm.kernels.linear import project

DEGREE_FEATURE_COUNT = 4
DEGREE_SCALE = 2.5
HALF_GATE_DEGREE = 4.0


class Linear(nn.Module):
    """`nn.Linear` on the project's kernels, with the weight stored as [input_dim, output_dim]."""

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(input_dim, output_dim) / (3 * input_dim) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(output_dim))

    def forward(self, inputs: Tensor) -> Tensor:
        """Map [row_count, input_dim] to [row_count, output_dim]."""
        return project(inputs, self.weight, self.bias)


def compute_degree_terms(degrees: Tensor) -> DegreeTerms:
    """Return the terms of out- and in-degrees [row_count, 2].

    The gate weighs a node's own embedding table row. The row of a node with few edges reveals its masked ones, which
    the model would overfit.
    """
    total_degrees = degrees.sum(1)
    roots = degrees.sqrt()
    return DegreeTerms(
        features=torch.cat([DEGREE_SCALE * degrees.log1p(), (1 + degrees).reciprocal_()], 1),
        gate=total_degrees / (total_degrees + HALF_GATE_DEGREE),
        skip_weights=roots / roots.sum(1, keepdim=True).clamp_min_(1),
    )


class GraphLayer(nn.Module):
    """The interface of a layer: `forward(inputs [input_count, input_dim], block) -> [row_count, output_dim]`."""

    has_static_shapes = True  # Whether a CUDA graph can capture the layer.
    scales_messages = False  # Whether the layer overrides `scale_messages`.

    def scale_messages(self, inputs: Tensor, degrees: Tensor) -> Tensor:
        """Return what the nodes send, given their full-graph degrees [input_count, 2]."""
        return inputs

    def prepare_block(self, block: MessageBlock) -> MessageBlock:
        """Return `block` with what does not depend on the weights cached, so that it can overlap the previous step."""
        return block


class DirectedLayer(GraphLayer):
    """A node's own state, the means of its out- and in-neighbors, and its degrees, each with separate weights.

    If the input and output widths are equal, the neighbors' mean is also added to the output.
    """

    def __init__(self, input_dim: int, output_dim: int, layer_norm: bool, use_degree_gate: bool) -> None:
        super().__init__()
        self.has_skip_connection = input_dim == output_dim
        self.use_degree_gate = use_degree_gate
        self.linear = Linear(3 * input_dim + DEGREE_FEATURE_COUNT, output_dim)
        self.norm = nn.LayerNorm(output_dim) if layer_norm else nn.Identity()

    def prepare_block(self, block: MessageBlock) -> MessageBlock:
        """Cache the degree terms."""
        return block._replace(degree_terms=compute_degree_terms(block.degrees))

    def forward(self, inputs: Tensor, block: MessageBlock) -> Tensor:
        """Return the layer's output."""
        return self.compute_states(inputs, block)[:, inputs.shape[1] : -DEGREE_FEATURE_COUNT]

    def compute_states(self, inputs: Tensor, block: MessageBlock) -> Tensor:
        """Return each output node's gated input, its output and its degree features, concatenated."""
        terms = block.degree_terms or compute_degree_terms(block.degrees)
        self_lists = block.self_lists._replace(weights=terms.gate) if self.use_degree_gate else block.self_lists
        aggregated = aggregate(inputs, self_lists, block.out_lists, block.in_lists, extra_columns=terms.features)
        skip_weights = terms.skip_weights if self.has_skip_connection else None
        if isinstance(self.norm, nn.Identity):
            return project_layer_output(aggregated, self.linear.weight, self.linear.bias, skip_weights, inputs.shape[1])
        return combine_layer_output(aggregated, self.norm(self.linear(aggregated)), skip_weights, inputs.shape[1])


class PaperLayer(GraphLayer):
    """DLSM Eq. 7, with the exponents that it omits: f(D_out^-½ (A + I) D_in^-½ H W)."""

    scales_messages = True

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.linear = Linear(input_dim, output_dim)

    def scale_messages(self, inputs: Tensor, degrees: Tensor) -> Tensor:
        """Return D_in^-½ H."""
        return inputs * (degrees[:, 1:] + 1).rsqrt()

    def forward(self, inputs: Tensor, block: MessageBlock) -> Tensor:
        """Return the layer's output for scaled `inputs`."""
        self_inputs, out_means = aggregate(inputs, block.self_lists, block.out_lists).chunk(2, 1)
        out_degrees = block.degrees[:, :1]
        normalized_sums = (self_inputs + out_means * out_degrees) * (out_degrees + 1).rsqrt()
        return leaky_relu(self.linear(normalized_sums), NEGATIVE_SLOPE)
