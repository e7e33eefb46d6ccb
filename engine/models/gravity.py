"""Salha and others' gravity-inspired variational auto-encoder."""

from torch import Tensor

from dlsm.engine.graph.graph import Graph
from dlsm.engine.models import vgae
from dlsm.engine.models.base import Columns, LatentOutput, ModelSpec, NodeStatistic
from dlsm.engine.models.decoders import build_gravity_inputs
from dlsm.kernels.decoder import DecoderInputs


class Gravity(vgae.Vgae):
    """The log-odds of i → j are massⱼ − ln(‖zᵢ − zⱼ‖² + 0.01). The mass is one more Normal coordinate."""

    decoded_columns = ("z", "mass")

    def __init__(self, config: vgae.VgaeConfig, state_dims: tuple[int, ...], graph: Graph) -> None:
        super().__init__(config, state_dims, graph, extra_dim=1)
        self.output_dims["mass"] = 1

    def forward(self, states: Tensor, key: Tensor | None) -> LatentOutput:
        """Split VGAE's sample into the position and the mass."""
        columns, kl = super().forward(states, key)
        return LatentOutput({"z": columns["z"][:, :-1], "mass": columns["z"][:, -1:]}, kl)

    def get_decoder_inputs(self, columns: Columns) -> DecoderInputs:
        """Return the gravity link, with unit scales."""
        return build_gravity_inputs(columns["z"], columns["mass"])


SPEC = ModelSpec(
    config_type=vgae.VgaeConfig,
    build=Gravity,
    count_activations=vgae.SPEC.count_activations,
    node_statistics=(NodeStatistic("mass", "mass", lambda rows: rows[:, 0], follows_in_degree=True),),
)
