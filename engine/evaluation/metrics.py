"""Metrics as pure functions of scores and of top-k lists.

AUC and AP are not taken from scikit-learn, whose import would add about a second to every training process. The tests
compare them with it.
"""

from typing import NamedTuple

import numpy as np

from dlsm.kernels.csr import find_edge_offsets
from dlsm.kernels.types import CSR


class ListMetrics(NamedTuple):
    """The quality of top-k lists."""

    recall: float  # The fraction of a source's held-out targets in its list, as a mean over sources.
    ndcg: float  # Normalized by a list that starts with all of the source's held-out targets, as a mean over sources.
    coverage: float  # The fraction of the possible targets that occur in any list.

    def to_dict(self, k: int) -> dict[str, float]:
        """Return the metrics under the keys `recall@k`, `ndcg@k` and `coverage@k`."""
        return {f"{name}@{k}": value for name, value in self._asdict().items()}


def compute_auc(positive_scores: np.ndarray, negative_scores: np.ndarray) -> float:
    """Return the probability that a positive outscores a negative. A tie counts as one half."""
    negatives = np.sort(negative_scores)
    lower_counts = np.searchsorted(negatives, positive_scores, "left")
    lower_or_equal_counts = np.searchsorted(negatives, positive_scores, "right")
    return float(np.mean(lower_counts + lower_or_equal_counts) / (2 * len(negatives)))


def compute_average_precision(positive_scores: np.ndarray, negative_scores: np.ndarray) -> float:
    """Return the mean precision at the threshold of each positive's score."""
    positives = np.sort(positive_scores)
    negatives = np.sort(negative_scores)
    true_positive_counts = len(positives) - np.searchsorted(positives, positives, "left")
    false_positive_counts = len(negatives) - np.searchsorted(negatives, positives, "left")
    return float(np.mean(true_positive_counts / (true_positive_counts + false_positive_counts)))


def find_hits(lists: np.ndarray, held_out: CSR) -> np.ndarray:
    """Return whether each entry of `lists` `[source_count, k]` is in that source's row of `held_out`; -1 is padding."""
    rows = np.arange(len(lists), dtype=np.int32).repeat(lists.shape[1])
    return (find_edge_offsets(held_out, rows, lists.ravel()) >= 0).reshape(lists.shape)


def compute_list_metrics(lists: np.ndarray, held_out: CSR, target_count: int) -> ListMetrics:
    """Grade `lists`.

    Args:
        lists: int32 `[source_count, k]` node indices, best first; -1 is padding.
        held_out: A sorted, non-empty row of targets for each source.
        target_count: The number of possible targets, for the coverage.
    """
    hits = find_hits(lists, held_out)
    held_out_counts = np.diff(held_out.indptr)
    discounts = 1 / np.log2(np.arange(lists.shape[1]) + 2)
    ideal_gains = discounts.cumsum()[np.minimum(held_out_counts, len(discounts)) - 1]
    return ListMetrics(
        recall=float(np.mean(hits.sum(1) / held_out_counts)),
        ndcg=float(np.mean(hits @ discounts / ideal_gains)),
        coverage=len(np.unique(lists[lists >= 0])) / target_count,
    )
