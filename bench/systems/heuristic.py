"""A pair score without training: the resource allocation index, plus 1 if the reverse edge exists.

Ties are broken by the source's out-degree times the target's in-degree, each plus one.
"""

import numpy as np

from bench.systems.job import Job
from dlsm.engine.graph.csr_builder import build_csr
from dlsm.kernels.compiler.numba_jit import kernel
from dlsm.kernels.csr import find_edge_offsets
from dlsm.kernels.csr.search import has_edge

TIE_BREAKING_WEIGHT = 1e-10


def score_pairs(edges: np.ndarray, node_count: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return float64 scores of int32 pairs, on the graph of `edges` `[2, edge_count]`."""
    out_edges, in_edges = build_csr(edges[0], edges[1], node_count)
    neighbors, _ = build_csr(edges[0], edges[1], node_count, undirected=True)
    allocation = _compute_resource_allocation(neighbors.indptr, neighbors.indices, sources, targets)
    reverse_bonus = np.where(find_edge_offsets(out_edges, targets, sources) >= 0, 1.0, 0.0)
    degree_products = (1 + np.diff(out_edges.indptr)[sources]) * (1 + np.diff(in_edges.indptr)[targets])
    return allocation + reverse_bonus + TIE_BREAKING_WEIGHT * np.log(degree_products)


@kernel
def _compute_resource_allocation(
    indptr: np.ndarray, indices: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return the sum of 1 / degree over each pair's common neighbors."""
    sums = np.zeros(len(sources))
    for pair in range(len(sources)):
        scanned, searched = sources[pair], targets[pair]
        if indptr[scanned + 1] - indptr[scanned] > indptr[searched + 1] - indptr[searched]:
            scanned, searched = searched, scanned
        for node in indices[indptr[scanned] : indptr[scanned + 1]]:
            if has_edge(indptr, indices, searched, node):
                sums[pair] += 1 / (indptr[node + 1] - indptr[node])
    return sums


if __name__ == "__main__":
    job = Job()
    job.report_point("no training", 0.0, score_pairs(job.edges, job.node_count, *job.pairs))
