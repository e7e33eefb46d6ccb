"""Matching the columns that a reader requires to the columns of a table."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from dlsm.engine.config.options import EdgeColumnOptions
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.limits import MAX_COLUMN_COUNT
from dlsm.engine.graph.node_index import format_value
from dlsm.engine.graph.schema import EdgeColumns

NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
ENTITIES = "node|vertex|user|account|paper|page|article|person|character|protein|gene|item|name|id"
# The remaining patterns match normalized column names.
FRAME_INDEX = re.compile(r"|unnamed0|indexlevel0")  # Added when a data frame is saved.
ROW_ID = re.compile(r"(edge|row|event|record|link|transaction)?id|index|row")
EDGE_ATTRIBUTE = re.compile(
    r"(unix|event|created|updated)?(time|timestamp|ts|date|datetime)|(created|updated)at|year|month|day"
    r"|(edge)?(weight|count|rating|score|amount|value|type)|relation(ship)?(type)?|predicate"
)
AMBIGUOUS_SOURCE = re.compile(r"head|parent")  # Conventions disagree on whether such a column is the source.


class Column(NamedTuple):
    """A column that a reader requires."""

    role: str
    patterns: str  # Space-separated patterns for normalized names, best first.
    holds_ids: bool = True
    choice: str | int | None = None  # The user's choice: a name, or a number counted from 1.
    stored: EdgeColumns | None = None  # The endpoint columns of the input of the graph that the table refers to.

    @property
    def number(self) -> int | None:
        """`choice` as a column number counted from 1, if it is one."""
        return int(self.choice) if self.choice is not None and str(self.choice).isdecimal() else None

    @property
    def stored_key(self) -> str | int | None:
        """The name or the zero-based position that this endpoint had in the graph's input."""
        return getattr(self.stored, self.role) if self.stored and self.choice is None else None

    def find(self, header: Sequence[str]) -> int | None:
        """Return the position of the column named `choice`, or else of the one with the best usual name."""
        if self.choice is not None:
            return find_name(header, str(self.choice))
        any_pattern = re.compile(self.patterns.replace(" ", "|"))
        candidates = [
            (position, normalize_column_name(name))
            for position, name in enumerate(header)
            if any_pattern.fullmatch(normalize_column_name(name))
            and (position < 2 or name.casefold() not in ("start", "end"))  # Further right, these are times.
        ]
        for pattern in self.patterns.split():
            for position, name in candidates:
                if re.fullmatch(pattern, name):
                    return position
        return None


def _build_endpoint_patterns(words: str, suffixes: str) -> str:
    any_word = "|".join(words.split())
    exact = " ".join(f"{word}(node|vertex)?(id)?" for word in words.split())
    return (
        f"{exact} ({any_word})({ENTITIES}|url|index|idx)+ ({ENTITIES})+({any_word}) (numeric)?({ENTITIES})+[{suffixes}]"
    )


SOURCE_WORDS = "source src from start head origin sender follower citing parent"
TARGET_WORDS = "target dst dest destination tgt to end tail receiver recipient followee followed following cited child"
SOURCE = Column("source", _build_endpoint_patterns(SOURCE_WORDS, "1a"))
TARGET = Column("target", _build_endpoint_patterns(TARGET_WORDS, "2b"))
NODE = Column("id", "id node(id)?s? vertex(id)? ids name")
LABEL = Column("label", "class community category group cluster labels? y", holds_ids=False)
EDGE_LABEL = Column("label", "labels? y (is)?edge exists truth", holds_ids=False)


def get_endpoint_columns(options: EdgeColumnOptions, stored: EdgeColumns | None = None) -> tuple[Column, Column]:
    """Return the source and target columns, with the user's choice and the columns of a graph's input."""
    return (
        SOURCE._replace(choice=options.get("source"), stored=stored),
        TARGET._replace(choice=options.get("target"), stored=stored),
    )


@lru_cache(MAX_COLUMN_COUNT)
def normalize_column_name(name: str) -> str:
    """Drop case and punctuation. Neo4j's `person:START_ID(People)` becomes `startid`."""
    neo4j_type = re.search(r":(START_ID|END_ID|ID)(\([^()]*\))?$", name, re.IGNORECASE)
    return re.sub(r"[\W_]", "", neo4j_type[1] if neo4j_type else name).casefold()


