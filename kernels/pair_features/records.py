"""The channels of a path sum, and the arguments and results of `compute_path_sums`.

A path leaves the source s and follows each edge forward ("out") or backward ("in"). Its last intermediate node is m,
d(m) is the degree of m in the direction of the last hop, and D(m) is its total degree.

| Hops | Channel | Weight of a path |
|---|---|---|
| 1 | `in` | 1 |
| 2 | `<first>_<second>_count` | 1 |
| 2 | `<first>_<second>_walk` | 1 / d(m) |
| 2 | `<first>_<second>_allocation` | 1 / D(m), as in the resource allocation index |
| 3 | `walk_<third>` | `out_in_walk`(m) / d(m), as in RP3 |
| 3 | `allocation_<third>` | The four `allocation` channels of m, over D(m) |
| 3 | `out_cosine<p>_<third>` | The cosine between the out-neighbor sets of s and m, to the power p |
| 3 | `in_cosine<p>_<third>` | The same for the in-neighbor sets |

The third hop leaves only the nodes that are most similar to s: those with the highest sum of the out-neighbor cosine
and the undirected cosine.

On a graph with edge weights, a path's weight is also multiplied by the weights of its edges, and a degree is the sum of
the squared weights, so a cosine is that of two weight vectors. A divisor below 1 counts as 1.
"""

from typing import NamedTuple, Self

from torch import Tensor

from dlsm.kernels.types import CSR

DIRECTIONS = ("out", "in")
SECOND_HOP_WEIGHTS = ("count", "walk", "allocation")
THIRD_HOP_WEIGHTS = ("walk", "allocation", "out_cosine2", "out_cosine8", "in_cosine2", "in_cosine8")
CHANNEL_NAMES = (
    "in",
    *(f"{first}_{second}_{weight}" for first in DIRECTIONS for second in DIRECTIONS for weight in SECOND_HOP_WEIGHTS),
    *(f"{weight}_{third}" for third in DIRECTIONS for weight in THIRD_HOP_WEIGHTS),
)
CHANNEL_COUNT = len(CHANNEL_NAMES)
SECOND_HOP_WIDTH = len(SECOND_HOP_WEIGHTS)
THIRD_HOP_WIDTH = len(THIRD_HOP_WEIGHTS)
# The first channel of each group, and the offsets within a second-hop group.
OUT_OUT, OUT_IN, IN_OUT, IN_IN, THIRD_HOP = (1 + group * SECOND_HOP_WIDTH for group in range(5))
COUNT, WALK, ALLOCATION = range(SECOND_HOP_WIDTH)

# Selections compare priorities without these low mantissa bits, so the order of summation does not break ties.
IGNORED_BIT_COUNT = 10
MAX_NODE_INDEX = 2**31 - 1


class PathGraph(NamedTuple):
    """The graph that paths follow. Either both directions have non-negative weights, or neither has."""

    out_edges: CSR[Tensor]  # Sorted rows of targets.
    in_edges: CSR[Tensor]  # Sorted rows of sources.
    out_degrees: Tensor  # float32 [node_count]: each row's length, or its sum of squared weights
    in_degrees: Tensor

    def transpose(self) -> Self:
        """Return the graph with every edge reversed."""
        return type(self)(self.in_edges, self.out_edges, self.in_degrees, self.out_degrees)


class PathLimits(NamedTuple):
    """Bounds on the work for one source: at most `6 * edge_budget + 2 * neighbor_count` edges are read.

    A row that is longer than its fanout contributes a window of that many entries, centered on the source's index and
    wrapping around. Windows of similar rows therefore overlap. Sums are not rescaled, so they are lower bounds.
    """

    neighbor_count: int  # The fanout of the first hop, in each direction.
    similar_count: int  # Nodes that the third hop leaves.
    edge_budget: int  # For each later hop and direction. The fanout is halved from this value until the edges fit.


class CandidateRequest(NamedTuple):
    """Selects reached nodes by Σ `channel_weights[c]` × channel c / the largest channel c among eligible nodes."""

    candidate_count: int
    channel_weights: Tensor  # float32 [CHANNEL_COUNT]
    excluded: CSR[Tensor]  # A row of ineligible nodes for each source. Its listed targets are ineligible too.
    allowed_mask: Tensor | None = None  # bool [node_count]; None allows every node.


class PathSums(NamedTuple):
    """The float32 channels of pairs. A pair's values do not depend on the request or on the other pairs."""

    listed_sums: Tensor  # [listed_count, CHANNEL_COUNT], in the order of `listed.indices`
    candidates: Tensor  # int32 [source_count, candidate_count], in any order; -1 is padding
    candidate_sums: Tensor  # [source_count, candidate_count, CHANNEL_COUNT]; zero for padding
    source_sums: Tensor  # [source_count, CHANNEL_COUNT]: the paths that return to the source
    third_hop_totals: Tensor  # [source_count, THIRD_HOP_WIDTH]: each weight, summed over the forward third hop's nodes
