"""Sampling in plain Python, one element at a time. See `ops` for the arguments."""

import itertools

import torch
from torch import Tensor

from dlsm.kernels.random import generate_random_bits
from dlsm.kernels.sampling import formulas
from dlsm.kernels.sampling.types import EdgeMask, EdgeOrder, SampledNeighbors
from dlsm.kernels.types import CSR, SeedIndex


def _list_neighbors(adjacency: CSR[Tensor], node: int) -> list[int]:
    return adjacency.indices[adjacency.indptr[node] : adjacency.indptr[node + 1]].tolist() if node >= 0 else []


def _is_masked(edge: tuple[int, int], seeds: Tensor, edge_mask: EdgeMask) -> bool:
    return formulas.is_masked_edge(int(seeds[SeedIndex.EDGE_MASK]), *edge, *edge_mask)


def sample_edges(
    out_edges: CSR[Tensor], order: EdgeOrder, seeds: Tensor, edge_mask: EdgeMask, window_count: int, window_length: int
) -> Tensor:
    """Return the masked edges of each window."""
    edges = [(source, target) for source in order.nodes.tolist() for target in _list_neighbors(out_edges, source)]
    epoch_key = int(seeds[SeedIndex.EPOCH])
    phase = int(seeds[SeedIndex.PHASE])
    sampled_edges = []
    for window in range(window_count):
        start = formulas.compute_window_start(epoch_key, phase, window, window_count, len(edges))
        sampled_edges += [edges[(start + offset) % len(edges)] for offset in range(window_length)]
    masked_edges = [edge for edge in sampled_edges if _is_masked(edge, seeds, edge_mask)]
    return torch.tensor(masked_edges, dtype=torch.int32, device=seeds.device).view(-1, 2)


def sample_nodes(node_count: int, seeds: Tensor, sample_count: int) -> Tensor:
    """Return one node from each stratum."""
    key = int(seeds[SeedIndex.SAMPLING])
    nodes = [
        formulas.sample_stratified_index(generate_random_bits(key, -1 - slot), slot, sample_count, node_count)
        for slot in range(sample_count)
    ]
    return torch.tensor(nodes, dtype=torch.int32, device=seeds.device)


def find_masked_edges(sources: Tensor, targets: Tensor, seeds: Tensor, edge_mask: EdgeMask) -> Tensor:
    """Return whether each edge is masked."""
    edges = zip(sources.tolist(), targets.tolist(), strict=True)
    return torch.tensor([_is_masked(edge, seeds, edge_mask) for edge in edges], dtype=torch.bool, device=seeds.device)


def sample_neighbors(
    adjacency: CSR[Tensor], nodes: Tensor, seeds: Tensor, edge_mask: EdgeMask, fanout: int
) -> SampledNeighbors:
    """Return each node's sampled, unmasked neighbors."""
    key = int(seeds[SeedIndex.SAMPLING]) + int(adjacency.incoming)
    rows = []
    degrees = []
    for node in nodes.tolist():
        neighbors = _list_neighbors(adjacency, node)
        degree = len(neighbors)
        if degree > fanout:
            word = generate_random_bits(key, node)
            neighbors = [
                neighbors[formulas.sample_stratified_index(word, slot, fanout, degree)] for slot in range(fanout)
            ]
        row = []
        for neighbor in neighbors:
            edge = (neighbor, node) if adjacency.incoming else (node, neighbor)
            if not _is_masked(edge, seeds, edge_mask):
                row.append(neighbor)
        rows.append(row)
        degrees.append(formulas.estimate_unmasked_degree(len(row), degree - len(neighbors), edge_mask.threshold))
    return SampledNeighbors(
        seeds.new_tensor([0, *itertools.accumulate(map(len, rows))]),
        nodes.new_tensor(list(itertools.chain.from_iterable(rows))),
        nodes.new_tensor(degrees, dtype=torch.float32),
    )


def relabel(existing_nodes: Tensor, nodes: Tensor, capacity: int, scratch: Tensor) -> tuple[Tensor, Tensor]:
    """Relabel with a dictionary. `scratch` is not used."""
    unique_nodes = existing_nodes.tolist()
    local_indices = {node: index for index, node in enumerate(unique_nodes)} | {-1: -1}
    for node in nodes.tolist():
        if node not in local_indices and len(unique_nodes) < len(existing_nodes) + capacity:
            local_indices[node] = len(unique_nodes)
            unique_nodes.append(node)
    return nodes.new_tensor(unique_nodes), nodes.new_tensor([local_indices.get(node, -1) for node in nodes.tolist()])


def find_edges(out_edges: CSR[Tensor], sources: Tensor, targets: Tensor) -> Tensor:
    """Return whether each pair is an edge, by linear search."""
    pairs = zip(sources.tolist(), targets.tolist(), strict=True)
    return sources.new_tensor(
        [target in _list_neighbors(out_edges, source) for source, target in pairs], dtype=torch.bool
    )


def find_edge_weights(adjacency: CSR[Tensor], rows: Tensor, columns: Tensor) -> Tensor:
    """Return the weight of each entry, or 0, by linear search."""
    assert adjacency.weights is not None
    weights = []
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        neighbors = _list_neighbors(adjacency, row)
        is_edge = column in neighbors
        weights.append(float(adjacency.weights[adjacency.indptr[row] + neighbors.index(column)]) if is_edge else 0)
    return rows.new_tensor(weights, dtype=torch.float32)


def build_exclusion_mask(out_edges: CSR[Tensor], nodes: Tensor, row_count: int, columns: Tensor) -> Tensor:
    """Return the bits of the edges and self-loops."""
    node_list = nodes.tolist()
    word_count = (columns.shape[1] + 31) // 32
    rows = []
    for row, source in enumerate(node_list):
        excluded_targets = {source, *_list_neighbors(out_edges, source)} - {-1}
        words = [0] * word_count
        for column, index in enumerate(columns[row // row_count].tolist()):
            if index >= 0 and node_list[index] in excluded_targets:
                words[column // 32] |= 1 << column % 32
        rows.append(words)
    return nodes.new_tensor(rows, dtype=torch.int64).view(len(nodes), word_count).int()
