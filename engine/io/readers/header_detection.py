"""Heuristics for the first rows of a text table: titles, and headers without known names."""

import re
from collections.abc import Callable, Sequence

from dlsm.engine.io.readers.columns import ENTITIES, NUMBER, normalize_column_name
from dlsm.engine.io.readers.sides import find_two_kinds

COLUMN_NAME = re.compile(r"[#%:]?[^\W\d][\w .:()-]*")
ROLES = "manager|employee|friend|follows|author|caller|callee|buyer|seller|customer|supplier|voter|winner|loser"
COMMON_NAME = re.compile(f"({ENTITIES}|{ROLES}|source|src|from|target|dst|to)+")
MAX_TITLE_ROW_COUNT = 8
MAX_HEADER_ROW_COUNT = 3

HasNode = Callable[[list[str]], bool]  # Whether any of the ids is a node.
Rows = Sequence[list[str]]


def count_title_rows(
    rows: Rows, named_rows: Sequence[int], column_count: int, id_count: int, is_whitespace_delimited: bool
) -> int:
    """Return the number of rows that precede the header or the data.

    Args:
        named_rows: The indices of the rows that have known column names.
        column_count: The most frequent row length.
        id_count: The number of id columns that the reader requires.
    """
    limit = min(MAX_TITLE_ROW_COUNT, len(rows) - 1)
    for index in range(1, min(MAX_HEADER_ROW_COUNT, limit)):
        if id_count > 1 and _names_two_kinds(rows, index):
            return index
    for index, row in enumerate(rows[:limit]):
        filled = [field for field in row if field]
        if is_whitespace_delimited:
            is_irregular = len(row) != column_count and not all(map(NUMBER.fullmatch, row[1:2]))
        else:
            is_irregular = len(filled) == 1 < column_count and bool(row[0]) and (id_count > 1 or bool(named_rows))
        precedes_header = id_count > 1 and index + 1 in named_rows and row != rows[index + 1]
        if index in named_rows or all(map(NUMBER.fullmatch, filled[:2])) or not (is_irregular or precedes_header):
            return index
    return limit


def _names_two_kinds(rows: Rows, index: int) -> bool:
    """Return whether the row at `index` is the only one like `user,item`, and no other row has its names."""
    names = {rows[index][position] for position in find_two_kinds(rows[index]) or []}
    if not names or any(character.isdigit() for name in names for character in name):
        return False
    return all(names.isdisjoint(row) and not find_two_kinds(row) for row in (*rows[:index], *rows[index + 1 :]))


def omits_row_name_column(rows: Rows, is_first_row_quoted: bool) -> bool:
    """Return whether the first row is a header as R's `write.table` writes it, with no field for the row names."""
    header, *data = rows
    if not data or any(len(row) != len(header) + 1 for row in data) or not all(map(COLUMN_NAME.fullmatch, header)):
        return False
    row_names = [row[0] for row in data]
    if is_first_row_quoted and len(header) > 1:
        return len(set(row_names)) == len(data)
    return len(header) > 1 and len(data) > 3 and row_names == [str(number + 1) for number in range(len(data))]


def is_header(row: Sequence[str], data: Rows, id_positions: Sequence[int], has_node: HasNode) -> bool | None:
    """Return whether `row`, which has no known column names, is the header of `data`; None if there is no evidence."""
    id_fields = [row[position] for position in id_positions]
    if not row[0] and all(row[1:]) and len(row) > len(id_positions):
        return True  # A data frame's unnamed index.
    if not all(map(COLUMN_NAME.fullmatch, id_fields)) or has_node(id_fields):
        return False
    if len(id_fields) == 2 and find_two_kinds(row):
        return True
    columns: list[list[str]] = [[] for _ in row]
    for data_row in data:
        for column, field in zip(columns, data_row, strict=False):
            if field:
                column.append(field)
    has_word_above_numbers = any(
        COLUMN_NAME.fullmatch(field) and column and all(map(NUMBER.fullmatch, column))
        for field, column in zip(row, columns, strict=True)
    )
    if has_word_above_numbers or any(COMMON_NAME.fullmatch(normalize_column_name(field)) for field in id_fields):
        return True
    if len(data) < 3:
        return None
    if all(_classify(row[position]) not in map(_classify, columns[position]) for position in id_positions):
        return True
    # Column names often differ only in their last character, as `u` and `v` do; but so do ids such as `n1` and `n2`.
    prefix = id_fields[0][:-1]
    if len(id_fields) == 2 and id_fields[1][:-1] == prefix:
        return all(field[:-1] != prefix for position in id_positions for field in columns[position]) or None
    return None


def _classify(field: str) -> tuple[bool, ...]:
    """Return the character classes by which a column name differs from the ids below it."""
    return (
        field[:1].isupper(),
        field.isascii() or field.lower() != field.upper(),
        any(character.isdigit() for character in field),
        any(character in "@/." for character in field),
    )
