"""What several ranks must agree with: one process that takes all their batches, or encodes the whole graph."""

import numpy as np
import torch

from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.model_store import load_model, load_table_rows
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.graph.device_graph import DeviceGraph
from dlsm.engine.models.embedding_table import SQUARED_GRADIENT_DECAY
from dlsm.engine.models.encoder import NodeInputs
from dlsm.engine.runtime.device import MemoryPlacement
from dlsm.kernels.bucketize import pack_rows, unpack_rows
from dlsm.kernels.embedding import update_rows
from tests.support.graphs import make_training_step

LEARNING_RATES = torch.tensor([0.01, 0.3])


def copy_state(step):
    table = step.state.embedding_table
    tensors = {
        "weights": step.state.optimizer.weights,
        "first_moment": step.state.optimizer.first_moment,
        "values": table.values,
        "squared_gradient_sums": table.squared_gradient_sums,
    }
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def step_as_rank(distributed, graph, device, settings):
    step = make_training_step(graph, device, distributed, **settings)
    step.update_weights(step.prepare_inputs(step.derive_seeds(0).to(device)), LEARNING_RATES.to(device))
    return copy_state(step)


def round_to_int8(rows):
    indices = torch.arange(len(rows), dtype=torch.int32, device=rows.device)
    return unpack_rows(pack_rows(rows, indices), indices, rows.shape[1])


def step_in_one_process(graph, device, world_size, settings, transmit=round_to_int8):
    """Take one step on the mean loss of the ranks' batches, with `transmit` applied to rows and their gradients.

    Returns the state, and the set of nodes in each batch.
    """
    step = make_training_step(graph, device, **settings)
    table = step.state.embedding_table
    optimizer = step.state.optimizer
    dense_gradient = torch.zeros_like(optimizer.weights)
    table_gradient = torch.zeros_like(table.values)
    node_sets = []
    for rank in range(world_size):
        batch = step.sampler.sample_batch(step.sampler.derive_seeds(0, rank, world_size).to(device))
        nodes = batch.subgraph.node_indices.long()
        is_valid = nodes >= 0
        rows = transmit(table.values[nodes] * is_valid[:, None]).requires_grad_()
        loss = step.compute_loss(step.state.model, batch, rows) / world_size
        *gradients, row_gradients = torch.autograd.grad(loss, [*optimizer.parameters, rows], materialize_grads=True)
        dense_gradient += torch.cat([gradient.reshape(-1) for gradient in gradients])
        table_gradient.index_add_(0, nodes[is_valid], transmit(row_gradients)[is_valid])
        node_sets.append(set(nodes[is_valid].tolist()))
    dense_rate, table_rate = LEARNING_RATES.to(device)
    optimizer.apply_gradient(dense_gradient, dense_rate)
    nodes = torch.tensor(sorted(set.union(*node_sets)), device=device)
    update_rows(
        table.values, table.squared_gradient_sums, nodes, table_gradient[nodes], table_rate, SQUARED_GRADIENT_DECAY
    )
    return copy_state(step), node_sets


def interleave_shards(shards):
    """Return the array whose row i is row `i // len(shards)` of shard `i % len(shards)`."""
    array = np.empty((sum(map(len, shards)), *shards[0].shape[1:]), shards[0].dtype)
    for rank, shard in enumerate(shards):
        array[rank :: len(shards)] = shard
    return array


def assert_same_step(rank_states, expected):
    for state in rank_states:
        np.testing.assert_array_equal(state["weights"], rank_states[0]["weights"])
        scale = np.abs(expected["first_moment"]).max()
        np.testing.assert_allclose(state["first_moment"], expected["first_moment"], rtol=1e-3, atol=1e-5 * scale)
    # Sums in another order can move a gradient to the next int8 code, which is 1/127 of its row's largest value.
    squared_sums = interleave_shards([state["squared_gradient_sums"] for state in rank_states])
    values = interleave_shards([state["values"] for state in rank_states])
    assert np.isclose(squared_sums, expected["squared_gradient_sums"], rtol=2e-3, atol=1e-25).mean() > 0.995
    assert np.isclose(values, expected["values"], atol=2e-3).mean() > 0.999
    np.testing.assert_allclose(values, expected["values"], atol=0.05)


@torch.no_grad()
def assert_embeddings_match_full_encoding(location, device="cpu"):
    """Compare the stored embeddings with one forward pass over the whole graph."""
    run = RunDirectory(location)
    model = load_model(run, torch.device(device))
    graph = DeviceGraph(run.graph, MemoryPlacement(torch.device(device)))
    table = None
    if run.config.encoder.use_embedding_table:
        table = load_table_rows(run, np.arange(graph.node_count)).to(device)
    blocks = (graph.build_full_block(slice(None)),) * len(model.encoder.layers)
    states = model.encoder(NodeInputs(graph.node_indices, table, graph.degrees, graph.features), blocks)
    columns = model.latent.infer(states, torch.where(graph.degrees.sum(1) > 0, graph.node_indices, -1))
    for name, column in columns.items():
        expected = column / column.mean(0) if name in model.latent.normalized_columns else column
        actual = EmbeddingStore(run).read(name, slice(0, graph.node_count))
        np.testing.assert_allclose(actual, expected.cpu().numpy(), rtol=1e-4, atol=1e-4)
