"""The overlapping communities of a model's ladder: which are active, their members, and their hierarchy."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.config.options import Side
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.graph_index import build_side_column
from dlsm.engine.models.registry import get_model_spec

ROW_CHUNK_SIZE = 2**14
LISTED_MEMBER_COUNT = 10
MAX_PARENT_COUNT = 5
MIN_RELATIVE_SIZE = 0.25  # Relative to the size that an even division of the nodes would give.
MIN_RELATIVE_SHARE = 0.25  # Of a derived membership, relative to the node's largest in the layer.
MAX_NODE_FRACTION = 0.95  # A community of nearly all nodes separates nothing.

type NodeId = int | str


class OverlappingCommunity(TypedDict):
    """An active community of one layer."""

    community: int  # Its index in the layer's membership vector.
    size: int
    strongest: list[NodeId]  # The members with the highest membership.
    strongest_sides: NotRequired[list[Side]]  # On a bipartite graph, the side of each.


class LayerSummary(TypedDict):
    """The active communities of one layer."""

    layer: int  # Counted from 1 at the top.
    truncation: int  # The layer's width.
    active: int
    members: list[OverlappingCommunity]


class HierarchyLink(TypedDict):
    """A link from a community of `layer` to a `parent` in the layer above."""

    layer: int
    community: int
    parent: int
    weight: float


def iterate_row_ranges(row_count: int) -> Iterator[slice]:
    """Yield consecutive ranges of at most `ROW_CHUNK_SIZE` rows."""
    return (slice(start, min(start + ROW_CHUNK_SIZE, row_count)) for start in range(0, row_count, ROW_CHUNK_SIZE))


def has_derived_memberships(store: EmbeddingStore) -> bool:
    """Return whether the memberships are shares of a node's edges that `MembershipReadout` derived from `z`."""
    return store.metadata.get("derived_memberships", False)


def _select_large_shares(shares: np.ndarray) -> np.ndarray:
    return shares > MIN_RELATIVE_SHARE * shares.max(1, keepdims=True)


class MembershipLayer:
    """The column `membership_<number>`, read in chunks.

    Attributes:
        sizes: int64 `[width]`, the member count of each community.
        active_mask: bool `[width]`, whether a community's size is within the bounds.
    """

    def __init__(self, store: EmbeddingStore, number: int) -> None:
        membership_rule = get_model_spec(store.metadata["model"]).membership_rule
        assert membership_rule is not None, "A model that stores memberships declares their rule."
        self.number = number
        self.column = f"membership_{number}"
        self._store = store
        self._membership_rule = _select_large_shares if has_derived_memberships(store) else membership_rule

        width = store.column_dims[self.column]
        self.sizes = np.zeros(width, np.int64)
        self._top_values = np.empty((0, width), np.float32)
        self._top_nodes = np.empty((0, width), np.int64)
        for rows in iterate_row_ranges(store.node_count):
            values = store.read(self.column, rows)
            member_mask = self._membership_rule(values)
            self.sizes += member_mask.sum(0)
            self._update_top_members(np.where(member_mask, values, -np.inf), np.arange(rows.start, rows.stop))
        min_size = max(2, MIN_RELATIVE_SIZE * store.node_count / width)
        self.active_mask = (self.sizes >= min_size) & (self.sizes <= MAX_NODE_FRACTION * store.node_count)

    def _update_top_members(self, values: np.ndarray, nodes: np.ndarray) -> None:
        if len(self._top_values) == LISTED_MEMBER_COUNT:  # Few rows can still enter, and sorting all would dominate.
            candidate_mask = (values > self._top_values[-1]).any(1)
            values = values[candidate_mask]
            nodes = nodes[candidate_mask]
        all_values = np.concatenate([self._top_values, values])
        all_nodes = np.concatenate([self._top_nodes, np.broadcast_to(nodes[:, None], values.shape)])
        order = np.argsort(-all_values, axis=0, kind="stable")[:LISTED_MEMBER_COUNT]  # The lower index wins a tie.
        self._top_values = np.take_along_axis(all_values, order, 0)
        self._top_nodes = np.take_along_axis(all_nodes, order, 0)

    def list_communities(self, rows: slice) -> pa.Array:
        """Return, for each node of `rows`, the int32 list of its active communities."""
        member_mask = self._membership_rule(self._store.read(self.column, rows)) & self.active_mask
        offsets = np.concatenate([[0], member_mask.sum(1).cumsum()]).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, member_mask.nonzero()[1].astype(np.int32))

    def summarize(self, graph: Graph) -> LayerSummary:
        """Return the size and the strongest members of each active community."""
        members = []
        for index in np.flatnonzero(self.active_mask).tolist():
            nodes = self._top_nodes[: self.sizes[index], index]
            strongest = graph.node_ids.take(nodes).to_pylist()
            community = OverlappingCommunity(community=index, size=int(self.sizes[index]), strongest=strongest)
            if graph.source_count is not None:
                community["strongest_sides"] = build_side_column(nodes, graph.source_count).to_pylist()
            members.append(community)
        return {"layer": self.number, "truncation": len(self.sizes), "active": len(members), "members": members}


def read_membership_layers(store: EmbeddingStore) -> list[MembershipLayer]:
    """Return the layers from the top. A model without a ladder has none."""
    layer_count = sum(name.startswith("membership_") for name in store.column_dims)
    return [MembershipLayer(store, number) for number in range(1, layer_count + 1)]


def build_hierarchy(layers: list[MembershipLayer], weights: list[np.ndarray]) -> list[HierarchyLink]:
    """Link each active community to the active ones above it with the highest weights, as in LGVG's Fig. 4.

    `weights` has a matrix `[child width, parent width]` for each pair of consecutive layers.
    """
    links = []
    for (parent_layer, layer), matrix in zip(pairwise(layers), weights, strict=True):
        parents = np.flatnonzero(parent_layer.active_mask)
        for community in np.flatnonzero(layer.active_mask).tolist():
            for parent in parents[np.argsort(-matrix[community, parents])[:MAX_PARENT_COUNT]].tolist():
                weight = float(matrix[community, parent])
                links.append(HierarchyLink(layer=layer.number, community=community, parent=parent, weight=weight))
    return links
