"""The argument and result types of sampling."""

from typing import NamedTuple

from torch import Tensor

UNSEEN = 2**31 - 1  # The value of every entry of a relabeling scratch tensor between calls.


class EdgeMask(NamedTuple):
    """Selects a pseudorandom subset of all edges, which is a function of `seeds[SeedIndex.EDGE_MASK]`."""

    threshold: int  # The masked fraction of the edges, times 2²⁴.
    undirected: bool  # Whether an edge and its reverse are always masked together.


class EdgeOrder(NamedTuple):
    """A linear order of all edges, grouped by source."""

    nodes: Tensor  # int32 [node_count]: the sources, in order
    offsets: Tensor  # int64 [node_count + 1]: the position of each source's first edge, then the edge count


class SampledNeighbors(NamedTuple):
    """The neighbors of the r-th requested node are `nodes[indptr[r]:indptr[r + 1]]`."""

    indptr: Tensor  # int64 [node_count + 1]
    nodes: Tensor  # int32
    degrees: Tensor  # float32 [node_count]: the estimated degree without masked edges
