"""One training step, for any device and any number of ranks."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.graph.device_graph import DeviceGraph, list_graph_array_bytes
from dlsm.engine.graph.graph import Graph
from dlsm.engine.models.embedding_table import (
    EmbeddingTable,
    LookupPlan,
    ShardedEmbeddingTable,
    estimate_bucket_capacity,
    list_table_array_bytes,
)
from dlsm.engine.models.loss import LinkPredictionLoss
from dlsm.engine.models.model import Model
from dlsm.engine.models.pyg_layers import EncoderFactory
from dlsm.engine.runtime.device import MemoryPlacement, plan_memory_placement
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.runtime.exchange import RowSharding
from dlsm.engine.sampling.base import Sampler
from dlsm.engine.sampling.batch import Batch
from dlsm.engine.sampling.registry import SAMPLERS
from dlsm.engine.training.optimizer import FlatAdam
from dlsm.engine.training.state import TrainState


class StepInputs(NamedTuple):
    """What a step needs that does not depend on the weights."""

    batch: Batch
    lookup_plan: LookupPlan | None
    loss_weight: Tensor  # float32 scalar: 1 / world_size, or 0 if the lookup is incomplete


class StepTotals(NamedTuple):
    """Sums over one rank's steps."""

    loss: float  # Weighted, so that the sum over ranks is the mean loss.
    edge_count: float
    overflow_count: float


class TrainingStep:
    """A step on N ranks applies the mean gradient of their N batches. It never waits for the device."""

    def __init__(self, config: TrainingConfig, sampler: Sampler, state: TrainState) -> None:
        self.config = config
        self.sampler = sampler
        self.state = state
        self.graph = sampler.graph
        self.device = sampler.graph.device
        self.distributed = state.sharding.distributed
        self.compute_loss = LinkPredictionLoss(config.loss, self.graph)
        self._rank_weight = torch.tensor(1 / self.distributed.world_size, device=self.device)
        self._totals = torch.zeros(len(StepTotals._fields), device=self.device)

    @property
    def bytes_per_step(self) -> float:
        """What one rank sends: the table's exchanges, and its part of a ring all-reduce of the dense gradient."""
        table = self.state.embedding_table
        dense_bytes = 2 * self.state.optimizer.weights.nbytes * (1 - 1 / self.distributed.world_size)
        return dense_bytes + (table.bytes_per_step if table else 0)

    def derive_seeds(self, step: int) -> Tensor:
        """Return the seeds of this rank's batch, on the CPU."""
        return self.sampler.derive_seeds(step, self.distributed.rank, self.distributed.world_size)

    def prepare_inputs(self, seeds: Tensor) -> StepInputs:
        """Sample a batch and plan its lookup. This is no collective, so it may run beside the previous step."""
        batch = self.sampler.sample_batch(seeds)
        blocks = self.state.model.encoder.prepare_blocks(batch.subgraph.blocks)
        batch = batch._replace(subgraph=batch.subgraph._replace(blocks=blocks))
        table = self.state.embedding_table
        plan = table.plan_lookup(batch.subgraph.node_indices) if table else None
        if plan is None or plan.is_complete is None:
            return StepInputs(batch, plan, self._rank_weight)
        # A node without a slot would be read as a zero row, so the whole batch is masked out of the loss.
        torch.maximum(batch.counts[1], 1 - plan.is_complete, out=batch.counts[1])
        return StepInputs(batch, plan, self._rank_weight * plan.is_complete)

    def update_weights(self, inputs: StepInputs, learning_rates: Tensor) -> None:
        """Take the step. `learning_rates` [2] are those of the dense weights and of the table, on the device."""
        batch, plan, loss_weight = inputs
        table = self.state.embedding_table
        parameters = self.state.optimizer.parameters
        table_rows = table.lookup(plan).requires_grad_() if table and plan else None
        loss = self.compute_loss(self.state.model, batch, table_rows)
        leaves = parameters if table_rows is None else [*parameters, table_rows]
        gradients = torch.autograd.grad(loss, leaves, loss_weight, materialize_grads=True)
        if table and plan:
            table.apply_gradients(plan, gradients[-1], learning_rates[1])
        dense_gradient = torch.cat([gradient.reshape(-1) for gradient in gradients[: len(parameters)]])
        self.state.optimizer.apply_gradient(self.distributed.all_reduce_sum(dense_gradient), learning_rates[0])
        self._totals[0].addcmul_(loss.detach(), loss_weight)
        self._totals[1:].add_(batch.counts)

    def collect_totals(self) -> StepTotals:
        """Wait for the device, and return and reset the sums. The loss is NaN if a dense weight is not finite."""
        self._totals[0] += 0 * self.state.optimizer.weights.sum()
        totals = StepTotals(*self._totals.tolist())
        self._totals.zero_()
        return totals


def build_training_step(
    config: TrainingConfig,
    graph: Graph,
    device: torch.device,
    distributed: DistributedContext,
    custom_encoder: EncoderFactory | None = None,
    focus_nodes: np.ndarray | None = None,
) -> TrainingStep:
    """Allocate the graph, the sampler and the state on `device`. The embedding table is left uninitialized."""
    sharding = RowSharding(graph.node_count, distributed, device)
    table_dim = config.encoder.input_dim if config.encoder.use_embedding_table else 0
    byte_counts = {
        "embedding table": sum(list_table_array_bytes(sharding.row_count, table_dim)),
        "graph": sum(list_graph_array_bytes(graph)),
    }
    table_placement, graph_placement = plan_memory_placement(device, byte_counts)
    sampler = SAMPLERS[config.sampler.name](DeviceGraph(graph, graph_placement), config, focus_nodes)
    model = Model(config, graph, custom_encoder)
    model.encoder.fit_feature_transform(graph)
    optimizer = FlatAdam(model.to(device), config.optimizer.weight_decay)
    state = TrainState(
        model=model,
        optimizer=optimizer,
        best_weights=optimizer.weights.clone(),
        sharding=sharding,
        embedding_table=_build_table(sampler, sharding, table_dim, table_placement) if table_dim else None,
    )
    return TrainingStep(config, sampler, state)


def _build_table(sampler: Sampler, sharding: RowSharding, dim: int, placement: MemoryPlacement) -> EmbeddingTable:
    distributed = sharding.distributed
    if not distributed.is_distributed:
        return EmbeddingTable(sharding, dim, placement)
    sample_batches = [subgraph.node_indices for subgraph in sampler.sample_calibration_subgraphs()]
    capacity = estimate_bucket_capacity(sample_batches, sharding.node_count, distributed.world_size)
    return ShardedEmbeddingTable(sharding, dim, placement, distributed.all_reduce_max(capacity, sharding.device))
