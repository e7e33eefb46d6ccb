"""Samplers for tests, and their batches as plain lists of graph nodes."""

import torch

from bench.configuration import make_config
from dlsm.engine.graph.device_graph import DeviceGraph
from dlsm.engine.runtime.device import MemoryPlacement
from dlsm.engine.sampling.registry import SAMPLERS

SMALL_BATCHES = {"batch_edges": 64, "fanout": 3, "hidden": (8, 8), "reverse_weight": 0.2}


def make_sampler(graph, device="cpu", pinned=False, **settings):
    config = make_config(graph, **SMALL_BATCHES | settings)
    return SAMPLERS[config.sampler.name](DeviceGraph(graph, MemoryPlacement(torch.device(device), pinned)), config)


def sample_batches(sampler, batch_count):
    return (sampler.sample_batch(sampler.derive_seeds(step).to(sampler.graph.device)) for step in range(batch_count))


def list_pairs(batch, is_reversed=False):
    """Return the target edges, or the reversed ones."""
    rows = slice(1, None) if is_reversed else slice(1)
    sources, targets, weights = (tensor[rows] for tensor in batch.pairs)
    nodes = batch.subgraph.node_indices
    return list(zip(nodes[sources[weights > 0]].tolist(), nodes[targets[weights > 0]].tolist(), strict=True))


def list_messages(batch, lists):
    """Return (receiver, sender) pairs."""
    nodes = batch.subgraph.node_indices.tolist()
    indices = lists.indices.tolist()
    ranges = enumerate(zip(lists.starts.tolist(), lists.stops.tolist(), strict=True))
    return [(nodes[row], nodes[index]) for row, (start, stop) in ranges for index in indices[start:stop] if index >= 0]


def list_negative_pairs(batch):
    """Return the pairs of the negative block that have a positive weight."""
    block = batch.negatives
    nodes = batch.subgraph.node_indices.cpu()
    rows = torch.arange(len(block.row_weights))
    columns = torch.arange(block.columns.shape[1])
    is_excluded = (block.exclusion_mask.cpu()[:, columns // 32] >> columns % 32 & 1).bool()
    weights = block.row_weights.cpu()[:, None] * block.column_weights.cpu()[rows // block.row_count]
    sources, targets = torch.broadcast_tensors(nodes[rows, None], nodes[block.columns.cpu()[rows // block.row_count]])
    is_active = (weights > 0) & ~is_excluded
    return list(zip(sources[is_active].tolist(), targets[is_active].tolist(), strict=True))


def describe_batch(batch):
    """Return everything in a batch except its weights and its padding."""
    nodes = batch.subgraph.node_indices
    blocks = [
        (
            list_messages(batch, block.out_lists),
            list_messages(batch, block.in_lists),
            block.degrees[nodes[: block.row_count] >= 0].round(decimals=2).tolist(),
        )
        for block in batch.subgraph.blocks
    ]
    return nodes[nodes >= 0].tolist(), list_pairs(batch), list_pairs(batch, True), blocks, list_negative_pairs(batch)
