import numpy as np
import pytest

from dlsm.engine.analysis import clustering


def test_each_cluster_predicts_its_majority_label():
    scores = clustering.score_clusters(np.array([0, 0, 0, 1, 1, 3, 3, 3]), np.array([0, 0, 1, 0, 0, 1, 1, 2]))
    assert scores["micro_f1"] == 6 / 8
    assert scores["macro_f1"] == pytest.approx((8 / 9 + 2 / 3 + 0) / 3)


def test_large_class_mask_excludes_small_and_unknown_classes():
    mask = clustering.compute_large_class_mask(np.array([0, 0, 1, 2, 2, -1, -1]), min_size=2)
    assert mask.tolist() == [True, True, False, True, True, False, False]


def test_nearest_centers_are_exact_far_from_the_origin():
    positions, centers = np.split(1e4 + np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32), [50])
    expected = np.linalg.norm(positions[:, None] - centers, axis=2).argmin(1)
    assert np.array_equal(clustering.find_nearest_centers(positions, centers), expected)
