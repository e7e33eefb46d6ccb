"""The subgraph sampler."""

import torch
from torch import Tensor

from dlsm.engine.sampling.neighbor import NeighborSampler
from dlsm.kernels.csr import propagate_labels


class SubgraphSampler(NeighborSampler):
    """Samples long windows from a clustered node order, so that the edges of a window share nodes.

    Every edge is equally likely.
    """

    is_clustered = True

    def _order_nodes(self) -> Tensor:
        clusters = propagate_labels(self.graph.graph.out_edges, self.graph.graph.in_edges)
        return torch.from_numpy(clusters).to(self.graph.device).argsort(stable=True).int()
