import torch

from dlsm.kernels import sampling
from dlsm.kernels.types import CSR, SeedIndex
from tests.kernels.sm90 import NODE_COUNT, make_indices


def launch_kernels():
    nodes = make_indices(NODE_COUNT)
    seeds = make_indices(len(SeedIndex), dtype=torch.int64)
    graph = CSR(make_indices(NODE_COUNT + 1, dtype=torch.int64), nodes)
    order = sampling.EdgeOrder(nodes, graph.indptr)
    for undirected, window_length in (False, 1), (True, 128):
        edge_mask = sampling.EdgeMask(2**23, undirected)
        sampling.sample_edges(graph, order, seeds, edge_mask, 64, window_length)
        sampling.find_masked_edges(nodes, nodes, seeds, edge_mask)
        sampling.sample_neighbors(graph._replace(incoming=undirected), nodes, seeds, edge_mask, 10)
    sampling.sample_nodes(NODE_COUNT, seeds, 100)
    sampling.relabel(nodes, nodes, NODE_COUNT, nodes)
    sampling.find_edges(graph, nodes, nodes)
    sampling.find_edge_weights(graph._replace(weights=nodes.float()), nodes, nodes)
    sampling.build_exclusion_mask(graph, nodes, 256, make_indices(2, 256))
