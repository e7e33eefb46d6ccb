"""A partition of a run's nodes into communities."""

import math

import numpy as np

from dlsm.engine.analysis.clustering import find_nearest_centers, fit_centers
from dlsm.engine.analysis.memberships import iterate_row_ranges
from dlsm.engine.analysis.modularity import maximize_modularity
from dlsm.engine.artifacts.embedding_store import EmbeddingStore, RowSelection
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.models.registry import get_model_spec
from dlsm.kernels.random import RandomStream

MAX_FITTED_NODE_COUNT = 50_000  # Centers are fitted to a sample, and then every node takes its nearest.
MAX_INITIAL_CLUSTER_COUNT = 256
FITTED_NODES_PER_INITIAL_CLUSTER = 50


def read_positions(store: EmbeddingStore, rows: RowSelection) -> np.ndarray:
    """Return float32 `[row_count, D]`: the points that are clustered and plotted."""
    return get_model_spec(store.metadata["model"]).clustering_transform(store.read("z", rows))


def partition_by_k_means(
    run: RunDirectory, store: EmbeddingStore, cluster_count: int, fitted_nodes: np.ndarray
) -> np.ndarray:
    """Return int32 `[node_count]`: each node's nearest of `cluster_count` centers fitted to `fitted_nodes`."""
    sample = _sample_positions(run, store, fitted_nodes, MAX_FITTED_NODE_COUNT)
    return _assign_to_centers(store, fit_centers(sample, cluster_count, run.config.seed))


def partition_by_modularity(run: RunDirectory, store: EmbeddingStore) -> np.ndarray:
    """Return int32 `[node_count]`: small K-means clusters, refined and merged while the modularity rises."""
    cluster_count = min(2 * math.isqrt(store.node_count), store.node_count, MAX_INITIAL_CLUSTER_COUNT)
    all_nodes = np.arange(store.node_count, dtype=np.int32)
    sample = _sample_positions(run, store, all_nodes, FITTED_NODES_PER_INITIAL_CLUSTER * cluster_count)
    centers = fit_centers(sample, cluster_count, run.config.seed, start_count=1)
    return maximize_modularity(run.graph, _assign_to_centers(store, centers))


def dissolve_small_communities(store: EmbeddingStore, assignments: np.ndarray, min_size: int) -> np.ndarray:
    """Move the nodes of each community below `min_size` to the nearest mean of a remaining one. The largest remains."""
    sizes = np.bincount(assignments)
    is_large = sizes >= min_size
    is_large[sizes.argmax()] = True
    if is_large.all():
        return assignments
    position_sums = np.zeros((len(sizes), store.column_dims["z"]))
    for rows in iterate_row_ranges(store.node_count):
        np.add.at(position_sums, assignments[rows], read_positions(store, rows))
    large_communities = np.flatnonzero(is_large).astype(np.int32)
    centers = position_sums[is_large] / sizes[is_large, None]
    return np.where(is_large[assignments], assignments, large_communities[_assign_to_centers(store, centers)])


def renumber_by_size(assignments: np.ndarray) -> np.ndarray:
    """Number the non-empty communities from 0, in order of decreasing size."""
    return rank_by_size(np.bincount(assignments))[assignments]


def rank_by_size(sizes: np.ndarray) -> np.ndarray:
    """Return the int32 rank of each of `sizes`, where 0 is the largest."""
    return np.argsort(np.argsort(-sizes, kind="stable")).astype(np.int32)


def _sample_positions(run: RunDirectory, store: EmbeddingStore, nodes: np.ndarray, max_count: int) -> np.ndarray:
    if len(nodes) > max_count:
        generator = np.random.default_rng([run.config.seed, RandomStream.COMMUNITIES])
        nodes = np.sort(generator.choice(nodes, max_count, replace=False))
    return read_positions(store, nodes)


def _assign_to_centers(store: EmbeddingStore, centers: np.ndarray) -> np.ndarray:
    row_ranges = iterate_row_ranges(store.node_count)
    return np.concatenate([find_nearest_centers(read_positions(store, rows), centers) for rows in row_ranges])
