"""Kipf and Welling's variational graph auto-encoder: one layer of Normal embeddings under a standard Normal prior."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from dlsm.engine.config.schema import ModelConfig, from_option
from dlsm.engine.graph.graph import Graph
from dlsm.engine.models.base import Columns, LatentModel, LatentOutput, ModelSpec
from dlsm.engine.models.decoders import build_dot_inputs
from dlsm.engine.models.dlsm import POSITION, SPREAD
from dlsm.engine.models.layers import Linear
from dlsm.kernels.decoder import DecoderInputs
from dlsm.kernels.dlsm_layer import DlsmLayerParams, sample_dlsm_layer

NORMAL_ONLY = DlsmLayerParams(
    min_shape=1, concentration=1, has_parent=False, use_gates=False, use_gamma_kl=False, use_delta_kl=False
)
INITIAL_SPREAD = -3.0  # Before the softplus.


@dataclass(frozen=True, kw_only=True)
class VgaeConfig(ModelConfig):
    """The configuration of VGAE and of the gravity model."""

    embedding_dim: int = from_option("dimensions")


class Vgae(LatentModel):
    """The log-odds of an edge are ⟨zᵢ, zⱼ⟩."""

    decoded_columns: ClassVar[tuple[str, ...]] = ("z",)

    def __init__(self, config: VgaeConfig, state_dims: tuple[int, ...], graph: Graph, extra_dim: int = 0) -> None:
        super().__init__()
        self.latent_dim = config.embedding_dim + extra_dim
        self.output_dims = {"z": config.embedding_dim}
        self.input_dim = state_dims[-1] if config.use_paper_architecture else sum(state_dims)
        self.head = Linear(self.input_dim, 2 * self.latent_dim)
        if not config.use_paper_architecture:
            self.head.bias.data[self.latent_dim :] = INITIAL_SPREAD

    def forward(self, states: Tensor, key: Tensor | None) -> LatentOutput:
        """Sample with DLSM's kernel: the positions of a top layer without gates and factors have this posterior."""
        inputs = states[:, -self.input_dim :]
        heads = inputs.new_zeros(len(inputs), 5, self.latent_dim)
        heads[:, POSITION :: SPREAD - POSITION] = self.head(inputs).unflatten(1, (2, -1))
        parent_layer = inputs.new_zeros(4, len(inputs), self.latent_dim)
        layer, kl = sample_dlsm_layer(heads, parent_layer, inputs.new_zeros(self.latent_dim), key, NORMAL_ONLY)
        return LatentOutput({"z": layer[POSITION]}, kl)

    def get_decoder_inputs(self, columns: Columns) -> DecoderInputs:
        """Return the inner product link."""
        return build_dot_inputs(columns["z"])


SPEC = ModelSpec(
    config_type=VgaeConfig,
    build=Vgae,
    # VGAE has no bias to absorb unbalanced classes, and its symmetric score cannot rank an edge above its reverse.
    get_defaults=lambda statistics: {"negative_weight": 1.0, "reverse_weight": 0.0},
    count_activations=lambda config: 26 * config.embedding_dim,
)
