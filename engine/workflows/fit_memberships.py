"""Finding the communities of a trained model on a sample of edges, and fitting its `MembershipReadout` to them."""

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.analysis.modularity import merge_communities
from dlsm.engine.analysis.partition import rank_by_size
from dlsm.engine.graph.csr_builder import get_entry_pairs
from dlsm.engine.models.encoder import NodeInputs
from dlsm.engine.models.membership_readout import MembershipReadout
from dlsm.engine.retrieval.ann import cluster_points
from dlsm.engine.training.step import TrainingStep
from dlsm.kernels.random import RandomStream

MAX_SAMPLED_EDGE_COUNT = 2**13


@torch.no_grad()
def fit_memberships(step: TrainingStep) -> None:
    """Fit the model's read-out, if it has one, in a time that does not grow with the graph. This is a collective."""
    readout = next((each for each in step.state.model.modules() if isinstance(each, MembershipReadout)), None)
    if readout is None:
        return
    random = np.random.default_rng([step.config.seed, RandomStream.COMMUNITIES])
    edge_count = min(step.graph.edge_count, MAX_SAMPLED_EDGE_COUNT)
    edges = get_entry_pairs(step.graph.graph.out_edges, random.choice(step.graph.edge_count, edge_count, replace=False))
    positions = _encode_positions(step, np.concatenate([edges.sources, edges.targets]))
    if step.distributed.is_rank_zero:  # Rounding may differ between machines. The other ranks' buffers are zero.
        _fit_readout(readout, positions, random)
    for buffer in readout.buffers():
        step.distributed.all_reduce_sum(buffer)


def _encode_positions(step: TrainingStep, nodes: np.ndarray) -> Tensor:
    model = step.state.model.eval()
    graph = step.graph
    table = step.state.embedding_table
    (node_indices, blocks), rows = step.sampler.sample_inference_subgraph(torch.from_numpy(nodes).to(graph.device))
    table_rows = step.state.sharding.gather_rows(table.values, node_indices) if table else None
    states = model.encoder(NodeInputs(node_indices, table_rows, graph.degrees, graph.features), blocks)
    return model.latent.infer(states, node_indices[: blocks[-1].row_count])["z"].index_select(0, rows)


def _fit_readout(readout: MembershipReadout, positions: Tensor, random: np.random.Generator) -> None:
    """`positions` are those of the sampled edges' sources, followed by those of their targets."""
    readout.center.copy_(positions.mean(0))
    directions = readout.compute_directions(positions)
    max_count = max(readout.layer_dims)
    clusters = cluster_points(directions.cpu(), min(max_count, len(directions)), random).numpy()
    communities = _merge_endpoint_clusters(clusters, max_count)[clusters]
    opposite_communities = np.roll(communities, len(communities) // 2)
    readout.fit_regression(directions, torch.from_numpy(opposite_communities).to(directions.device))
    readout.set_unions([torch.from_numpy(_merge_endpoint_clusters(communities, dim)) for dim in readout.layer_dims])


def _merge_endpoint_clusters(clusters: np.ndarray, max_count: int) -> np.ndarray:
    """Return the int64 community of each cluster. Communities are numbered from the one with the most endpoints."""
    edge_counts = np.zeros((clusters.max() + 1,) * 2)
    np.add.at(edge_counts, tuple(clusters.reshape(2, -1)), 1)
    merged = merge_communities(edge_counts, max_count)
    return rank_by_size(np.bincount(merged[clusters], minlength=len(merged)))[merged].astype(np.int64)
