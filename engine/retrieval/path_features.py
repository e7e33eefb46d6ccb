"""Features from the path sums of a graph under one weighting of its edges."""

import torch
from torch import Tensor

from dlsm.engine.graph.edge_attributes import EdgeWeights
from dlsm.kernels.pair_features import CHANNEL_NAMES, PathGraph, PathSums
from dlsm.kernels.pair_features.records import DIRECTIONS, THIRD_HOP_WEIGHTS
from dlsm.kernels.types import CSR

# A sum x becomes the feature log(1 + x / resolution). The first key that occurs in a channel's name applies.
RESOLUTIONS = {"cosine8": 1e-7, "cosine2": 1e-3, "walk_": 1e-5, "allocation_": 1e-5, "count": 1.0, "": 1e-3}
MAX_WEIGHT_RATIO = 2.0**64  # Keeps the quotient of two extreme weights finite.
UNDIRECTED_WEIGHTS = ("count", "allocation")
PAIR_PATH_NAMES = (
    *CHANNEL_NAMES,
    *(f"undirected_{weight}" for weight in UNDIRECTED_WEIGHTS),
    *(f"target_{direction}_degree" for direction in DIRECTIONS),
)
SOURCE_PATH_NAMES = (
    *(f"cycle_{name}" for name in CHANNEL_NAMES),
    *(f"total_{weight}" for weight in THIRD_HOP_WEIGHTS),
    *(f"source_{direction}_degree" for direction in DIRECTIONS),
)


class PathFeatures:
    """Turns the path sums of `graph` into features.

    Args:
        out_edges, in_edges: The graph's rows, on the device of the features.
        weights: Non-negative values of the entries, or None for ones. They enter as log2(1 + value / `unit`), so a
            heavy tail does not dominate the sums.
    """

    def __init__(
        self, out_edges: CSR[Tensor], in_edges: CSR[Tensor], weights: EdgeWeights | None = None, unit: float = 1
    ) -> None:
        device = out_edges.indptr.device
        if weights is not None:
            out_edges, in_edges = (
                edges._replace(weights=_compress_weights(torch.from_numpy(values).to(device), unit))
                for edges, values in zip((out_edges, in_edges), weights, strict=True)
            )
        self.graph = PathGraph(out_edges, in_edges, _compute_degrees(out_edges), _compute_degrees(in_edges))
        self._degree_values = torch.stack([self.graph.out_degrees, self.graph.in_degrees], 1).log1p_()
        undirected_groups = [
            [f"{first}_{second}_{weight}" for first in DIRECTIONS for second in DIRECTIONS]
            for weight in UNDIRECTED_WEIGHTS
        ]
        groups = [*([name] for name in CHANNEL_NAMES), *undirected_groups]
        # From channels to the leading pair features, before the logarithm.
        self._projection = torch.tensor(
            [[_get_scale(name) if name in group else 0 for group in groups] for name in CHANNEL_NAMES], device=device
        )
        source_channels = [*CHANNEL_NAMES, *(f"{weight}_out" for weight in THIRD_HOP_WEIGHTS)]
        self._source_scales = torch.tensor([_get_scale(name) for name in source_channels], device=device)

    def describe_pairs(self, targets: Tensor, pair_sums: Tensor) -> list[Tensor]:
        """Return blocks of the columns `PAIR_PATH_NAMES`, for `[pair_count]` targets and their channels."""
        path_values = (pair_sums @ self._projection).add_(1).log_()  # `log1p` is several times slower on the CPU.
        return [path_values, self._degree_values.index_select(0, targets)]

    def describe_sources(self, sources: Tensor, sums: PathSums) -> list[Tensor]:
        """Return blocks of the columns `SOURCE_PATH_NAMES`, for the `[source_count]` sources of `sums`."""
        path_values = (torch.cat([sums.source_sums, sums.third_hop_totals], 1) * self._source_scales).log1p()
        return [path_values, self._degree_values.index_select(0, sources)]


def _get_scale(channel_name: str) -> float:
    return next(1 / resolution for key, resolution in RESOLUTIONS.items() if key in channel_name)


def _compress_weights(values: Tensor, unit: float) -> Tensor:
    return values.div(unit).clamp_max_(MAX_WEIGHT_RATIO).add_(1).log2_()


def _compute_degrees(edges: CSR[Tensor]) -> Tensor:
    if edges.weights is None:
        return edges.indptr.diff().float()
    return torch.segment_reduce(edges.weights.square(), "sum", offsets=edges.indptr)
