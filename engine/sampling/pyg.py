"""Neighbor sampling for PyG's `LinkLoader` and `NodeLoader`, without pyg-lib."""

import hashlib
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.data import Data
from torch_geometric.sampler import BaseSampler, EdgeSamplerInput, NegativeSampling, NodeSamplerInput, SamplerOutput

from dlsm.engine.errors import DlsmError
from dlsm.kernels import sampling
from dlsm.kernels.csr import list_sampled_edges
from dlsm.kernels.random import derive_seed
from dlsm.kernels.types import CSR, SeedIndex

MAX_FANOUT = 1024
NO_EDGE_MASK = sampling.EdgeMask(threshold=0, undirected=False)
MAX_REJECTION_ROUNDS = 24
MAX_ROUND_SAMPLE_COUNT = 2**20
REPEAT_TABLE_SIZE = 2**20
INCOMING_BY_DIRECTION = {"in": (True,), "out": (False,), "both": (True, False)}


class NeighborSampler(BaseSampler):
    """Samples up to `num_neighbors[h]` edges for each new node at hop h.

    A batch's labeled pairs are never among its edges, nor are their reverses if every edge of `data` has one.
    Negatives are never edges or self-loops.

    A batch depends only on the sampler's seed, its inputs, and how often those inputs were sampled before, so it is
    the same for any `num_workers`. The constructor takes the seed from torch's global generator.

    Args:
        data: A homogeneous graph with `edge_index`.
        num_neighbors: The fanout of each hop, from 1 to 1,024.
        direction: Whether to sample a node's incoming edges, as PyG does, its outgoing edges, or that many of each.

    Raises:
        DlsmError: An argument is invalid.
    """

    def __init__(
        self, data: Data, num_neighbors: Sequence[int], direction: Literal["in", "out", "both"] = "in"
    ) -> None:
        if not isinstance(data, Data) or data.edge_index is None or max(data.num_nodes, data.num_edges) >= 2**31:
            raise DlsmError(f"data={data} must be a homogeneous Data with edge_index and under 2³¹ nodes and edges.")
        if not all(1 <= fanout <= MAX_FANOUT for fanout in num_neighbors):
            raise DlsmError(f"num_neighbors={num_neighbors} must have a number from 1 to {MAX_FANOUT} for each hop.")
        if direction not in INCOMING_BY_DIRECTION:
            raise DlsmError(f"direction={direction!r} must be one of {', '.join(INCOMING_BY_DIRECTION)}.")
        self.node_count = data.num_nodes
        self.fanouts = list(num_neighbors)
        edge_index = self._convert_nodes(data.edge_index)
        edge_keys = np.unique(_pack_pairs(edge_index))
        self.is_undirected = np.array_equal(edge_keys, np.unique(_pack_pairs(edge_index.flip(0))))
        sorted_sources = torch.from_numpy(edge_keys >> 32)
        self.out_edges = CSR(self._compute_indptr(sorted_sources), torch.from_numpy(edge_keys.astype(np.int32)))
        self.adjacencies = [
            self._build_adjacency(edge_index, incoming) for incoming in INCOMING_BY_DIRECTION[direction]
        ]
        self.seed = int(torch.randint(2**62, ()))
        # An array, so that each loader worker gets its own copy: pickling a tensor moves it to shared memory.
        self._scratch = sampling.allocate_relabel_scratch(self.node_count, torch.device("cpu")).numpy()
        # Shared on purpose, and indexed by the hash of a batch's inputs: any worker may get a batch's next repetition.
        self._repeat_counts = torch.zeros(REPEAT_TABLE_SIZE, dtype=torch.int32).share_memory_()

    def sample_from_nodes(self, index: NodeSamplerInput) -> SamplerOutput:
        """Sample the neighborhood of `index.node`, which come first among the output's nodes."""
        nodes = self._convert_nodes(index.node, index.time)
        output = self._sample_hops(nodes, np.empty(0, np.int64), self._derive_batch_seed(nodes, index.input_id))
        output.metadata = (index.input_id, None)
        return output

    def sample_from_edges(self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None) -> SamplerOutput:
        """Sample negatives for the pairs of `index`, and the neighborhood of all endpoints."""
        pairs = self._convert_nodes(torch.stack([index.row, index.col]), index.time)
        batch_seed = self._derive_batch_seed(pairs, index.input_id)
        pair_count = pairs.shape[1]
        labels = index.label
        if neg_sampling:
            with torch.random.fork_rng(devices=[]):  # `NegativeSampling.sample` takes no generator.
                torch.default_generator.manual_seed(batch_seed)
                pairs = torch.cat([pairs, self._sample_negatives(pairs, neg_sampling)], 1)
            labels = torch.ones(pair_count) if labels is None else labels
            labels = torch.cat([labels, labels.new_zeros(pairs.shape[1] - pair_count, *labels.shape[1:])])
        seed_nodes, local_pairs = self._relabel_nodes(pairs.new_empty(0), pairs)
        local_pairs = local_pairs.long()
        output = self._sample_hops(seed_nodes, self._compute_excluded_keys(local_pairs[:, :pair_count]), batch_seed)
        if neg_sampling and neg_sampling.is_triplet():
            negative_targets = local_pairs[1, pair_count:].view(pair_count, -1).squeeze(1)
            output.metadata = (index.input_id, *local_pairs[:, :pair_count], negative_targets, None)
        else:
            output.metadata = (index.input_id, local_pairs, labels, None)
        return output

    def _derive_batch_seed(self, nodes: Tensor, input_ids: Tensor | None) -> int:
        digest = hashlib.sha256(nodes.numpy())
        if input_ids is not None:
            digest.update(input_ids.cpu().contiguous().numpy())
        input_hash = int.from_bytes(digest.digest()[:8])
        repeat_counts = self._repeat_counts.numpy()
        repeat_counts[input_hash % REPEAT_TABLE_SIZE] += 1
        return derive_seed(self.seed, input_hash, int(repeat_counts[input_hash % REPEAT_TABLE_SIZE]))

    def _convert_nodes(self, nodes: Tensor, time: Tensor | None = None) -> Tensor:
        if time is not None:
            raise DlsmError("Temporal sampling is not supported: omit the time arguments, or use PyG's own sampler.")
        if nodes.numel() and not 0 <= nodes.min() <= nodes.max() < self.node_count:
            raise DlsmError(
                f"Node indices span {int(nodes.min())} to {int(nodes.max())}, which is outside 0 to "
                f"{self.node_count - 1}; check the indices and num_nodes."
            )
        return nodes.to("cpu", torch.int32).as_subclass(Tensor).contiguous()

    def _relabel_nodes(self, existing_nodes: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        return sampling.relabel(existing_nodes, nodes, self.node_count, torch.from_numpy(self._scratch))

    def _compute_indptr(self, rows: Tensor) -> Tensor:
        return pad(rows.bincount(minlength=self.node_count).cumsum(0), (1, 0))

    def _build_adjacency(self, edge_index: Tensor, incoming: bool) -> tuple[CSR, CSR]:
        """Return each node's neighbors, and the same rows holding the edges' columns in `edge_index`."""
        rows, neighbors = edge_index.flip(0) if incoming else edge_index
        order = rows.argsort(stable=True)
        indptr = self._compute_indptr(rows)
        return CSR(indptr, neighbors[order], incoming=incoming), CSR(indptr, order.int(), incoming=incoming)

    def _compute_excluded_keys(self, pairs: Tensor) -> np.ndarray:
        return np.sort(_pack_pairs(torch.cat([pairs, pairs.flip(0)], 1) if self.is_undirected else pairs))

    def _sample_hops(self, nodes: Tensor, excluded_keys: np.ndarray, batch_seed: int) -> SamplerOutput:
        """`excluded_keys` are the sorted keys of pairs of local indices among the seed nodes `nodes`."""
        seeds = torch.full((len(SeedIndex),), batch_seed)
        node_counts = [len(nodes)]
        edge_chunks = [np.empty((3, 0), np.int64)]
        hop_offsets = [0]
        frontier_start = 0
        for fanout in self.fanouts:
            frontier = nodes[frontier_start:]
            for adjacency, edge_ids in self.adjacencies:
                # The same seeds select the same entries of both CSRs.
                neighbors = sampling.sample_neighbors(adjacency, frontier, seeds, NO_EDGE_MASK, fanout)
                sampled_ids = sampling.sample_neighbors(edge_ids, frontier, seeds, NO_EDGE_MASK, fanout).nodes.numpy()
                nodes, local_indices = self._relabel_nodes(nodes, neighbors.nodes)
                local_lists = CSR(neighbors.indptr.numpy(), local_indices.numpy(), incoming=adjacency.incoming)
                edges = list_sampled_edges(local_lists, sampled_ids, frontier_start, node_counts[0], excluded_keys)
                edge_chunks.append(edges)
            frontier_start += len(frontier)
            node_counts.append(len(nodes) - frontier_start)
            hop_offsets.append(sum(chunk.shape[1] for chunk in edge_chunks))
        edges = np.concatenate(edge_chunks, 1)
        if len(self.adjacencies) == 2:  # An edge can be sampled from both of its endpoints.
            first_occurrences = np.sort(np.unique(edges[2], return_index=True)[1])
            edges = edges[:, first_occurrences]
            hop_offsets = np.searchsorted(first_occurrences, hop_offsets).tolist()
        edge_counts = np.diff(hop_offsets).tolist()
        return SamplerOutput(
            nodes.long(), *torch.from_numpy(edges), num_sampled_nodes=node_counts, num_sampled_edges=edge_counts
        )

    def _sample_negatives(self, pairs: Tensor, neg_sampling: NegativeSampling) -> Tensor:
        """Rejection sampling. Triplets keep their sources; the attempts per missing negative double in each round."""
        negatives = pairs.new_empty(2, math.ceil(pairs.shape[1] * neg_sampling.amount))
        missing = torch.arange(negatives.shape[1])
        labeled_keys = self._compute_excluded_keys(pairs)
        for round_index in range(MAX_REJECTION_ROUNDS):
            slots = missing.repeat(max(1, min(2**round_index, MAX_ROUND_SAMPLE_COUNT // len(missing))))
            targets = neg_sampling.sample(len(slots), "dst", self.node_count).int()
            if neg_sampling.is_triplet():
                sources = pairs[0, slots // neg_sampling.amount]
            else:
                sources = neg_sampling.sample(len(slots), "src", self.node_count).int()
            candidates = torch.stack([sources, targets])
            is_labeled = torch.from_numpy(np.isin(_pack_pairs(candidates), labeled_keys))
            is_valid = ~is_labeled & (sources != targets) & ~sampling.find_edges(self.out_edges, sources, targets)
            has_valid, first_valid = is_valid.view(-1, len(missing)).max(0)
            negatives[:, missing] = candidates[:, first_valid * len(missing) + torch.arange(len(missing))]
            missing = missing[~has_valid]
            if not len(missing):
                return negatives
        raise DlsmError(
            f"No non-edge was found for {len(missing)} negatives: the graph is nearly complete, or a triplet's source "
            "has an edge to nearly every node. Use neg_sampling='binary' or None."
        )


def _pack_pairs(pairs: Tensor) -> np.ndarray:
    return (pairs[0].long() << 32 | pairs[1].long()).numpy()
