"""The communities of a finished run: a partition of its nodes, and the model's own overlapping communities."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from dlsm.engine.analysis import clustering, partition
from dlsm.engine.analysis.memberships import (
    LISTED_MEMBER_COUNT,
    HierarchyLink,
    LayerSummary,
    MembershipLayer,
    NodeId,
    build_hierarchy,
    iterate_row_ranges,
    read_membership_layers,
)
from dlsm.engine.analysis.modularity import compute_modularity, iterate_edges
from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.options import DataSource, Side
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.graph_index import build_side_column
from dlsm.engine.io.readers.pairs import read_labels

logger = logging.getLogger("dlsm")

MAX_COMMUNITY_COUNT = 2048


class Community(TypedDict):
    """One community of the partition."""

    community: int
    size: int
    strongest: list[NodeId]  # The members with the most internal edges.
    typical: list[NodeId]  # The members with the highest product of internal edge count and internal edge fraction.
    label: NotRequired[str | None]  # With labels, the most frequent one.
    # On a bipartite graph: the number of members on each side, and the side of each listed member.
    sources: NotRequired[int]
    targets: NotRequired[int]
    strongest_sides: NotRequired[list[Side]]
    typical_sides: NotRequired[list[Side]]


class CommunitySummary(TypedDict):
    """The result of `dlsm communities --json`. The three scores need labels."""

    communities: int
    modularity: float
    macro_f1: NotRequired[float]
    micro_f1: NotRequired[float]
    nmi: NotRequired[float]
    members: list[Community]
    layers: list[LayerSummary]
    hierarchy: NotRequired[list[HierarchyLink]]  # For a model that stores Φ.


@dataclass(frozen=True)
class Communities:
    """The communities of every node."""

    summary: CommunitySummary
    assignments: np.ndarray  # int32 [node_count]; communities are numbered from the largest.
    node_ids: pa.Array
    layers: list[MembershipLayer]
    source_count: int | None  # See `Graph`.

    def iterate_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield a row per node: `id`, any `side`, `community`, and the list `layer_<n>` of overlapping communities."""
        for rows in iterate_row_ranges(len(self.node_ids)):
            lists = {f"layer_{layer.number}": layer.list_communities(rows) for layer in self.layers}
            keys = {"id": self.node_ids[rows]}
            if self.source_count is not None:
                keys["side"] = build_side_column(rows.start + np.arange(len(keys["id"])), self.source_count)
            yield pa.record_batch({**keys, "community": self.assignments[rows], **lists})


def find_communities(
    run: RunDirectory, k: int | None = None, labels: DataSource = None, min_size: int = 0
) -> Communities:
    """Partition the nodes, and score the partition against any labels.

    Args:
        k: The number of K-means clusters. The default is the number of classes. Without `k` and labels, the partition
            maximizes modularity.
        labels: A table or mapping of node ids and labels. The default is the graph's own.
        min_size: With labels, smaller classes are excluded from the fit and the scores. Without labels, smaller
            communities are dissolved.

    Raises:
        DlsmError: `k` or `min_size` is too large for the run, or `labels` cannot be read.
    """
    graph = run.graph
    store = EmbeddingStore(run)
    classes, class_names = (graph.labels, graph.label_names) if labels is None else read_labels(labels, graph)

    if classes is None:
        if k is None:
            assignments = partition.partition_by_modularity(run, store)
        else:
            assignments = _run_k_means(run, store, k, np.arange(graph.node_count))
        assignments = partition.renumber_by_size(partition.dissolve_small_communities(store, assignments, min_size))
    else:
        scored_mask = clustering.compute_large_class_mask(classes, min_size)
        if not scored_mask.any():
            raise DlsmError(f"Invalid `min_size={min_size}`: no class has that many nodes.")
        if "classes" in store.metadata and labels is None:
            logger.warning("The run was trained on its labels, so the scores are optimistic; pass other `labels`.")
        cluster_count = k or len(np.unique(classes[scored_mask]))
        fitted_nodes = np.flatnonzero(scored_mask | (classes < 0))
        assignments = partition.renumber_by_size(_run_k_means(run, store, cluster_count, fitted_nodes))

    members = _describe_communities(graph, assignments)
    layers = read_membership_layers(store)
    summary: CommunitySummary = {
        "communities": len(members),
        "modularity": compute_modularity(graph, assignments),
        "members": members,
        "layers": [layer.summarize(graph) for layer in layers],
    }
    if classes is not None:
        _add_label_scores(summary, assignments[scored_mask], classes[scored_mask], class_names)
    if "phi" in store.metadata:
        summary["hierarchy"] = build_hierarchy(layers, [np.array(matrix) for matrix in store.metadata["phi"]])
    return Communities(summary, assignments, graph.node_ids, layers, graph.source_count)


def _run_k_means(run: RunDirectory, store: EmbeddingStore, k: int, fitted_nodes: np.ndarray) -> np.ndarray:
    max_count = min(len(fitted_nodes), MAX_COMMUNITY_COUNT)
    if k > max_count:
        raise DlsmError(f"Cannot find {k:,} communities: `k` must be from 1 to {max_count:,} for this run.")
    return partition.partition_by_k_means(run, store, k, fitted_nodes)


def _add_label_scores(
    summary: CommunitySummary, assignments: np.ndarray, classes: np.ndarray, class_names: list[str]
) -> None:
    scores = clustering.score_clusters(assignments, classes)
    summary["macro_f1"] = scores["macro_f1"]
    summary["micro_f1"] = scores["micro_f1"]
    summary["nmi"] = scores["nmi"]
    majority_labels = clustering.find_majority_labels(assignments, classes, summary["communities"])
    for community, label in zip(summary["members"], majority_labels, strict=True):
        community["label"] = class_names[label] if label >= 0 else None


def _describe_communities(graph: Graph, assignments: np.ndarray) -> list[Community]:
    internal_degrees = np.zeros(graph.node_count, np.int64)
    for sources, targets in iterate_edges(graph):
        is_internal = assignments[sources] == assignments[targets]
        np.add.at(internal_degrees, np.concatenate([sources[is_internal], targets[is_internal]]), 1)
    degrees = np.diff(graph.out_edges.indptr) + np.diff(graph.in_edges.indptr)
    sizes = np.bincount(assignments)

    def group_members(values: np.ndarray) -> list[np.ndarray]:
        return np.split(np.lexsort([-values, assignments]), sizes.cumsum()[:-1])

    typicality = internal_degrees * (internal_degrees / degrees.clip(1))
    communities: list[Community] = []
    for by_strength, by_typicality in zip(group_members(internal_degrees), group_members(typicality), strict=True):
        strongest = by_strength[:LISTED_MEMBER_COUNT]
        typical = by_typicality[:LISTED_MEMBER_COUNT]
        community = Community(
            community=len(communities),
            size=len(by_strength),
            strongest=graph.node_ids.take(strongest).to_pylist(),
            typical=graph.node_ids.take(typical).to_pylist(),
        )
        if graph.source_count is not None:
            community["sources"] = int(np.count_nonzero(by_strength < graph.source_count))
            community["targets"] = community["size"] - community["sources"]
            community["strongest_sides"] = build_side_column(strongest, graph.source_count).to_pylist()
            community["typical_sides"] = build_side_column(typical, graph.source_count).to_pylist()
        communities.append(community)
    return communities
