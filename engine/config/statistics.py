"""What the defaults depend on."""

import math
from dataclasses import dataclass

MAX_SMALL_NODE_COUNT = 5_000
MAX_SMALL_EDGE_COUNT = 100_000
MAX_MEDIUM_NODE_COUNT = 25_000
MAX_MEDIUM_EDGE_COUNT = 300_000
SIZE_ANCHOR_NODE_COUNTS = (3_500, 70_000)
MIN_SUFFICIENT_FEATURE_COUNT = 32
MIN_SUFFICIENT_HOMOPHILY = 0.6


@dataclass(frozen=True, kw_only=True)
class GraphStatistics:
    """Statistics of the training edges."""

    node_count: int
    edge_count: int  # An undirected edge counts twice.
    undirected: bool
    is_bipartite: bool = False
    is_nearly_symmetric: bool
    leaf_edge_fraction: float  # Of edges with an endpoint that has no other neighbor.
    feature_count: int
    feature_homophily: float  # The AUC of the features' cosine for edges against random pairs.

    @property
    def size(self) -> float:
        """The logarithm of the node count, mapped from `SIZE_ANCHOR_NODE_COUNTS` to the range 0 to 1."""
        low, high = SIZE_ANCHOR_NODE_COUNTS
        return min(1.0, max(0.0, math.log(self.node_count / low, high / low)))

    @property
    def is_small(self) -> bool:
        """Whether a step can encode every node."""
        return self.node_count <= MAX_SMALL_NODE_COUNT and self.edge_count <= MAX_SMALL_EDGE_COUNT

    @property
    def is_large(self) -> bool:
        """Whether the graph has too many nodes or edges for the settings that were tuned on citation graphs."""
        return self.node_count > MAX_MEDIUM_NODE_COUNT or self.edge_count > MAX_MEDIUM_EDGE_COUNT

    @property
    def has_sufficient_features(self) -> bool:
        """Whether the features can locate a node without an embedding table."""
        return self.feature_count >= MIN_SUFFICIENT_FEATURE_COUNT and self.feature_homophily >= MIN_SUFFICIENT_HOMOPHILY
