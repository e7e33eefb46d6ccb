import numpy as np

from dlsm.engine.retrieval.candidates import Candidates, merge_node_indices


def test_select_top_orders_by_score_and_then_by_node():
    node_indices = np.array([[9, -1, 4, 7, 2, 5]], np.int32)
    scores = np.array([[-2.5, -np.inf, 0.0, 3.0, -0.0, -1.0]], np.float32)
    assert Candidates(node_indices, scores).select_top(7).node_indices.tolist() == [[7, 2, 4, 5, 9, -1, -1]]


def test_merging_keeps_one_copy_of_each_node():
    merged = merge_node_indices(np.array([[3, 1, -1]], np.int32), np.array([[3, 2, 3]], np.int32))
    assert merged[merged >= 0].tolist() == [1, 2, 3]
