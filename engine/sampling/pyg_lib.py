"""Neighbor sampling with the optional pyg-lib."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.device_graph import DeviceGraph
from dlsm.kernels.sampling import EdgeMask, SampledNeighbors, find_masked_edges
from dlsm.kernels.sampling.formulas import estimate_unmasked_degree
from dlsm.kernels.types import CSR, SeedIndex


def check_pyg_lib(on_gpu: bool, sampler: str = "neighbor") -> None:
    """Raise `DlsmError` unless pyg-lib can be imported and can serve this device and sampler type."""
    if on_gpu:
        raise DlsmError("pyg-lib samples on the CPU only: set `device='cpu'`, or omit `sampler_backend`.")
    if sampler == "full":
        raise DlsmError(
            "`sampler='full'` does not sample neighbors: pyg-lib needs `sampler='neighbor'` or `sampler='subgraph'`."
        )
    try:
        import pyg_lib  # noqa: F401
    except (ImportError, OSError) as error:
        raise DlsmError(
            f"pyg-lib cannot be imported ({error}): install it from conda-forge or PyG's own wheel index (it is not "
            "on PyPI), or omit `sampler_backend`."
        ) from None


class PygLibNeighborSampler:
    """A replacement for `kernels.sampling.sample_neighbors` on one graph.

    A call temporarily seeds torch's global generator, so no other thread may use that generator concurrently.
    """

    def __init__(self, device_graph: DeviceGraph) -> None:
        check_pyg_lib(device_graph.device.type == "cuda")
        # pyg-lib requires one dtype for offsets and indices.
        self.dtype = torch.int32 if device_graph.edge_count < 2**31 else torch.int64
        self.adjacencies = {
            incoming: (adjacency.indptr.to(self.dtype), adjacency.indices.to(self.dtype))
            for incoming, adjacency in ((False, device_graph.out_edges), (True, device_graph.in_edges))
        }

    def __call__(
        self, adjacency: CSR, nodes: Tensor, seeds: Tensor, edge_mask: EdgeMask, fanout: int
    ) -> SampledNeighbors:
        from pyg_lib.sampler import neighbor_sample

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(seeds[SeedIndex.SAMPLING]) + int(adjacency.incoming))
            rows, local_indices, sampled_nodes, *_ = neighbor_sample(
                *self.adjacencies[adjacency.incoming], nodes.to(self.dtype), [fanout], return_edge_id=False
            )
        neighbors = sampled_nodes[local_indices].int()
        sources, targets = (neighbors, nodes[rows]) if adjacency.incoming else (nodes[rows], neighbors)
        keep_mask = ~find_masked_edges(sources, targets, seeds, edge_mask)
        unsampled_counts = (adjacency.indptr[nodes + 1] - adjacency.indptr[nodes] - fanout).clamp_min(0)
        kept_counts = rows[keep_mask].bincount(minlength=len(nodes))  # pyg-lib groups the edges by row.
        degrees = estimate_unmasked_degree(kept_counts, unsampled_counts, edge_mask.threshold)
        return SampledNeighbors(pad(kept_counts.cumsum(0), (1, 0)), neighbors[keep_mask], degrees)
