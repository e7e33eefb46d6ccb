"""Node features, dense or sparse: their standardization and their linear projection."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.graph.graph import Graph, as_matrix
from dlsm.kernels.aggregate import RaggedIndices, aggregate
from dlsm.kernels.embedding import gather_rows
from dlsm.kernels.linear import project
from dlsm.kernels.types import CSR

STATISTICS_ROW_COUNT = 100_000
SVD_ROW_COUNT = 20_000
MAX_SPARSE_COLUMN_RATIO = 4.0  # Of a sparse column's typical stored value to that of the median column.
SIMILARITY_PAIR_COUNT = 2000
MAX_SIMILARITY_VALUES = 2**24


class FeatureTransform(NamedTuple):
    """Features are used as `(features - shift) * scale`. Sparse features have no shift."""

    scale: Tensor  # float32 [feature_count, 1]
    shift: Tensor | None  # float32 [feature_count]


def project_features(
    features: Tensor | RaggedIndices, node_indices: Tensor, weight: Tensor, shift: Tensor | None = None
) -> Tensor:
    """Return `(features[node_indices] - shift) @ weight`. A node of -1 has all-zero features."""
    if not isinstance(features, RaggedIndices):
        rows = gather_rows(features, node_indices)
        return project(rows if shift is None else rows.sub_(shift * (node_indices[:, None] >= 0)), weight)
    starts = features.starts[node_indices]
    stops = torch.where(node_indices >= 0, features.stops[node_indices], starts)
    return aggregate(weight, features._replace(starts=starts, stops=stops))


def fit_feature_transform(graph: Graph, standardize: bool) -> FeatureTransform:
    """Return a transform to a mean square of 1.

    Dense columns are scaled separately and, with `standardize`, centered. Sparse columns share one scale, so that a
    rare word does not outweigh a common one; with `standardize`, columns of much larger values are shrunk first.
    """
    features = graph.features
    assert features is not None
    if isinstance(features, CSR):
        assert features.weights is not None
        squares = np.square(features.weights, dtype=np.float64)
        square_sums = np.bincount(features.indices, squares, graph.feature_count)
        scale = np.ones(graph.feature_count)
        if standardize and len(squares):
            magnitudes = np.sqrt(square_sums / np.bincount(features.indices, minlength=graph.feature_count).clip(1))
            typical = np.quantile(magnitudes[magnitudes > 0], 0.5, method="lower")
            np.divide(typical, magnitudes, out=scale, where=magnitudes > MAX_SPARSE_COLUMN_RATIO * typical)
        scale /= np.sqrt(square_sums @ scale**2 / (graph.node_count * graph.feature_count)) or 1
        return FeatureTransform(torch.from_numpy(scale).float()[:, None], None)
    sample = features[:: max(1, graph.node_count // STATISTICS_ROW_COUNT)]
    shift = sample.mean(0, dtype=np.float64).astype(np.float32) if standardize else None
    norms = torch.linalg.vector_norm(
        torch.from_numpy(sample if shift is None else sample - shift), dim=0, dtype=torch.float64
    )
    deviations = norms.float() / len(sample) ** 0.5
    inverse_deviations = torch.where(deviations > 0, 1 / deviations, 1)[:, None]
    return FeatureTransform(inverse_deviations, None if shift is None else torch.from_numpy(shift))


def compute_principal_axes(graph: Graph, transform: FeatureTransform, axis_count: int, seed: int) -> Tensor:
    """Return [feature_count, axis_count] leading right singular vectors, scaled to give outputs of about 1.

    Columns beyond the rank of the sampled rows are random.
    """
    from sklearn.utils.extmath import randomized_svd

    sample = _read_transformed_rows(
        graph, transform, np.arange(0, graph.node_count, -(-graph.node_count // SVD_ROW_COUNT))
    )
    _, singular_values, axes = randomized_svd(sample, min(axis_count, *sample.shape), random_state=seed % 2**32)
    root_mean_square = (singular_values @ singular_values / (len(singular_values) * sample.shape[0])) ** 0.5
    weight = torch.randn(graph.feature_count, axis_count, generator=torch.Generator().manual_seed(seed))
    weight /= graph.feature_count**0.5
    weight[:, : len(axes)] = torch.from_numpy(axes.T / (root_mean_square or 1))
    return weight


def measure_feature_homophily(graph: Graph) -> float:
    """Return the AUC with which the cosine of standardized features separates sampled edges from random pairs."""
    from sklearn.metrics import roc_auc_score
    from sklearn.metrics.pairwise import paired_cosine_distances

    random = np.random.default_rng(0)
    pair_count = max(100, min(SIMILARITY_PAIR_COUNT, MAX_SIMILARITY_VALUES // graph.feature_count))
    offsets = random.integers(len(graph.out_edges.indices), size=pair_count)
    sources = np.searchsorted(graph.out_edges.indptr, offsets, "right") - 1
    targets = graph.out_edges.indices[offsets]
    transform = fit_feature_transform(graph, standardize=True)
    source_rows, target_rows = (_read_transformed_rows(graph, transform, nodes) for nodes in (sources, targets))
    edge_distances = paired_cosine_distances(source_rows, target_rows)
    random_distances = paired_cosine_distances(source_rows, target_rows[random.permutation(pair_count)])
    return float(roc_auc_score(np.repeat([0, 1], pair_count), np.concatenate([edge_distances, random_distances])))


def _read_transformed_rows(graph: Graph, transform: FeatureTransform, node_indices: np.ndarray) -> np.ndarray:
    """The result is a SciPy matrix if the features are sparse."""
    assert graph.features is not None
    rows = as_matrix(graph.features, graph.feature_count)[node_indices]
    if transform.shift is not None:
        rows = rows - transform.shift.cpu().numpy()
    scaled = rows * transform.scale.cpu().numpy().T
    return scaled.tocsr() if isinstance(graph.features, CSR) else scaled
