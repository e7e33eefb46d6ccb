"""The deep latent space model: a ladder of positions, memberships, activity and popularity, under Eq. 1."""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, softplus

from dlsm.engine.config.schema import ModelConfig, from_option
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.limits import MAX_NODE_COUNT
from dlsm.engine.models.base import (
    Columns,
    LatentModel,
    LatentOutput,
    ModelSpec,
    NodeStatistic,
    compute_root_mean_square,
    select_states,
)
from dlsm.engine.models.decoders import build_distance_inputs
from dlsm.engine.models.layers import DEGREE_FEATURE_COUNT, DEGREE_SCALE, NEGATIVE_SLOPE, Linear
from dlsm.engine.models.membership_readout import MembershipReadout
from dlsm.kernels.decoder import DecoderInputs, LinkFunction
from dlsm.kernels.dlsm_ladder import LadderWeights, has_ladder_kernels, sample_dlsm_ladder
from dlsm.kernels.dlsm_layer import DlsmLayerParams, sample_dlsm_layer
from dlsm.kernels.linear import project
from dlsm.kernels.normalize import normalize_columns
from dlsm.kernels.random import generate_random_bits

# Axis 1 of a layer's heads. The first four are also axis 0 of its outputs.
ODDS, POSITION, ACTIVITY, POPULARITY, SPREAD = range(5)
LAYER_KEY_STRIDE = 0x3C6EF372

# The initialization of the default architecture.
INITIAL_UPPER_GATE_ODDS = 0.0
INITIAL_BOTTOM_GATE_ODDS = 4.0
INITIAL_SPREAD = -3.5  # Before the softplus.
INITIAL_BETA_0 = 6.0
INITIAL_BETA = 0.3
INITIAL_MIXING_LOGIT = 6.0
HEAD_GAIN = 0.3
SELF_GAIN = 0.45
NEIGHBOR_GAIN = 0.55
DEGREE_EXPONENT = 0.15


@dataclass(frozen=True, kw_only=True)
class DlsmConfig(ModelConfig):
    """The ladder's shape, its priors, and the ablations of the paper's Table 7."""

    ladder: tuple[int, ...]
    embedding_dim: int = from_option("dimensions")
    stick: float
    concentration: float
    use_memberships: bool = from_option("memberships")
    factor_mode: Literal["both", "shared", "none"] = from_option("factors")
    use_hierarchy: bool = from_option("hierarchy")
    store_mean_positions: bool = from_option("mean_positions")
    store_gates: bool


