"""The graph features that the ranker reads, and the candidates that the same path expansion finds."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dlsm.engine.graph.weight_compression import WeightCompression
from dlsm.engine.retrieval.filters import QueryBatch
from dlsm.engine.retrieval.low_rank import PAIR_LOW_RANK_NAMES, SOURCE_LOW_RANK_NAMES, LowRankFeatures
from dlsm.engine.retrieval.path_features import PAIR_PATH_NAMES, SOURCE_PATH_NAMES, PathFeatures
from dlsm.engine.retrieval.snapshot import TIME_NAMES, GraphSnapshot
from dlsm.kernels.pair_features import CHANNEL_NAMES, CandidateRequest, PathLimits, PathSums, compute_path_sums
from dlsm.kernels.sampling import find_edges
from dlsm.kernels.types import CSR

RECIPROCITY_NAMES = ("mutual_degree", "one_way_out_degree", "one_way_in_degree")
# The weight of each channel in the priority by which reached nodes become candidates.
CANDIDATE_WEIGHTS = {
    "in": 2.0,
    "out_out_allocation": 0.5,
    "out_in_allocation": 0.25,
    "in_out_allocation": 0.5,
    "in_in_allocation": 0.25,
    "walk_out": 1.0,
    "allocation_out": 0.5,
    "out_cosine2_out": 1.0,
    "out_cosine8_out": 0.5,
    "in_cosine2_out": 0.5,
}
RECENCY_UNIT = 0.25  # The recency at which an edge counts as 1.


class FeatureConfig(NamedTuple):
    """Which features are computed. A ranker reads only those that it was fitted on."""

    limits: PathLimits
    rank: int = 0  # Of the low-rank features; 0 omits them.
    uses_weights: bool = False
    uses_times: bool = False

    def list_names(self) -> tuple[list[str], list[str]]:
        """Return the names of the columns of `PairFeatures.pair_values` and of `PairFeatures.source_values`."""
        prefixes = ["", *(["weighted_"] if self.uses_weights else []), *(["recent_"] if self.uses_times else [])]
        node_names = [*RECIPROCITY_NAMES, *(TIME_NAMES if self.uses_times else ())]
        pair_names = ["reverse_edge", *(prefix + name for prefix in prefixes for name in PAIR_PATH_NAMES)]
        pair_names += [*(f"target_{name}" for name in node_names), *(PAIR_LOW_RANK_NAMES if self.rank else ())]
        source_names = [prefix + name for prefix in prefixes for name in SOURCE_PATH_NAMES]
        source_names += [*(f"source_{name}" for name in node_names), *(SOURCE_LOW_RANK_NAMES if self.rank else ())]
        return pair_names, source_names


class PairFeatures(NamedTuple):
    """Pairs with their float32 features. The leading dimensions of all fields broadcast against each other."""

    sources: Tensor  # int32 [...]
    targets: Tensor  # int32 [...]; -1 is padding, with finite features
    pair_values: Tensor  # [..., pair_feature_count]
    source_values: Tensor  # [..., source_feature_count]

    def get_column(self, name: str) -> Tensor:
        """Return "reverse_edge" or a path feature of the unweighted graph. They lead every configuration's columns."""
        if name in SOURCE_PATH_NAMES:
            return self.source_values[..., SOURCE_PATH_NAMES.index(name)]
        return self.pair_values[..., ("reverse_edge", *PAIR_PATH_NAMES).index(name)]


