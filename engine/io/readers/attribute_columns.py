"""Choosing the columns of an edge table that hold weights and times."""

import re
from collections.abc import Sequence
from typing import Literal

from dlsm.engine.config.options import AttributeChoice
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import format_value
from dlsm.engine.graph.schema import AttributeColumn
from dlsm.engine.io.readers.columns import describe_columns, find_name, normalize_column_name
from dlsm.engine.io.readers.request import EdgeRequest
from dlsm.engine.io.readers.tables import Table

Role = Literal["weight", "time"]

ROLES: tuple[Role, Role] = ("weight", "time")
EVENT_WORDS = "event|edge|review|rating|order|invoice|transaction|purchase|visit|checkin|interaction"
# Patterns for normalized names, best first.
USUAL_NAMES: dict[Role, list[str]] = {
    "weight": [
        "(edge)?weights?",
        "(edge|play|listen|click|view|visit|message|interaction)?(count|cnt)s?",
        "plays|clicks|frequency|strength",
        "ratings?|stars|sign",
    ],
    "time": [
        f"(unix)?({EVENT_WORDS})?(timestamp|datetime|time|ts)(s|ms|utc)?",
        "created(at|utc)",
        f"({EVENT_WORDS}|creation)?dates?",
    ],
}


def is_explicit(choice: AttributeChoice) -> bool:
    """Return whether `choice` names a column."""
    return choice is not None and not isinstance(choice, bool)


def find_chosen_position(table: Table, role: Role, choice: AttributeChoice) -> int:
    """Return the position of the column with the name or number `choice`. Raise `DlsmError` if there is none."""
    if (position := find_name(table.header or [], str(choice))) is not None:
        return position
    if str(choice).isdecimal() and 1 <= int(str(choice)) <= table.column_count:
        return int(str(choice)) - 1
    description = describe_columns(table.header, table.column_count)
    raise DlsmError(f"{table.name} has no column for `{role}={choice!r}`: {description}.")


def list_candidates(
    table: Table, role: Role, request: EdgeRequest, used_positions: Sequence[int], default_position: int | None
) -> list[int]:
    """Return the positions that may hold `role`, best first.

    Args:
        used_positions: The columns that have another role.
        default_position: Where the file's format has `role`.

    Raises:
        DlsmError: The column that `request` names is absent or used.
    """
    choice: AttributeChoice = getattr(request, role)
    if choice is False:
        return []
    if is_explicit(choice):
        if (position := find_chosen_position(table, role, choice)) in used_positions:
            raise DlsmError(
                f"{table.name}: `{role}={choice!r}` names a column that has another role; choose the endpoints with "
                "`source` and `target`."
            )
        return [position]
    header = table.header or []
    positions: list[int | None] = []
    if (base := request.base_schema) and choice is None:
        stored: AttributeColumn | None = getattr(base.attributes, role, None)
        if stored is None:
            return []
        has_same_layout = base.columns is not None and base.columns.column_count == table.column_count
        if header and stored.name is not None:
            positions.append(find_name(header, stored.name))
        elif has_same_layout:
            positions.append(stored.position)
    names = list(map(normalize_column_name, header))
    for pattern in USUAL_NAMES[role]:
        positions += [position for position, name in enumerate(names) if re.fullmatch(pattern, name)]
    return [
        position
        for position in dict.fromkeys([*positions, default_position])
        if position is not None and position < table.column_count and position not in used_positions
    ]


def describe_column(table: Table, position: int) -> str:
    """Return the quoted name or the number of a column, for a message."""
    return format_value(table.header[position]) if table.header else f"column {position + 1}"
