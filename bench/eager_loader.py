"""Batches for the eager baseline from PyG's `LinkNeighborLoader`, which runs on pyg-lib."""

import math

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.loader import LinkNeighborLoader

from bench.eager import make_eager_block
from dlsm.engine.sampling.batch import Batch, SoftmaxTerms, Subgraph, WeightedPairs
from dlsm.engine.training.step import TrainingStep
from dlsm.kernels.csr import find_edge_offsets
from dlsm.kernels.decoder import NegativeBlock
from dlsm.kernels.decoder.formulas import MIN_LOG_PARTITION

OUT_EDGE_TYPE = ("node", "is_target_of", "node")
IN_EDGE_TYPE = ("node", "points_to", "node")


def build_pyg_loader(training_step: TrainingStep, batches: list[Batch], worker_count: int) -> LinkNeighborLoader:
    """Return a loader whose batches have the target edges of `batches`, so that it spends no time choosing them.

    dlsm samples the fanout and then masks a fraction of it; the loader samples only the number that remains.
    """
    graph = training_step.graph.graph
    config = training_step.config
    sources = np.arange(graph.node_count).repeat(np.diff(graph.out_edges.indptr))
    edge_index = torch.from_numpy(np.stack([sources, graph.out_edges.indices]))
    data = HeteroData()
    data["node"].num_nodes = graph.node_count
    data[IN_EDGE_TYPE].edge_index = edge_index
    data[OUT_EDGE_TYPE].edge_index = edge_index.flip(0)
    edge_ids = []
    for batch in batches:
        local_pairs = torch.stack([batch.pairs.sources[0], batch.pairs.targets[0]])[:, batch.pairs.weights[0] > 0]
        pairs = batch.subgraph.node_indices[local_pairs].numpy()
        edge_ids.append(torch.from_numpy(find_edge_offsets(graph.out_edges, *pairs)))
    fanout = max(1, round(config.sampler.fanout * (1 - config.sampler.edge_mask_fraction)))
    return LinkNeighborLoader(
        data,
        [fanout] * len(config.encoder.hidden_dims),
        edge_label_index=(IN_EDGE_TYPE, edge_index),
        batch_sampler=edge_ids,
        transform=BatchTransform(training_step, batches[0]),
        num_workers=worker_count,
    )


class BatchTransform:
    """Converts a sampled subgraph to an eager batch: removes the target edges from its messages, and adds negatives."""

    def __init__(self, training_step: TrainingStep, template: Batch) -> None:
        graph = training_step.graph.graph
        out_edges = graph.out_edges
        self.config = training_step.config
        self.template = template
        self.degrees = training_step.graph.degrees
        values = np.ones(len(out_edges.indices), bool)
        self.adjacency = csr_array((values, out_edges.indices, out_edges.indptr), (graph.node_count, graph.node_count))
        self.is_target = torch.zeros(len(values), dtype=torch.bool)

    def __call__(self, data: HeteroData) -> Batch:
        nodes = data["node"].n_id
        self.is_target[data[IN_EDGE_TYPE].input_id] = True
        all_messages = [
            data[edge_type].edge_index[:, ~self.is_target[data[edge_type].e_id]].flip(0)
            for edge_type in (OUT_EDGE_TYPE, IN_EDGE_TYPE)
        ]
        self.is_target[data[IN_EDGE_TYPE].input_id] = False
        blocks = []
        for row_count in np.cumsum(data["node"].num_sampled_nodes).tolist()[-2::-1]:
            out_messages, in_messages = (messages[:, messages[0] < row_count] for messages in all_messages)
            blocks.append(make_eager_block(out_messages, in_messages, self.degrees[nodes[:row_count]]))

        node_count = blocks[-1].row_count
        encoded_nodes = nodes[:node_count].numpy()
        local_adjacency = self.adjacency[encoded_nodes][:, encoded_nodes]
        sources, targets = data[IN_EDGE_TYPE].edge_label_index
        is_reciprocal = local_adjacency[targets.numpy().astype(np.int32), sources.numpy().astype(np.int32)]
        reverse_weights = torch.where(torch.from_numpy(is_reciprocal), 0.0, self.config.loss.reverse_weight)
        weights = torch.stack([torch.ones(len(sources)), reverse_weights]) / len(sources)
        local_edges = (torch.from_numpy(endpoints).long() for endpoints in local_adjacency.tocoo().coords)
        pairs = WeightedPairs(torch.stack([sources, targets]), torch.stack([targets, sources]), weights)
        node_weights = torch.full((node_count,), 1 / node_count)
        softmax = SoftmaxTerms(pairs.sources.flatten(), torch.cat([weights.flatten(), node_weights])[None])
        return self.template._replace(
            subgraph=Subgraph(nodes, tuple(blocks)),
            pairs=pairs,
            negatives=self._sample_negatives(node_count, *local_edges),
            node_weights=node_weights,
            softmax=softmax if self.template.softmax else None,
        )

    def _sample_negatives(self, node_count: int, sources: Tensor, targets: Tensor) -> NegativeBlock:
        row_count = self.template.negatives.row_count
        column_count = min(self.template.negatives.columns.shape[1], node_count)
        block_count = -(-node_count // row_count)
        columns = torch.randperm(node_count)[
            torch.arange(block_count * column_count).view(block_count, -1) % node_count
        ]
        node_columns = torch.full((block_count, node_count), -1)
        node_columns.scatter_(1, columns, torch.arange(column_count).expand(block_count, -1))
        self_loops = torch.arange(node_count)
        sources = torch.cat([sources, self_loops])
        edge_columns = node_columns[sources // row_count, torch.cat([targets, self_loops])]
        weight = self.config.loss.negative_weight / (node_count * column_count)
        included, excluded = (-math.log(column_count), MIN_LOG_PARTITION) if self.template.softmax else (weight, 0)
        values = torch.full((block_count * row_count, column_count), included)
        values[node_count:] = excluded
        values[sources[edge_columns >= 0], edge_columns[edge_columns >= 0]] = excluded
        values = values.view(block_count, row_count, column_count)
        block = NegativeBlock(row_count, torch.full((node_count,), weight), columns, torch.ones(columns.shape))
        return block._replace(log_weights=values) if self.template.softmax else block._replace(pair_weights=values)
