"""What a latent model provides: a `LatentModel` subclass and a `ModelSpec`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dlsm.engine.config.schema import ModelConfig
from dlsm.engine.config.statistics import GraphStatistics
from dlsm.engine.graph.graph import Graph
from dlsm.kernels.aggregate import RaggedIndices
from dlsm.kernels.decoder import DecoderInputs

Columns = dict[str, Tensor]  # Named float32 outputs of shape [node_count, width], as they are exported.


class LatentOutput(NamedTuple):
    """The result of a forward pass."""

    columns: Columns
    kl: Tensor  # float32 [node_count]


class LatentModel(nn.Module, ABC):
    """Maps the encoder's states to embeddings, and embeddings to the decoder's inputs."""

    normalized_columns: ClassVar[tuple[str, ...]] = ()  # Divided by their mean over all nodes.
    decoded_columns: ClassVar[tuple[str, ...]]  # Read by `get_decoder_inputs`.
    output_dims: dict[str, int]  # The width of each column.

    @abstractmethod
    def forward(self, states: Tensor, key: Tensor | None) -> LatentOutput:
        """Sample from the posterior with the int64 scalar `key` as seed, or return its means if `key` is None.

        `states` is [node_count, sum(state_dims)]: the encoder's states, concatenated.
        """

    def infer(self, states: Tensor, node_indices: Tensor) -> Columns:
        """Return the columns that are stored and scored. They may depend on `node_indices`, where -1 is no node."""
        return self(states, None).columns

    @abstractmethod
    def get_decoder_inputs(self, columns: Columns) -> DecoderInputs:
        """Return the link function and its per-node arguments, from normalized columns."""

    def get_batch_decoder_inputs(self, columns: Columns, node_weights: Tensor) -> DecoderInputs:
        """Return the same from unnormalized columns, whose means are estimated with `node_weights` [node_count].

        A model with `normalized_columns` must override this.
        """
        return self.get_decoder_inputs(columns)

    def compute_node_loss(
        self, columns: Columns, features: Tensor | RaggedIndices | None, node_indices: Tensor
    ) -> Tensor | None:
        """Return an auxiliary loss [node_count], if any. `features` has a row for every node of the graph."""
        return None

    def get_metadata(self) -> dict[str, Any]:
        """Return what an export needs, beside its columns, to reproduce the scores."""
        return {}


def select_states(states: Tensor, state_dims: tuple[int, ...], indices: Sequence[int]) -> Tensor:
    """Return the columns of the concatenated `states` that belong to the states at the increasing `indices`."""
    if len(indices) == len(state_dims):
        return states
    all_states = states.split(list(state_dims), 1)
    return torch.cat([all_states[index] for index in indices], 1)


class NodeStatistic(NamedTuple):
    """A number per node that the report plots against a degree."""

    name: str
    column: str
    compute: Callable[[np.ndarray], np.ndarray]  # From rows [node_count, width] of `column` to [node_count].
    follows_in_degree: bool
    description: str = ""


def compute_root_mean_square(rows: np.ndarray) -> np.ndarray:
    """Return the root mean square of each row."""
    return np.sqrt(np.square(rows).mean(1))


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """Everything that the rest of the engine knows about one model."""

    config_type: type[ModelConfig]
    # From an instance of `config_type`, the widths of the encoder's states and the graph.
    build: Callable[[Any, tuple[int, ...], Graph], LatentModel]
    # The flat settings whose defaults differ from those for the graph's size.
    get_defaults: Callable[[GraphStatistics], Mapping[str, Any]] = lambda statistics: {}
    # Peak float32 activations and gradients per decoded node, from an instance of `config_type`.
    count_activations: Callable[[Any], int]
    # From rows of a `membership_<n>` column to a boolean array of the same shape.
    membership_rule: Callable[[np.ndarray], np.ndarray] | None = None
    # From rows of `z` to the points that are clustered and plotted.
    clustering_transform: Callable[[np.ndarray], np.ndarray] = lambda positions: positions
    node_statistics: tuple[NodeStatistic, ...] = (NodeStatistic("size of z", "z", compute_root_mean_square, False),)
