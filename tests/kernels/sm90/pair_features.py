import torch

from dlsm.kernels.pair_features import gpu, sparse
from dlsm.kernels.types import CSR


def launch_kernels():
    """The two kernels are launched directly, since the steps between them read their results."""
    counts = torch.ones(64, dtype=torch.int64)
    nodes = torch.zeros(64, dtype=torch.int32)
    for weights in (None, torch.ones(64)):
        gpu.list_edges(sparse.Hop(CSR(torch.arange(65), nodes, weights), nodes.long(), nodes, counts))
    for width in (1, 3, 6):
        gpu.add_weights(counts, torch.ones(64, width), torch.ones(64), nodes.long(), torch.zeros(64, 25), 7)
