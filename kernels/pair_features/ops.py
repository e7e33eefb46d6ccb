"""The checked entry point of the path sums."""

from collections.abc import Callable

import torch
from torch import Tensor

from dlsm.kernels.dispatch import INT32, check_array, check_csr, load_kernels
from dlsm.kernels.pair_features.records import CHANNEL_COUNT, CandidateRequest, PathGraph, PathLimits, PathSums
from dlsm.kernels.types import CSR

type PathSumKernel = Callable[[PathGraph, Tensor, CSR[Tensor], CandidateRequest, PathLimits], PathSums]


def _select_kernel(device: torch.device) -> PathSumKernel:
    return load_kernels(__package__, device).compute_path_sums


def compute_path_sums(
    graph: PathGraph, sources: Tensor, listed: CSR[Tensor], limits: PathLimits, request: CandidateRequest | None = None
) -> PathSums:
    """Expand up to three hops from each source, and return the channels of `records` for some of its targets.

    Args:
        sources: int32 `[source_count]` node indices.
        listed: A row of targets for each source, in any order; -1 is padding and gets zeros.
        limits: The bounds on the work for one source.
        request: Also select candidates among the reached nodes.

    Raises:
        ValueError: If a shape or a limit is invalid.
    """
    if request is None:
        request = CandidateRequest(0, torch.zeros(CHANNEL_COUNT, device=sources.device), listed)
    check_array("sources", sources, INT32, (None,))
    node_count = len(graph.out_degrees)
    for name, csr, indptr_length in (
        ("graph.out_edges", graph.out_edges, node_count + 1),
        ("graph.in_edges", graph.in_edges, node_count + 1),
        ("listed", listed, len(sources) + 1),
        ("request.excluded", request.excluded, len(sources) + 1),
    ):
        check_csr(name, csr)
        check_array(f"{name}.indptr", csr.indptr, (torch.int64,), (indptr_length,))
        if csr.weights is not None:
            check_array(f"{name}.weights", csr.weights, (torch.float32,), (len(csr.indices),))
    for name, degrees in (("graph.out_degrees", graph.out_degrees), ("graph.in_degrees", graph.in_degrees)):
        check_array(name, degrees, (torch.float32,), (node_count,))
    check_array("request.channel_weights", request.channel_weights, (torch.float32,), (CHANNEL_COUNT,))
    if request.allowed_mask is not None:
        check_array("request.allowed_mask", request.allowed_mask, (torch.bool,), (node_count,))
    if min(limits) < 1 or limits.edge_budget < max(limits.neighbor_count, limits.similar_count):
        raise ValueError(f"limits must be positive, and edge_budget must be the largest of them: {limits}.")
    return _select_kernel(sources.device)(graph, sources.contiguous(), listed, request, limits)