class PairFeatureExtractor:
    """Computes features on one snapshot, on `device`. A pair's features do not depend on the other pairs of a call.

    Paths are expanded once for each weighting of the edges. The last weighting, which is by recency if there are
    times, selects the candidates.
    """

    def __init__(self, snapshot: GraphSnapshot, config: FeatureConfig, device: torch.device) -> None:
        self.device = device
        self._limits = config.limits
        out_edges = self._copy_rows(snapshot.out_edges)
        self._in_edges = out_edges if snapshot.in_edges is snapshot.out_edges else self._copy_rows(snapshot.in_edges)
        unweighted = PathFeatures(out_edges, self._in_edges)
        self._weightings = [unweighted]
        node_values = [_count_edges_by_reciprocity(out_edges, self._in_edges).log1p_()]
        if config.uses_weights:
            # With the test edges, a graph can have too few repeated rows for weights, although its training graph has.
            weights = snapshot.weights
            unit = 1.0 if weights is None else math.exp(WeightCompression.fit(weights).log_mean)
            self._weightings.append(PathFeatures(out_edges, self._in_edges, weights, unit))
        if config.uses_times:
            assert snapshot.time_values is not None
            self._weightings.append(PathFeatures(out_edges, self._in_edges, snapshot.recencies, RECENCY_UNIT))
            node_values.append(self._copy(snapshot.time_values))
        self._node_values = torch.cat(node_values, 1)
        self._low_rank = LowRankFeatures(unweighted.graph, config.rank) if config.rank else None
        self._candidate_weights = torch.tensor(
            [CANDIDATE_WEIGHTS.get(name, 0) for name in CHANNEL_NAMES], device=device
        )

    def describe_pairs(self, sources: np.ndarray, targets: np.ndarray) -> PairFeatures:
        """Return features `[pair_count, ...]` for int32 pairs that are sorted by source."""
        distinct_sources, starts, rows = np.unique(sources, return_index=True, return_inverse=True)
        listed = self._copy_rows(CSR(np.append(starts, len(sources)), targets))
        source_indices = self._copy(distinct_sources)
        all_sums = [compute_path_sums(paths.graph, source_indices, listed, self._limits) for paths in self._weightings]
        source_values = self._describe_sources(source_indices, all_sums)[self._copy(rows)]
        return self._build_features(self._copy(sources), listed.indices, all_sums, source_values)

    def describe_candidates(self, batch: QueryBatch, listed_targets: np.ndarray, count: int) -> PairFeatures:
        """Return features `[query_count, listed_count + count, ...]` for outgoing queries.

        A row holds the query's int32 `listed_targets`, and then `count` other targets from its path expansion.
        """
        sources = self._copy(batch.node_indices)
        sums = self._expand_queries(batch, listed_targets, count)
        targets = torch.cat([self._copy(listed_targets), sums.candidates], 1)
        listed_sums = sums.listed_sums.view(*listed_targets.shape, len(CHANNEL_NAMES))
        all_sums = [
            *(
                compute_path_sums(each.graph, sources, _to_rows(targets), self._limits)
                for each in self._weightings[:-1]
            ),
            sums._replace(listed_sums=torch.cat([listed_sums, sums.candidate_sums], 1).flatten(0, 1)),
        ]
        source_values = self._describe_sources(sources, all_sums)
        return self._build_features(sources[:, None], targets, all_sums, source_values[:, None])

    def find_candidates(self, batch: QueryBatch, count: int) -> np.ndarray:
        """Return int32 `[query_count, count]` partners from the path expansion, in either direction; -1 is padding."""
        no_targets = np.empty((len(batch.node_indices), 0), np.int32)
        return self._expand_queries(batch, no_targets, count).candidates.cpu().numpy()

    def _expand_queries(self, batch: QueryBatch, listed_targets: np.ndarray, count: int) -> PathSums:
        excluded = self._copy_rows(batch.excluded)
        request = CandidateRequest(count, self._candidate_weights, excluded, self._copy(batch.allowed.mask))
        graph = self._weightings[-1].graph.transpose() if batch.incoming else self._weightings[-1].graph
        listed = _to_rows(self._copy(listed_targets))
        return compute_path_sums(graph, self._copy(batch.node_indices), listed, self._limits, request)

    def _describe_sources(self, sources: Tensor, all_sums: list[PathSums]) -> Tensor:
        blocks = []
        for paths, sums in zip(self._weightings, all_sums, strict=True):
            blocks += paths.describe_sources(sources, sums)
        blocks.append(self._node_values.index_select(0, sources))
        if self._low_rank:
            blocks += self._low_rank.describe_sources(sources)
        return torch.cat(blocks, 1)

    def _build_features(
        self, sources: Tensor, targets: Tensor, all_sums: list[PathSums], source_values: Tensor
    ) -> PairFeatures:
        flat_targets = targets.flatten().clamp_min(0)
        has_reverse = find_edges(self._in_edges, sources.expand_as(targets).flatten(), flat_targets)
        blocks = [has_reverse[:, None].float()]
        for paths, sums in zip(self._weightings, all_sums, strict=True):
            blocks += paths.describe_pairs(flat_targets, sums.listed_sums)
        blocks.append(self._node_values.index_select(0, flat_targets))
        if self._low_rank:
            blocks += self._low_rank.describe_pairs(sources, flat_targets.view_as(targets))
        return PairFeatures(sources, targets, torch.cat(blocks, 1).unflatten(0, targets.shape), source_values)

    def _copy(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _copy_rows(self, rows: CSR[np.ndarray]) -> CSR[Tensor]:
        return CSR(self._copy(rows.indptr), self._copy(rows.indices))


def _to_rows(targets: Tensor) -> CSR[Tensor]:
    """Return `[row_count, count]` targets as rows of equal length."""
    return CSR(torch.arange(len(targets) + 1, device=targets.device) * targets.shape[1], targets.flatten())


def _count_edges_by_reciprocity(out_edges: CSR[Tensor], in_edges: CSR[Tensor]) -> Tensor:
    """Return float32 `[node_count, len(RECIPROCITY_NAMES)]`."""
    out_degrees, in_degrees = (edges.indptr.diff() for edges in (out_edges, in_edges))
    is_mutual = find_edges(in_edges, torch.repeat_interleave(out_degrees.int()), out_edges.indices)
    mutual_degrees = torch.segment_reduce(is_mutual.float(), "sum", offsets=out_edges.indptr)
    return torch.stack([mutual_degrees, out_degrees - mutual_degrees, in_degrees - mutual_degrees], 1)
