"""How much work fitting the ranker and answering a query may take, by the size of the graph."""

import math
from typing import NamedTuple

import numpy as np

from dlsm.engine.graph.graph import Graph
from dlsm.engine.retrieval.pair_features import FeatureConfig
from dlsm.kernels.pair_features import PathLimits

# A small graph affords more work for each source. On a large one, all-nodes lists and training time limit it.
MAX_SMALL_NODE_COUNT = 2**17
# By whether the graph is small and bipartite. Only the third hop reaches a bipartite graph's targets, so it gets more.
PATH_LIMITS = {
    (True, False): PathLimits(512, 128, 2**14),
    (True, True): PathLimits(512, 512, 2**15),
    (False, False): PathLimits(256, 48, 2**13),
    (False, True): PathLimits(256, 128, 2**14),
}
MIN_ENSEMBLE_EDGE_COUNT = 2**12
ENSEMBLE_NETWORK_COUNT = 3
MIN_RANK = 16
MAX_RANK = 256
MAX_FACTOR_ENTRY_COUNT = 2**26  # Nodes times rank.
MIN_DENSE_MEAN_DEGREE = 16  # A large graph with fewer edges for each node is too local for a low rank to describe.


class RetrieverBudget(NamedTuple):
    """The sizes of a retriever."""

    features: FeatureConfig
    list_pass_count: int  # Lists times epochs, for each network.
    validation_source_count: int
    network_count: int
    graph_candidate_count: int  # For a query.


def plan_budget(graph: Graph) -> RetrieverBudget:
    """Return the budget for the training graph `graph`."""
    is_small = graph.node_count <= MAX_SMALL_NODE_COUNT
    has_low_rank = is_small or graph.is_bipartite or graph.edge_count >= MIN_DENSE_MEAN_DEGREE * graph.node_count
    features = FeatureConfig(
        limits=PATH_LIMITS[is_small, graph.is_bipartite],
        rank=_choose_rank(graph) if has_low_rank else 0,
        uses_weights=_has_informative_weights(graph),
        uses_times=graph.events is not None,
    )
    if not is_small:
        return RetrieverBudget(
            features, list_pass_count=192_000, validation_source_count=1024, network_count=1, graph_candidate_count=128
        )
    network_count = ENSEMBLE_NETWORK_COUNT if graph.edge_count >= MIN_ENSEMBLE_EDGE_COUNT else 1
    return RetrieverBudget(
        features,
        list_pass_count=96_000,
        validation_source_count=2048,
        network_count=network_count,
        graph_candidate_count=256,
    )


def _has_informative_weights(graph: Graph) -> bool:
    """With times, the recencies already count repeated rows, so weights add something only if the rows' own differ."""
    if graph.edge_weights is None:
        return False
    return graph.events is None or bool(np.ptp(graph.events.weights))


def _choose_rank(graph: Graph) -> int:
    """Return a power of two near half the square root of the edge count, or 0 if even `MIN_RANK` takes too much."""
    rank = min(max(2 ** round(math.log2(graph.edge_count) / 2 - 1), MIN_RANK), MAX_RANK)
    while rank * graph.node_count > MAX_FACTOR_ENTRY_COUNT:
        rank //= 2
    return rank if rank >= MIN_RANK else 0
