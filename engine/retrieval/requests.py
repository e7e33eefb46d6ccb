"""A request for lists, with the user's ids resolved to node indices."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dlsm.engine.config.options import (
    DataSource,
    QueryInputOptions,
    RecommendOptions,
    ScorerName,
    Side,
    UnknownIdPolicy,
)
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph import Graph
from dlsm.engine.graph.graph_index import SIDES
from dlsm.engine.graph.node_index import to_arrow
from dlsm.engine.graph.pairs import Pairs

logger = logging.getLogger("dlsm")


class ListRequest(NamedTuple):
    """What `Recommender` lists. It can be pickled, and holds nothing of the run."""

    queries: np.ndarray  # int32 node indices
    k: int
    scorer: ScorerName | None = None  # None selects the ranker if the run has one.
    incoming: bool = False
    candidates: np.ndarray | None = None  # int32 node indices; None allows every node.
    excluded: Pairs | None = None
    include_known: bool = False
    explain: bool = False


def resolve_request(graph: Graph, nodes: DataSource, options: RecommendOptions) -> ListRequest:
    """Read the files and look up the ids of the complete, validated `options`.

    Raises:
        DlsmError: For an unknown id, unless `unknown_ids` is "skip", and if no candidate remains.
    """
    query_side, partner_side = SIDES[::-1] if options["direction"] == "in" else SIDES
    candidates = excluded = None
    if options["candidates"] is not None:
        from dlsm.engine.io.readers.nodes import read_node_ids

        candidate_ids = read_node_ids(options["candidates"], graph, options["encoding"])
        candidates = find_nodes(graph, candidate_ids, options["unknown_ids"], partner_side)
        if not len(candidates):
            raise DlsmError("`candidates` names no node of the graph; list at least one id.")
    if options["exclude"] is not None:
        batches = list(stream_known_pairs(graph, options["exclude"], options))
        if batches:
            excluded = Pairs(
                np.concatenate([batch.sources for batch in batches]),
                np.concatenate([batch.targets for batch in batches]),
            )
    return ListRequest(
        queries=find_nodes(graph, nodes, options["unknown_ids"], query_side),
        k=options["k"],
        scorer=options["scorer"],
        incoming=options["direction"] == "in",
        candidates=candidates,
        excluded=excluded,
        include_known=options["include_known"],
        explain=options["explain"],
    )


def find_nodes(graph: Graph, ids: DataSource, unknown_ids: UnknownIdPolicy, side: Side | None) -> np.ndarray:
    """Return the int32 indices of one id or of several, in order; for None, those of all nodes of `side`."""
    if ids is None:
        nodes = graph.get_side_range(side)
        return np.arange(nodes.start, nodes.stop, dtype=np.int32)
    ids = [ids] if isinstance(ids, int | np.integer) else ids
    if unknown_ids == "error":
        return graph.lookup(ids, side)
    indices = graph.index.find(to_arrow(ids), side)
    if skipped_count := np.count_nonzero(indices < 0):
        logger.warning("Skipped %d ids that are not in the graph.", skipped_count)
    return indices[indices >= 0]


def stream_known_pairs(graph: Graph, source: DataSource, options: QueryInputOptions) -> Iterator[Pairs]:
    """Yield the pairs of a file or table in batches, without labels. With "skip", omit those with an unknown id."""
    from dlsm.engine.io.readers.pairs import UnknownIdMode, stream_pairs

    skipped_count = 0
    unknown_ids: UnknownIdMode = "error" if options["unknown_ids"] == "error" else "mark"
    for pairs in stream_pairs(source, graph, unknown_ids=unknown_ids, options={"encoding": options["encoding"]}):
        is_known = (pairs.sources >= 0) & (pairs.targets >= 0)
        skipped_count += int(np.count_nonzero(~is_known))
        yield Pairs(pairs.sources[is_known], pairs.targets[is_known])
    if skipped_count:
        logger.warning("Skipped %d pairs with an id that is not in the graph.", skipped_count)