class Dlsm(LatentModel):
    """Eq. 1 to 10. Parameter names and their order of creation are part of the stored format."""

    normalized_columns = ("gamma", "delta")
    decoded_columns = ("z", "gamma", "delta")

    def __init__(self, config: DlsmConfig, state_dims: tuple[int, ...], graph: Graph) -> None:
        super().__init__()
        self.config = config
        self.state_dims = state_dims
        self.source_count = graph.source_count
        self.factor_mode = "shared" if graph.undirected and config.factor_mode == "both" else config.factor_mode
        self.stochastic_dims = config.ladder if config.use_hierarchy else config.ladder[:1]
        self.output_dims = dict.fromkeys(self.decoded_columns, config.embedding_dim)
        self.output_dims |= {f"membership_{depth + 1}": dim for depth, dim in enumerate(self.stochastic_dims)}
        self.layer_params = [
            DlsmLayerParams(
                min_shape=1 / dim,
                concentration=config.concentration,
                has_parent=depth > 0,
                use_gates=config.use_memberships,
                use_gamma_kl=self.factor_mode != "none",
                use_delta_kl=self.factor_mode == "both",
            )
            for depth, dim in enumerate(self.stochastic_dims)
        ]
        self.state_indices = [self._select_states(depth, len(state_dims)) for depth in range(len(self.stochastic_dims))]
        # The fused ladder has only stochastic layers, each of which reads every state.
        self.is_fusable = config.use_hierarchy and not config.use_paper_architecture
        self.heads = nn.ModuleList(
            Linear(sum(state_dims[index] for index in indices), 5 * dim)
            for indices, dim in zip(self.state_indices, self.stochastic_dims, strict=True)
        )
        gain = 0.1 if config.use_hierarchy and not config.use_paper_architecture else 1.0
        self.down = nn.ParameterList(
            gain * torch.randn(4, parent_dim, dim) / parent_dim**0.5 for parent_dim, dim in pairwise(config.ladder)
        )
        self.output = nn.Parameter(torch.randn(3, config.ladder[-1], config.embedding_dim))
        self.beta = nn.Parameter(torch.tensor([INITIAL_BETA_0, math.log(INITIAL_BETA), math.log(INITIAL_BETA)]))
        # Eq. 3 with one v for all nodes: community g has the prior probability v^g.
        prior = config.stick ** torch.arange(1, max(config.ladder) + 1, dtype=torch.float64)
        self.prior_odds = nn.Buffer(prior.logit(1e-30).float(), persistent=False)
        # The factors' output weights lie on the simplex, and in the paper so do the positions'.
        is_simplex_output = torch.tensor([config.use_paper_architecture, True, True])[:, None, None]
        self.is_simplex_output = nn.Buffer(is_simplex_output, persistent=False)
        # With the default settings the gates stay open for every node, so they identify no community.
        derives_memberships = config.use_memberships and not (config.store_gates or config.use_paper_architecture)
        self.readout = MembershipReadout(config.embedding_dim, self.stochastic_dims) if derives_memberships else None
        if not config.use_paper_architecture:
            self._initialize_near_identity(state_dims)

    def _select_states(self, depth: int, state_count: int) -> tuple[int, ...]:
        """Return the encoder states that a layer reads. In the paper: its own and, at either end, the last."""
        if not self.config.use_paper_architecture:
            return tuple(range(state_count))
        index = min(depth + 1, state_count - 1)
        return tuple(sorted({index, state_count - 1})) if depth in (0, len(self.stochastic_dims) - 1) else (index,)

    @torch.no_grad()
    def _initialize_near_identity(self, state_dims: tuple[int, ...]) -> None:
        """Start positions near the mean of a node and its neighbors, and the factors as a power of its degrees.

        With little noise, a smoothed embedding table then ranks well before the first step.
        """
        for head, dim in zip(cast(list[Linear], self.heads), self.stochastic_dims, strict=True):
            weight = head.weight.view(-1, 5, dim)
            bias = head.bias.view(5, dim)
            weight *= HEAD_GAIN
            bias[ODDS] = INITIAL_UPPER_GATE_ODDS
            bias[SPREAD] = INITIAL_SPREAD

        # From here on, `weight`, `bias` and `dim` are the bottom layer's.
        bias[ODDS] = INITIAL_BOTTOM_GATE_ODDS
        input_dim = state_dims[0]
        isometry = _make_isometry(input_dim, dim)
        weight[:input_dim, POSITION] += SELF_GAIN * isometry
        if state_dims[-2] == input_dim:
            weight[-input_dim - DEGREE_FEATURE_COUNT : -DEGREE_FEATURE_COUNT, POSITION] += NEIGHBOR_GAIN * isometry
        degree_weight = weight[-DEGREE_FEATURE_COUNT:].zero_()
        degree_weight[0, ACTIVITY] = degree_weight[1, POPULARITY] = -DEGREE_EXPONENT / DEGREE_SCALE

        _, bottom_dim, embedding_dim = self.output.shape
        diagonal = torch.arange(max(bottom_dim, embedding_dim))
        self.output[0] = _make_isometry(bottom_dim, embedding_dim)
        self.output[1:] = 0
        self.output[1:, diagonal % bottom_dim, diagonal % embedding_dim] = INITIAL_MIXING_LOGIT

    def infer(self, states: Tensor, node_indices: Tensor) -> Columns:
        """Return posterior means, with each position offset by its spread in a direction that is fixed per node.

        Nodes with the same neighbors have the same mean, which Eq. 1 would score as a certain edge. In training
        the spread separates them, so it must here too.
        """
        if self.source_count is not None:  # Number the targets apart, since an update's new sources shift them.
            is_target = node_indices >= self.source_count
            node_indices = torch.where(is_target, MAX_NODE_COUNT - (node_indices - self.source_count), node_indices)
        return self(states, None, None if self.config.store_mean_positions else node_indices).columns

    def forward(self, states: Tensor, key: Tensor | None, offset_nodes: Tensor | None = None) -> LatentOutput:
        """Run the ladder from the top. `offset_nodes` are the node indices that seed the offsets of `infer`."""
        if key is not None and self.is_fusable and has_ladder_kernels(states.device):
            return self._sample_fused(states, key)
        memberships = {}
        layer_kls = []
        layer = states.new_zeros(4, len(states), self.stochastic_dims[0])
        for depth, dim in enumerate(self.stochastic_dims):
            heads = self.heads[depth](select_states(states, self.state_dims, self.state_indices[depth])).view(
                -1, 5, dim
            )
            parent_layer = project(layer, self.down[depth - 1]) if depth else layer
            layer_key = None if key is None else _derive_layer_key(key, depth)
            prior_odds = self.prior_odds[:dim]
            layer, kl = sample_dlsm_layer(heads, parent_layer, prior_odds, layer_key, self.layer_params[depth])
            memberships[f"membership_{depth + 1}"] = layer[ODDS].detach()
            layer_kls.append(kl)
        if offset_nodes is not None:
            layer[POSITION].addcmul_(softplus(heads[:, SPREAD]), _generate_signs(offset_nodes, dim))
        for depth in range(len(self.stochastic_dims) - 1, len(self.down)):  # Deterministic layers, without hierarchy.
            layer = project(layer, self.down[depth])
            layer = torch.cat([leaky_relu(layer[:ACTIVITY], NEGATIVE_SLOPE), softplus(layer[ACTIVITY:])])

        z, gamma, delta = project(layer[POSITION:], self._compute_output_weight())
        if self.readout and key is None:
            memberships = self.readout(z.detach())
        return LatentOutput(self._name_outputs(z, gamma, delta) | memberships, reduce(torch.add, layer_kls))

    def _sample_fused(self, states: Tensor, key: Tensor) -> LatentOutput:
        """Return the sample of `forward` without the gates, which no loss reads, and with γ and δ as `factors` too."""
        layers = zip(cast(list[Linear], self.heads), [*self.down, self._compute_output_weight()], strict=True)
        weights = [LadderWeights(head.weight, head.bias, output_weight) for head, output_weight in layers]
        keys = [_derive_layer_key(key, depth) for depth in range(len(weights))]
        z, factors, kl = sample_dlsm_ladder(states, weights, self.prior_odds, keys, self.layer_params)
        return LatentOutput(self._name_outputs(z, *factors) | {"factors": factors}, kl)

    def _compute_output_weight(self) -> Tensor:
        return torch.where(self.is_simplex_output, self.output.softmax(2), self.output)

    def _name_outputs(self, z: Tensor, gamma: Tensor, delta: Tensor) -> Columns:
        if self.factor_mode != "both":
            gamma = delta = gamma if self.factor_mode == "shared" else torch.ones_like(gamma)
        return {"z": z, "gamma": gamma, "delta": delta}

    def _compute_betas(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.beta[0], self.beta[1].exp(), self.beta[2 if self.factor_mode == "both" else 1].exp()

    def get_decoder_inputs(self, columns: Columns) -> DecoderInputs:
        """Return Eq. 1, with β_out and β_in folded into the factors."""
        return build_distance_inputs(columns["z"], columns["gamma"], columns["delta"], self._compute_betas())

    def get_batch_decoder_inputs(self, columns: Columns, node_weights: Tensor) -> DecoderInputs:
        """Return Eq. 1, with the normalization and the βs applied in one operation."""
        beta_0, log_betas = self.beta.split([1, 2])
        z = columns["z"]
        if self.factor_mode == "both":
            factors = columns["factors"] if "factors" in columns else torch.stack([columns["gamma"], columns["delta"]])
            sender, receiver = normalize_columns(factors, node_weights, log_betas)
        else:
            sender = receiver = normalize_columns(columns["gamma"][None], node_weights, log_betas[:1]).squeeze(0)
        return DecoderInputs(LinkFunction.DISTANCE, z, sender, receiver, beta_0.expand(len(z)).contiguous())

    def get_metadata(self) -> dict[str, Any]:
        """Return `beta`: [β₀, β_out, β_in], and `derived_memberships` unless the memberships are the gates."""
        metadata: dict[str, Any] = {"beta": [beta.item() for beta in self._compute_betas()]}
        return metadata | ({"derived_memberships": True} if self.readout else {})


def _derive_layer_key(key: Tensor, depth: int) -> Tensor:
    return key + depth * LAYER_KEY_STRIDE if depth else key


def _generate_signs(node_indices: Tensor, dim: int) -> Tensor:
    """Return [node_count, dim] pseudorandom ±1, a function of the node and the column, and 0 for a node of -1."""
    device = node_indices.device
    signs_by_byte = (torch.arange(256, device=device)[:, None] >> torch.arange(8, device=device) & 1) * 2.0 - 1
    word_count = math.ceil(dim / 32)
    words = generate_random_bits(node_indices.long()[:, None], torch.arange(word_count, device=device)).int()
    signs = signs_by_byte.index_select(0, words.view(torch.uint8).flatten().int())
    return signs.view(len(node_indices), 32 * word_count)[:, :dim] * (node_indices >= 0)[:, None]


def _make_isometry(input_dim: int, output_dim: int) -> Tensor:
    return torch.eye(input_dim) if input_dim == output_dim else nn.init.orthogonal_(torch.empty(input_dim, output_dim))


def _compute_reach(factors: np.ndarray) -> np.ndarray:
    return 1 / compute_root_mean_square(factors).clip(1e-30)


SPEC = ModelSpec(
    config_type=DlsmConfig,
    build=Dlsm,
    count_activations=lambda config: 18 * sum(config.ladder) + 8 * config.embedding_dim,
    membership_rule=lambda probabilities: probabilities > 0.5,
    node_statistics=(
        NodeStatistic("activity", "gamma", _compute_reach, False, "1 / RMS(γ): the range of a node's out-edges"),
        NodeStatistic("popularity", "delta", _compute_reach, True, "1 / RMS(δ): the range of a node's in-edges"),
    ),
)
