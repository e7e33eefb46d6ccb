"""Approximate search by the embedding: a faiss inverted file over `inference.search_vectors`, rescored exactly.

The norms of those vectors vary too much for faiss to cluster them by inner product. The cells are therefore k-means
clusters of the positions, and a query probes the cells whose mean vector has the highest inner product with it.
The index is not stored, since it is a deterministic function of the embeddings and takes linear time to build.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.inference.scoring import CHUNK_NODE_COUNT, EmbeddingScorer
from dlsm.engine.inference.search_vectors import (
    SearchTransform,
    compute_item_vectors,
    compute_query_vectors,
    fit_search_transform,
)
from dlsm.engine.retrieval.candidates import Candidates
from dlsm.engine.retrieval.filters import QueryBatch
from dlsm.kernels.linear import project

if TYPE_CHECKING:
    import faiss

MIN_INDEXED_NODE_COUNT = 2**15  # Exact search among fewer nodes is as fast as the index.
MIN_CELL_SIZE = 128  # Mean nodes in a cell. It grows in a large graph, where choosing the cells would dominate.
CELLS_PER_ROOT = 6  # At most this times the square root of the node count.
SAMPLES_PER_CLUSTER = 64
CLUSTERING_ITERATION_COUNT = 4
ASSIGNMENT_ROW_COUNT = 2**12
PROBE_COUNT = 4
PROBE_ROW_COUNT = 2**8  # Their products with all cells stay in the cache.
TRANSFORM_SAMPLE_COUNT = 2**12
CLUSTERING_SEED = 0


def assign_cells(positions: Tensor) -> Tensor:
    """Return the int64 cell of each row of `positions`. Cells are numbered from 0, and none is empty.

    k-means runs on two levels, so a node is compared with about twice the square root of the number of cells.
    """
    random = np.random.default_rng(CLUSTERING_SEED)
    cell_count = min(math.ceil(len(positions) / MIN_CELL_SIZE), CELLS_PER_ROOT * math.isqrt(len(positions)))
    groups = cluster_points(positions, math.isqrt(cell_count), random)
    cells = torch.empty_like(groups)
    first_cell = 0
    for members in filter(len, groups.argsort(stable=True).split(groups.bincount().tolist())):
        count = math.ceil(cell_count * len(members) / len(positions))
        cells[members] = first_cell + cluster_points(positions.index_select(0, members), count, random)
        first_cell += count
    return cells.unique(return_inverse=True)[1]


class IndexSearch:
    """A `CandidateGenerator` for one direction, on the CPU. The first search indexes the nodes `partners`."""

    def __init__(self, scorer: EmbeddingScorer, incoming: bool, partners: range) -> None:
        self._scorer = scorer
        self._partners = partners
        self._node_count = len(scorer.isolated_mask)
        self._compute_search_vectors = compute_item_vectors if incoming else compute_query_vectors
        self._compute_indexed_vectors = compute_query_vectors if incoming else compute_item_vectors

    def generate_candidates(self, batch: QueryBatch, count: int) -> Candidates:
        """See `CandidateGenerator`. A list is short if the filters reject more than half of the index's results."""
        import faiss

        faiss.omp_set_num_threads(torch.get_num_threads())
        vectors = self._compute_search_vectors(self._scorer.read_inputs(batch.node_indices), self._transform)
        index, cell_vectors = self._index
        # faiss's own choice of cells takes three times as long.
        probes = [project(chunk, cell_vectors).topk(index.nprobe) for chunk in vectors.split(PROBE_ROW_COUNT)]
        products, cells = (torch.cat(tensors).numpy() for tensors in zip(*probes, strict=True))
        # faiss's type stubs describe the C++ method, not the Python wrapper that replaces it.
        _, node_indices = cast(Any, index).search_preassigned(vectors.numpy(), 2 * count, cells, products)
        node_indices[node_indices >= 0] += self._partners.start
        node_indices = batch.filter_candidates(node_indices.astype(np.int32))
        return Candidates.from_scorer(self._scorer, batch, node_indices).select_top(count)

    @cached_property
    def _transform(self) -> SearchTransform:
        stride = max(1, self._node_count // TRANSFORM_SAMPLE_COUNT)
        return fit_search_transform(self._scorer.read_inputs(np.arange(0, self._node_count, stride)))

    @cached_property
    def _index(self) -> tuple["faiss.IndexIVF", Tensor]:
        """The inverted file, and the mean vectors of its cells as `[width, cell_count]`."""
        import faiss
        from faiss.contrib.ivf_tools import add_preassigned

        cells = assign_cells(self._scorer.read_inputs(slice(self._partners.start, self._partners.stop)).position)
        sizes = cells.bincount()
        width = self._compute_indexed_vectors(self._scorer.read_inputs(slice(0, 1)), self._transform).shape[1]
        index = faiss.IndexIVFFlat(faiss.IndexFlatIP(width), width, len(sizes), faiss.METRIC_INNER_PRODUCT)
        index.is_trained = True
        index.nprobe = min(PROBE_COUNT, len(sizes))
        sums = torch.zeros(len(sizes), width)
        for start in range(0, len(cells), CHUNK_NODE_COUNT):
            rows = slice(start, start + CHUNK_NODE_COUNT)
            nodes = self._partners[rows]
            inputs = self._scorer.read_inputs(slice(nodes.start, nodes.stop))
            vectors = self._compute_indexed_vectors(inputs, self._transform).contiguous()
            sums.index_add_(0, cells[rows], vectors)
            add_preassigned(index, vectors.numpy(), cells[rows].numpy())
        return index, (sums / sizes[:, None]).T.contiguous()


def cluster_points(points: Tensor, count: int, random: np.random.Generator) -> Tensor:
    """Fit `count` centroids to a sample by Lloyd's algorithm, and return the index of each point's nearest one."""
    samples = points[random.choice(len(points), min(len(points), SAMPLES_PER_CLUSTER * count), replace=False)]
    centroids = samples[:count]
    for _ in range(CLUSTERING_ITERATION_COUNT):
        clusters = _find_nearest_centroids(samples, centroids)
        sizes = clusters.bincount(minlength=count)[:, None]
        sums = torch.zeros_like(centroids).index_add_(0, clusters, samples)
        centroids = torch.where(sizes > 0, sums / sizes, centroids)
    return _find_nearest_centroids(points, centroids)


def _find_nearest_centroids(points: Tensor, centroids: Tensor) -> Tensor:
    center = centroids.mean(0)  # Subtracting it limits cancellation.
    centered = centroids - center
    weight = -2 * centered.T
    bias = centered.square().sum(1) - center @ weight
    return torch.cat([project(chunk, weight, bias).min(1).indices for chunk in points.split(ASSIGNMENT_ROW_COUNT)])