def find_name(header: Sequence[str], name: str) -> int | None:
    """Return the position of `name` in `header`, preferring a match of the same case."""
    if name in header:
        return header.index(name)
    folded_header = [column_name.casefold() for column_name in header]
    return folded_header.index(name.casefold()) if name.casefold() in folded_header else None


def has_known_names(row: Sequence[str], required: Sequence[Column]) -> bool:
    """Return whether `row` has a chosen column name, the stored ones, or usual names for every id column."""
    if any(column.choice is not None and column.number is None and column.find(row) is not None for column in required):
        return True
    stored_names = [key for column in required if isinstance(key := column.stored_key, str)]
    if stored_names and all(find_name(row, name) is not None and not NUMBER.fullmatch(name) for name in stored_names):
        return True
    return all(column._replace(choice=None).find(row) is not None for column in required if column.holds_ids)


def describe_columns(header: Sequence[str] | None, column_count: int) -> str:
    """Return a clause that lists the columns of a table, for a message."""
    if header:
        return f"its columns are {', '.join(map(format_value, header[:12]))}"
    return f"it has {column_count} and no header"


def select_columns(name: str, header: Sequence[str] | None, column_count: int, required: Sequence[Column]) -> list[int]:
    """Return the position of each required column: as chosen, else by its name, else the first plausible one.

    Raises:
        DlsmError: The table `name` lacks a column, or only one of the two endpoints can be identified.
    """
    description = describe_columns(header, column_count)
    matches = _match_names(header or [], required)
    for index, column in enumerate(required):
        if column.choice is not None and matches[index] is None:
            if column.number is None or not 1 <= column.number <= column_count:
                raise DlsmError(f"{name} has no column for `{column.role}={column.choice!r}`: {description}.")
            matches[index] = column.number - 1
    for index, column in enumerate(required):
        if column.choice is None and matches.count(matches[index]) > 1:
            matches[index] = None

    missing_count = matches.count(None)
    unused = [position for position in range(column_count) if position not in matches]
    if len(unused) < missing_count:
        roles = ", ".join(column.role for column in required)
        raise DlsmError(
            f"{name} has {column_count} column(s); expected {len(required)} ({roles}), "
            "separated by tabs, commas or spaces."
        )
    for pattern in (FRAME_INDEX, ROW_ID):
        if header and len(unused) > missing_count and pattern.fullmatch(normalize_column_name(header[unused[0]])):
            del unused[0]
    id_matches = [match for column, match in zip(required, matches, strict=True) if column.holds_ids]
    if len(id_matches) == 2 and id_matches.count(None) == 1 and len(unused) > missing_count:
        role = required[id_matches.index(None)].role
        raise DlsmError(f"{name} has no {role} column with a usual name ({description}); name it with `{role}`.")
    if header and id_matches == [None, None]:
        unused.sort(key=lambda position: bool(EDGE_ATTRIBUTE.fullmatch(normalize_column_name(header[position]))))
    positions = [unused.pop(0) if match is None else match for match in matches]
    if len(set(positions)) < len(positions):
        raise DlsmError(f"`source` and `target` name the same column of {name}; expected two different columns.")
    return positions


def _match_names(header: Sequence[str], required: Sequence[Column]) -> list[int | None]:
    """Match by name. The stored names take precedence if both are present, and the usual ones otherwise."""
    matches = [column.find(header) for column in required]
    stored_matches = {
        index: find_name(header, key)
        for index, column in enumerate(required)
        if isinstance(key := column.stored_key, str)
    }
    present = {index: position for index, position in stored_matches.items() if position is not None}
    if present and (len(present) == len(stored_matches) or None in matches[:2]):
        return [present.get(index, None if match in present.values() else match) for index, match in enumerate(matches)]
    if len(required) >= 2 and required[0].role == "source" and required[0].choice is required[1].choice is None:
        source, target = matches[:2]
        if source is not None and target is not None and AMBIGUOUS_SOURCE.search(header[source].casefold()):
            matches[:2] = sorted([source, target])
    return matches
