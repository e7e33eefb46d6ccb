"""The rank correlation of DLSM's factors with the degrees, as in its Fig. 6."""

import numpy as np
from scipy.stats import spearmanr

from dlsm.engine.analysis.memberships import iterate_row_ranges
from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.kernels.types import CSR


def compute_degree_correlations(run: RunDirectory) -> dict[str, float]:
    """Return Spearman's ρ of 1 / ‖γ‖ with the out-degree, and of 1 / ‖δ‖ with the in-degree."""
    store = EmbeddingStore(run)

    def correlate(column: str, adjacency: CSR) -> float:
        norms = [np.linalg.norm(store.read(column, rows), axis=1) for rows in iterate_row_ranges(store.node_count)]
        return float(spearmanr(-np.concatenate(norms), np.diff(adjacency.indptr)).statistic)

    return {
        "activity_rho": correlate("gamma", run.graph.out_edges),
        "popularity_rho": correlate("delta", run.graph.in_edges),
    }
