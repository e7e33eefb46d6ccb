"""Neighbor sampling against pyg-lib on one thread, from the same seeds. Run it where pyg-lib is installed.

Both sides sample without replacement, expand only the nodes that a hop adds, and relabel the nodes that they reach.
"""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import sampler as pyg
from torch_geometric.data import Data

from bench.inputs import add_graph_arguments, open_graph
from bench.record import print_table
from bench.timing import measure_median_seconds
from dlsm.engine.graph.graph import Graph
from dlsm.engine.sampling.pyg import NO_EDGE_MASK, NeighborSampler
from dlsm.kernels import sampling
from dlsm.kernels.types import CSR, SeedIndex

BATCH_COUNT = 16  # Each has different seed nodes, so that their neighborhoods are not cached.

SampleFunction = Callable[[Tensor], tuple[Tensor, list[Tensor]]]  # Returns the nodes and each hop's neighbors.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_graph_arguments(parser)
    parser.add_argument("--fanout", type=int, nargs="+", default=[10, 10])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1024, 8192], help="nodes that a batch starts from")


def run(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """Print and return one row for each API level and seed count."""
    try:
        import pyg_lib  # noqa: F401
    except ImportError:
        raise SystemExit("This benchmark needs pyg-lib; docs/pyg.md says how to install it.") from None
    thread_count = torch.get_num_threads()
    rows = []
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with open_graph(arguments) as graph:
        for level, (dlsm_system, *pyg_lib_systems) in _build_systems(graph, arguments.fanout).items():
            for seed_count in arguments.seeds:
                seeds = [torch.randperm(graph.node_count)[:seed_count].clone() for _ in range(BATCH_COUNT)]
                dlsm_result = _measure_system(dlsm_system, seeds)
                pyg_lib_result = min(_measure_system(sample, seeds) for sample in pyg_lib_systems)
                if not np.allclose(dlsm_result[1:], pyg_lib_result[1:], rtol=0.05):
                    raise AssertionError(
                        f"The sampled (nodes, edges) differ: dlsm {dlsm_result[1:]}, pyg-lib {pyg_lib_result[1:]}."
                    )
                row = {
                    "level": level,
                    "seeds": seed_count,
                    "dlsm ms": 1000 * dlsm_result[0],
                    "pyg-lib ms": 1000 * pyg_lib_result[0],
                }
                sizes = {
                    "dlsm nodes": dlsm_result[1],
                    "pyg-lib nodes": pyg_lib_result[1],
                    "dlsm edges": dlsm_result[2],
                    "pyg-lib edges": pyg_lib_result[2],
                }
                rows.append(row | {"ratio": pyg_lib_result[0] / dlsm_result[0]} | sizes)
    torch.set_num_threads(thread_count)
    print_table(rows)
    return rows


def _measure_system(sample: SampleFunction, seeds: list[Tensor]) -> tuple[float, int, int]:
    """Return the seconds, node count and edge count of an average batch."""
    sizes = [
        (len(nodes), sum(int((hop_endpoints >= 0).sum()) for hop_endpoints in endpoints))
        for nodes, endpoints in map(sample, seeds)
    ]
    seed_cycle = itertools.cycle(seeds)
    nodes, edges = np.mean(sizes, 0).tolist()
    return measure_median_seconds(lambda: sample(next(seed_cycle)), calls=BATCH_COUNT), round(nodes), round(edges)


def _build_systems(graph: Graph, fanouts: list[int]) -> dict[str, list[SampleFunction]]:
    """Return dlsm and then pyg-lib's variants, of which the fastest is reported, for each API level."""
    from pyg_lib.sampler import neighbor_sample

    in_edges = CSR(torch.from_numpy(graph.in_edges.indptr), torch.from_numpy(graph.in_edges.indices), incoming=True)
    scratch = sampling.allocate_relabel_scratch(graph.node_count, torch.device("cpu"))

    def sample_with_kernels(seed_nodes: Tensor) -> tuple[Tensor, list[Tensor]]:
        nodes = seed_nodes.int()
        frontier_start = 0
        endpoints = []
        seeds = torch.randint(2**32, (len(SeedIndex),))
        for fanout in fanouts:
            neighbors = sampling.sample_neighbors(in_edges, nodes[frontier_start:], seeds, NO_EDGE_MASK, fanout).nodes
            frontier_start = len(nodes)
            nodes, local_indices = sampling.relabel(nodes, neighbors, graph.node_count, scratch)
            endpoints.append(local_indices)
        return nodes, endpoints

    def wrap_operator(dtype: torch.dtype) -> SampleFunction:
        indptr = in_edges.indptr.to(dtype)
        indices = in_edges.indices.to(dtype)

        def sample(seeds: Tensor) -> tuple[Tensor, list[Tensor]]:
            _, endpoints, nodes, *_ = neighbor_sample(indptr, indices, seeds.to(dtype), fanouts, return_edge_id=False)
            return nodes, [endpoints]

        return sample

    def wrap_sampler(sampler: pyg.BaseSampler) -> SampleFunction:
        def sample(seeds: Tensor) -> tuple[Tensor, list[Tensor]]:
            output = sampler.sample_from_nodes(pyg.NodeSamplerInput(None, seeds))
            return output.node, [output.row]

        return sample

    targets = torch.arange(graph.node_count).repeat_interleave(in_edges.indptr.diff())
    data = Data(edge_index=torch.stack([in_edges.indices.long(), targets]), num_nodes=graph.node_count)
    return {
        "neighbor_sample": [sample_with_kernels, wrap_operator(torch.int32), wrap_operator(torch.int64)],
        "PyG sampler, with edge ids": [
            wrap_sampler(NeighborSampler(data, fanouts)),
            wrap_sampler(pyg.NeighborSampler(data, fanouts)),
        ],
    }
