"""The map from a graph's ids to its node indices. A bipartite graph has a separate id space on each side."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import Side
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import NodeIndex, format_value

log = logging.getLogger("dlsm")

SIDES: tuple[Side, Side] = ("source", "target")
SIDE_REMEDY = "add a `side` column of source or target, or name the id column like a column of the edges"


class NodeKeys(NamedTuple):
    """The nodes that the rows of a table refer to."""

    ids: pa.Array  # [row_count]
    is_target: np.ndarray | None = None  # bool [row_count], if the table gives sides of a bipartite graph


class GraphIndex:
    """Finds nodes by id.

    Args:
        spaces: One index for all nodes; or that of the sources and that of the targets, which follow them.
    """

    def __init__(self, spaces: Sequence[NodeIndex]) -> None:
        self._spaces = spaces
        self.is_bipartite = len(spaces) == len(SIDES)
        self.count = sum(space.count for space in spaces)

    def find(self, ids: pa.Array, side: Side | None = None) -> np.ndarray:
        """Return the int32 index of each id, or -1.

        `side` applies to a bipartite graph only. Without it, an id of both sides is the target, with a warning.
        """
        if side is not None or not self.is_bipartite:
            return self._find_on_side(ids, side)
        sources, targets = (self._find_on_side(ids, each) for each in SIDES)
        if (is_ambiguous := (sources >= 0) & (targets >= 0)).any():
            node_id = format_value(ids[int(is_ambiguous.argmax())])
            log.warning("The id %s is on both sides; using the target. Pass `side='source'` for the source.", node_id)
        return np.maximum(sources, targets)

    def find_keys(self, name: str, keys: NodeKeys) -> np.ndarray:
        """Return the int32 node of each row of the table `name`, or -1. Raise `DlsmError` if its side is ambiguous."""
        if not self.is_bipartite:
            return self.find(keys.ids)
        sources, targets = (self._find_on_side(keys.ids, side) for side in SIDES)
        if keys.is_target is not None:
            return np.where(keys.is_target, targets, sources)
        if (is_ambiguous := (sources >= 0) & (targets >= 0)).any():
            node_id = format_value(keys.ids[int(is_ambiguous.argmax())])
            raise DlsmError(f"{name}: the id {node_id} is on both sides of the bipartite graph; {SIDE_REMEDY}.")
        return np.maximum(sources, targets)

    def contains(self, ids: pa.Array) -> np.ndarray:
        """Return bool `[id_count]`: whether each id is a node of any side."""
        return np.any([space.find(ids) >= 0 for space in self._spaces], axis=0)

    def has_any(self, ids: list[str]) -> bool:
        """Return whether at least one of `ids` is a node."""
        return any(space.has_any(ids) for space in self._spaces)

    def _find_on_side(self, ids: pa.Array, side: Side | None) -> np.ndarray:
        if side != "target" or not self.is_bipartite:
            return self._spaces[0].find(ids)
        sources, targets = self._spaces
        indices = targets.find(ids)
        indices[indices >= 0] += sources.count
        return indices


def build_graph_index(node_ids: pa.Array, source_count: int | None) -> GraphIndex:
    """Index `node_ids`. If `source_count` is not None, that many are sources and the others are targets."""
    parts = [node_ids] if source_count is None else [node_ids[:source_count], node_ids[source_count:]]
    return GraphIndex([NodeIndex(part) for part in parts])


def build_side_column(nodes: np.ndarray, source_count: int) -> pa.Array:
    """Return "source" or "target" for each of the node indices `nodes` of a bipartite graph."""
    return pa.array(SIDES, pa.large_string()).take(np.where(nodes < source_count, 0, 1))
