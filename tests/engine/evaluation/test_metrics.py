import numpy as np
import pytest

from dlsm.engine.evaluation.metrics import compute_list_metrics
from dlsm.kernels.types import CSR


def test_list_metrics_are_means_over_sources():
    lists = np.array([[4, 7], [7, -1], [1, 2]], np.int32)
    held_out = CSR(np.array([0, 1, 2, 6]), np.array([7, 3, 1, 2, 5, 6], np.int32))
    assert compute_list_metrics(lists, held_out, target_count=10).to_dict(2) == pytest.approx(
        {"recall@2": (1 + 0 + 0.5) / 3, "ndcg@2": (1 / np.log2(3) + 0 + 1) / 3, "coverage@2": 0.4}
    )
