"""An encoder and a latent model: all dense weights of a run."""

import torch
from torch import Tensor, nn

from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.message_block import MessageBlock
from dlsm.engine.models.base import LatentOutput
from dlsm.engine.models.encoder import Encoder, NodeInputs
from dlsm.engine.models.pyg_layers import EncoderFactory
from dlsm.engine.models.registry import get_model_spec


class Model(nn.Module):
    """The embedding table is not part of this module, since a step reads only a batch's rows of it."""

    def __init__(self, config: TrainingConfig, graph: Graph, custom_encoder: EncoderFactory | None = None) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            self.encoder = Encoder(config.encoder, graph, custom_encoder)
            self.latent = get_model_spec(config.model.name).build(config.model, self.encoder.state_dims, graph)

    def forward(self, inputs: NodeInputs, blocks: tuple[MessageBlock, ...], key: Tensor | None) -> LatentOutput:
        """Return the unnormalized columns and the KL of the last block's rows. `key` is as in `LatentModel`."""
        return self.latent(self.encoder(inputs, blocks), key)
