"""Recognizing a bipartite input, and the side of the nodes that a table lists."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.config.options import Side
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph_index import SIDES
from dlsm.engine.graph.node_index import as_text, format_value
from dlsm.engine.graph.schema import EdgeColumns
from dlsm.engine.io.readers.columns import EDGE_ATTRIBUTE, FRAME_INDEX, NODE, ROW_ID, Column, normalize_column_name
from dlsm.engine.io.readers.tables import ColumnBatch, Table

log = logging.getLogger("dlsm")

SIDE = Column("side", "side", holds_ids=False)
# Two columns with names of one kind may share nodes, as `user,customer` or `paper,article` do.
ENTITY_KINDS = {
    "person": "user uid customer cust client member visitor person account profile player student learner patient "
    "author actor reader reviewer listener viewer shopper buyer subscriber household developer",
    "item": "item iid product prod sku asin stockcode isbn movie film anime show video book paper article news "
    "document doc page post tweet track song album podcast game app recipe joke course job ad question repo content",
    "collection": "playlist order invoice basket cart session",
    "artist": "artist band",
    "place": "business venue location loc poi place restaurant hotel store shop",
    "group": "group subreddit forum club project",
    "term": "tag hashtag genre topic keyword word term skill ingredient",
    "drug": "drug compound chemical",
    "gene": "gene protein",
    "disease": "disease symptom",
}
KINDS_BY_NAME = {name: kind for kind, names in ENTITY_KINDS.items() for name in names.split()}
# Columns of an interaction log that precede or separate its endpoints.
INTERACTION_ATTRIBUTE = re.compile(r"(review|rating|interaction|purchase|visit)id|(event|action|behaviou?r)(type)?")
ID_SUFFIX = re.compile(r"(ids?|idx|index|key|code|no|number|name|title)$")


def choose_bipartite(name: str, option: bool | None, evidence: str | None) -> bool:
    """Return whether to read the input `name` as bipartite: as `option` says, or else if there is `evidence`."""
    if option is None and evidence:
        log.info("%s is bipartite, since %s; `bipartite=False` overrides this.", name, evidence)
        return True
    if option is False and evidence:
        log.warning("%s is read as one set of nodes, although %s.", name, evidence)
    return bool(option)


def has_two_kinds(names: Sequence[str]) -> bool:
    """Return whether two column names denote different kinds of entity, as `userID` and `movie_id` do."""
    kinds = {_find_kind(name) for name in names}
    return len(kinds) == len(SIDES) and None not in kinds


def find_two_kinds(header: Sequence[str]) -> list[int] | None:
    """Return the positions of the first two columns that do not describe an edge, if they are two kinds of entity."""
    patterns = (FRAME_INDEX, ROW_ID, EDGE_ATTRIBUTE, INTERACTION_ATTRIBUTE)
    positions = [
        position
        for position, name in enumerate(header)
        if not any(pattern.fullmatch(normalize_column_name(name)) for pattern in patterns)
    ][:2]
    return positions if has_two_kinds([header[position] for position in positions]) else None


class NodeColumns:
    """The id and side columns of tables about the nodes of a graph whose input had the columns `edge_columns`.

    Attributes:
        id_column: For a bipartite graph, its usual names include those of the edge columns.
    """

    def __init__(self, is_bipartite: bool, edge_columns: EdgeColumns | None) -> None:
        self._is_bipartite = is_bipartite
        self._side_patterns: list[str] = []
        self.id_column = NODE
        if is_bipartite:
            for side in SIDES:
                key = getattr(edge_columns, side, None)
                name = normalize_column_name(key).removesuffix("id") if isinstance(key, str) else ""
                self._side_patterns.append(f"({re.escape(name or side)}|{side})(id)?")
            *patterns, weakest_pattern = NODE.patterns.split()
            self.id_column = NODE._replace(patterns=" ".join([*patterns, *self._side_patterns, weakest_pattern]))

    def find_side_positions(self, table: Table) -> list[int]:
        """Return a list with the position of the `side` column, if the table has one and the graph is bipartite."""
        position = SIDE.find(table.header or []) if self._is_bipartite else None
        return [] if position is None else [position]

    def read_sides(self, table: Table, id_position: int, batch: ColumnBatch) -> np.ndarray | None:
        """Return bool `[row_count]`: whether each row is a target; None if the table does not say.

        The last column of `batch` must be the `side` column, if there is one. Raise `DlsmError` for an invalid side.
        """
        if self.find_side_positions(table):
            sides = pc.ascii_lower(as_text(batch.columns[-1]))
            codes = pc.index_in(sides, pa.array(SIDES, sides.type))
            if codes.null_count:
                row = pc.index(codes.is_null(), True).as_py()
                side = format_value(batch.columns[-1][row])
                raise DlsmError(f"{batch.describe_row(row)}: the side is {side}; expected source or target.")
            return codes.to_numpy() == SIDES.index("target")
        named_side = self.find_named_side(table.header[id_position]) if table.header else None
        return None if named_side is None else np.full(len(batch.columns[0]), named_side == "target")

    def find_named_side(self, column_name: str) -> Side | None:
        """Return the side whose ids a column of this name holds, if the graph is bipartite and the name says."""
        name = normalize_column_name(column_name)
        matches = [
            side for side, pattern in zip(SIDES, self._side_patterns, strict=False) if re.fullmatch(pattern, name)
        ]
        return matches[0] if len(matches) == 1 else None


def _find_kind(column_name: str) -> str | None:
    name = normalize_column_name(column_name)
    stem = ID_SUFFIX.sub("", name)
    return KINDS_BY_NAME.get(name) or KINDS_BY_NAME.get(stem) or KINDS_BY_NAME.get(stem.removesuffix("s"))
