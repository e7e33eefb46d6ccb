import numpy as np
from scipy.sparse import csr_array

from dlsm.kernels.csr import find_edge_offsets, propagate_labels
from dlsm.kernels.types import CSR


def make_csr(adjacency):
    matrix = csr_array(adjacency)
    return CSR(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))


def test_edge_offsets_equal_those_of_a_dense_matrix():
    adjacency = np.random.default_rng(0).random((30, 30)) < 0.2
    rows, columns = np.indices(adjacency.shape).reshape(2, -1)
    expected = np.where(adjacency.ravel(), adjacency.cumsum() - 1, -1)
    assert np.array_equal(find_edge_offsets(make_csr(adjacency), rows, columns), expected)


def test_label_propagation_finds_cliques_within_the_size_limit():
    cliques = np.arange(12) // 4
    graph = make_csr(np.equal.outer(cliques, cliques) & ~np.eye(12, dtype=bool))
    labels = propagate_labels(graph, graph)
    assert np.array_equal(np.equal.outer(labels, labels), np.equal.outer(cliques, cliques))
    assert np.bincount(propagate_labels(graph, graph, max_cluster_size=2)).max() == 2
