"""Encoding of a whole graph with all of its messages, one layer and one chunk of nodes at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.artifacts.embedding_store import MANIFEST, VERSION
from dlsm.engine.artifacts.model_store import TABLE_ARRAY, load_table_shard
from dlsm.engine.artifacts.run_directory import EMBEDDINGS_DIRECTORY, MODEL_DIRECTORY, RunDirectory
from dlsm.engine.artifacts.sharded_array import open_shard_writer
from dlsm.engine.graph.device_graph import DeviceGraph, list_graph_array_bytes
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.message_block import MessageBlock
from dlsm.engine.models.base import Columns
from dlsm.engine.models.encoder import NodeInputs
from dlsm.engine.models.model import Model
from dlsm.engine.models.normalization import ColumnMeanAccumulator
from dlsm.engine.runtime.device import MemoryPlacement, plan_memory_placement
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.runtime.exchange import RowSharding

CHUNK_NODE_COUNTS = {"cpu": 2**11, "cuda": 2**17}
FETCHED_ROWS_PER_NODE = 32  # Bounds a chunk's neighbors when they are fetched from other ranks. A list is never cut.


class LayerwiseEncoder:
    """Each rank holds the rows of every layer that `sharding` assigns to it, and fetches neighbors by chunk."""

    def __init__(self, model: Model, graph: Graph, sharding: RowSharding) -> None:
        self.model = model.eval()
        self.encoder = model.encoder
        self.sharding = sharding
        state_bytes = 8 * sharding.row_count * sum(self.encoder.state_dims[: len(self.encoder.layers)])
        byte_counts = {"graph": sum(list_graph_array_bytes(graph)), "encoder's states": state_bytes}
        graph_placement, self.state_placement = plan_memory_placement(sharding.device, byte_counts)
        self.graph = DeviceGraph(graph, graph_placement)

    @torch.no_grad()
    def encode_nodes(self, table_shard: Tensor | None, node_range: slice) -> Iterator[tuple[slice, Columns]]:
        """Yield consecutive chunks of `node_range` with their unnormalized posterior means. This is a collective.

        At least one chunk is yielded, and chunks may be empty.
        """
        layers = self.encoder.layers
        if table_shard is not None and self.graph.features is None:
            states = [table_shard]
        else:
            states = [self._compute_state(0, partial(self._embed_inputs, table_shard))]
        for depth, layer in enumerate(layers):
            messages = states[-1]
            if layer.scales_messages:
                messages = self._compute_state(depth, partial(self._scale_messages, depth, messages))
            if depth + 1 < len(layers):
                states.append(self._compute_state(depth + 1, partial(self._apply_layer, depth, messages)))

        for chunk in self._split_nodes(node_range):
            node_indices = self.graph.node_indices[chunk]
            degrees = self.graph.degrees[chunk]
            chunk_states = [self.sharding.gather_rows(state, node_indices) for state in states]
            chunk_states.append(self._apply_layer(len(layers) - 1, messages, chunk))
            nodes = NodeInputs(node_indices, None, self.graph.degrees, self.graph.features)
            concatenated = self.encoder.concatenate_states(chunk_states, nodes, degrees)
            if not self.graph.graph.is_training_split:
                # Nodes without any edge in the input are indistinguishable, so they get no offset of their own.
                node_indices = torch.where(degrees.sum(1) > 0, node_indices, -1)
            yield chunk, self.model.latent.infer(concatenated, node_indices)

    def _embed_inputs(self, table_shard: Tensor | None, chunk: slice) -> Tensor:
        table_rows = None if table_shard is None else self._read_owned_rows(table_shard, chunk)
        node_indices = self.graph.node_indices[chunk].contiguous()
        return self.encoder.embed_inputs(NodeInputs(node_indices, table_rows, self.graph.degrees, self.graph.features))

    def _scale_messages(self, depth: int, state: Tensor, chunk: slice) -> Tensor:
        return self.encoder.layers[depth].scale_messages(self._read_owned_rows(state, chunk), self.graph.degrees[chunk])

    def _apply_layer(self, depth: int, messages: Tensor, chunk: slice) -> Tensor:
        block = self.graph.build_full_block(chunk)
        inputs, (self_lists, out_lists, in_lists) = self.sharding.localize_lists(
            messages, [block.self_lists, block.out_lists, block.in_lists]
        )
        return self.encoder.layers[depth](inputs, MessageBlock(self_lists, out_lists, in_lists, block.degrees))

    def _read_owned_rows(self, shard: Tensor, chunk: slice) -> Tensor:
        return shard[self.sharding.get_local_rows(chunk)].to(self.sharding.device)

    def _compute_state(self, depth: int, compute_rows: Callable[[slice], Tensor]) -> Tensor:
        state = self.state_placement.allocate_pageable_tensor(self.sharding.row_count, self.encoder.state_dims[depth])
        for chunk in self._split_nodes(self.sharding.owned_nodes):
            state[self.sharding.get_local_rows(chunk)] = compute_rows(chunk)
        return state

    def _split_nodes(self, nodes: slice) -> list[slice]:
        """Return equally many chunks on all ranks, each bounded in nodes and, with several ranks, in neighbors."""
        distributed = self.sharding.distributed
        chunk_node_count = CHUNK_NODE_COUNTS[self.sharding.device.type]
        indices = range(self.graph.node_count)[nodes]
        bounds = {0, *range(0, len(indices), chunk_node_count)}
        if distributed.is_distributed and len(indices):
            neighbor_totals = self.graph.degrees[nodes].sum(1).double().cumsum(0).cpu().numpy()
            limits = np.arange(0, neighbor_totals[-1], FETCHED_ROWS_PER_NODE * chunk_node_count)
            bounds.update(np.searchsorted(neighbor_totals, limits).tolist())
        chunk_count = distributed.all_reduce_max(len(bounds), self.sharding.device)
        padded_bounds = sorted(bounds) + [len(indices)] * (chunk_count + 1 - len(bounds))
        chunks = (indices[start:stop] for start, stop in pairwise(padded_bounds))
        return [slice(chunk.start, chunk.stop, chunk.step) for chunk in chunks]


def write_embeddings(run: RunDirectory, model: Model, table_shard: Tensor | None, sharding: RowSharding) -> None:
    """Encode every node with all edges of the input and store the columns. Each rank writes one range of rows."""
    distributed = sharding.distributed
    row_range = distributed.get_partition(run.graph.node_count)
    accumulator = ColumnMeanAccumulator(model.latent.normalized_columns, run.graph.node_count)
    if distributed.is_rank_zero:
        run.storage.remove(EMBEDDINGS_DIRECTORY)
    distributed.barrier()
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(open_shard_writer(run.storage, EMBEDDINGS_DIRECTORY, name, row_range, (dim,)))
            for name, dim in model.latent.output_dims.items()
        }
        for _, columns in LayerwiseEncoder(model, run.graph, sharding).encode_nodes(table_shard, row_range):
            accumulator.add_chunk(columns)
            for name, append_rows in writers.items():
                append_rows(columns[name].contiguous().cpu().numpy())
    divisors = {name: mean.tolist() for name, mean in accumulator.compute_means(distributed).items()}
    distributed.barrier()
    if distributed.is_rank_zero:
        metadata = {"model": run.config.model.name, **model.latent.get_metadata()}
        content = {"widths": model.latent.output_dims, "divisors": divisors, "metadata": metadata}
        run.storage.write_manifest(f"{EMBEDDINGS_DIRECTORY}/{MANIFEST}", EMBEDDINGS_DIRECTORY, VERSION, content)


def encode_training_graph(run: RunDirectory, model: Model, device: torch.device, node_indices: np.ndarray) -> Columns:
    """Return the normalized decoder columns of the sorted `node_indices`, encoded with the training edges only."""
    graph = run.split.train
    sharding = RowSharding(graph.node_count, DistributedContext(), device)
    table = None
    if run.config.encoder.use_embedding_table:
        shape = graph.node_count, run.config.encoder.input_dim
        (placement,) = plan_memory_placement(device, {"embedding table": 4 * shape[0] * shape[1]})
        table = placement.allocate_tensor(*shape)
        load_table_shard(run, MODEL_DIRECTORY, TABLE_ARRAY, table, sharding)

    accumulator = ColumnMeanAccumulator(model.latent.normalized_columns, graph.node_count)
    selected = {
        name: MemoryPlacement(device).allocate_pageable_tensor(len(node_indices), model.latent.output_dims[name])
        for name in model.latent.decoded_columns
    }
    for chunk, columns in LayerwiseEncoder(model, graph, sharding).encode_nodes(table, slice(0, graph.node_count)):
        accumulator.add_chunk(columns)
        # Bounds of another dtype would make NumPy convert all of `node_indices` for every chunk.
        start, stop = np.searchsorted(node_indices, np.array([chunk.start, chunk.stop], node_indices.dtype))
        chunk_rows = torch.from_numpy(node_indices[start:stop] - chunk.start).to(device)
        for name, rows in selected.items():
            rows[start:stop] = columns[name].index_select(0, chunk_rows)
    for name, mean in accumulator.compute_means(sharding.distributed).items():
        selected[name] /= mean
    return selected
