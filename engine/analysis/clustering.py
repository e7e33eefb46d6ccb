"""K-means on positions, and the agreement of clusters with labels."""

import warnings
from typing import TypedDict

import numpy as np

START_COUNT = 10
LARGE_INPUT_START_COUNT = 3
LARGE_INPUT_ROW_COUNT = 10_000


class ClusterScores(TypedDict):
    """The agreement of a partition with labels. Each score is between 0 and 1."""

    macro_f1: float
    micro_f1: float
    nmi: float  # Normalized mutual information.


def fit_centers(positions: np.ndarray, cluster_count: int, seed: int = 0, start_count: int | None = None) -> np.ndarray:
    """Return the K-means centers `[cluster_count, D]` of `positions` `[n, D]`, the best of `start_count` starts."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if start_count is None:
        start_count = START_COUNT if len(positions) <= LARGE_INPUT_ROW_COUNT else LARGE_INPUT_START_COUNT
    # It warns if there are fewer distinct rows than clusters. Callers drop the empty clusters.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(cluster_count, n_init=start_count, random_state=seed % 2**32).fit(positions).cluster_centers_


def find_nearest_centers(positions: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return int32 `[n]`: the index in `centers` `[k, D]` nearest to each row of `positions` `[n, D]`."""
    origin = centers.mean(0)  # The expanded squared distance cancels less around it.
    centers = centers - origin
    return (np.square(centers).sum(1) - 2 * (positions - origin) @ centers.T).argmin(1).astype(np.int32)


def compute_large_class_mask(labels: np.ndarray, min_size: int) -> np.ndarray:
    """Return bool `[n]`: whether at least `min_size` nodes have a node's label. A label of −1 is unknown."""
    return (labels >= 0) & (np.bincount(labels + 1)[labels + 1] >= min_size)


def find_majority_labels(clusters: np.ndarray, labels: np.ndarray, cluster_count: int) -> np.ndarray:
    """Return `[cluster_count]`: the most frequent label in each cluster, or −1 if it has no member."""
    from scipy.sparse import csr_array

    counts = csr_array((np.ones(len(labels)), (clusters, labels + 1)), shape=(cluster_count, labels.max() + 2))
    return counts.argmax(axis=1) - 1


def score_clusters(clusters: np.ndarray, labels: np.ndarray) -> ClusterScores:
    """Score `clusters` `[n]` against `labels` `[n]`. As in the DLSM paper, F1 maps a cluster to its majority label."""
    from sklearn.metrics import f1_score, normalized_mutual_info_score

    predicted = find_majority_labels(clusters, labels, clusters.max() + 1)[clusters]
    return {
        "macro_f1": float(f1_score(labels, predicted, average="macro")),
        "micro_f1": float(np.mean(labels == predicted)),
        "nmi": float(normalized_mutual_info_score(labels, clusters)),
    }
