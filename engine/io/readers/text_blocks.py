"""Parsing delimited text in blocks. pyarrow parses a block of regular rows; any other block is split row by row."""

import io
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.limits import check_column_count
from dlsm.engine.graph.node_index import format_value
from dlsm.engine.io.readers.dialects import COMMENT, WHITESPACE, normalize_for_arrow, split_row
from dlsm.engine.io.readers.locations import LocalInput

log = logging.getLogger("dlsm")

BLOCK_SIZE = 1 << 22  # Characters parsed at once, and the length up to which a line is always accepted.
MAX_QUOTED_LINE_COUNT = 500
LINE_ENDS = ("\n", "\r")
QUOTED_FIELD_OR_LINE_END = re.compile(r'((?<![^\t,;|\r\n])"(?:[^"]++|"")*+"(?=[\t,;|\r\n]))|\r\n?')


class TextBlock(NamedTuple):
    """Complete, newline-terminated rows."""

    first_line: int  # Counted from 1.
    text: str


def read_blocks(file: LocalInput, first_line: int = 1) -> Iterator[TextBlock]:
    """Yield the text from `first_line` on. Raise `DlsmError` for an overlong line or for undecodable text."""
    with file.open_text() as stream:
        for _ in range(first_line - 1):
            stream.readline()
        while text := stream.read(BLOCK_SIZE):
            text += stream.readline(BLOCK_SIZE)
            if '"' in text and text.count('"') % 2 and text.endswith(LINE_ENDS):
                text += _read_rest_of_quoted_field(stream)
            if "\0" in text:
                raise UnicodeError("it contains NUL characters")
            if not text.endswith(LINE_ENDS):
                if stream.read(1):
                    raise DlsmError(f"{file.name} has a line of over {BLOCK_SIZE:,} characters, which is the limit.")
                text += "\n"
            if "\r" in text:
                text = _normalize_line_ends(text)
            yield TextBlock(first_line, text)
            first_line += text.count("\n")


@dataclass
class BlockParser:
    """Splits the blocks of the file `name` into rows or columns."""

    name: str
    delimiter: str
    column_count: int
    header: list[str] | None = None
    has_reported_comment: bool = False

    def parse_columns(
        self, block: TextBlock, positions: Sequence[int], strict: bool = True, optional_count: int = 0
    ) -> tuple[Sequence[int], list[pa.Array]]:
        """Return each row's line number, and the text columns. Unless `strict`, malformed rows are skipped.

        The last `optional_count` columns are empty in a row that ends before them.
        """
        line_count = block.text.count("\n")
        if columns := self.parse_with_arrow(block.text, positions, line_count):
            return range(block.first_line, block.first_line + line_count), columns
        return self.parse_by_row(block, positions, strict, optional_count)

    def parse_with_arrow(self, text: str, positions: Sequence[int], line_count: int) -> list[pa.Array] | None:
        """Return the columns if every line is one complete, regular row, and None otherwise."""
        data = normalize_for_arrow(text.encode(), self.delimiter)
        if data is None or (self.header and self.delimiter.join(self.header).encode() in data.replace(b'"', b"")):
            return None
        names = [str(position) for position in range(self.column_count)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.large_string()),
                    include_columns=[names[position] for position in positions],
                ),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != line_count:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        if self.delimiter != WHITESPACE and (b" " in data or (self.delimiter != "\t" and b"\t" in data)):
            columns = [pc.ascii_trim(column, " \t") for column in columns]
        return columns if pc.min(pc.binary_length(columns[0])).as_py() else None

    def parse_by_row(
        self, block: TextBlock, positions: Sequence[int], strict: bool = True, optional_count: int = 0
    ) -> tuple[list[int], list[pa.Array]]:
        """Return what `parse_columns` does, for any block."""
        rows: dict[int, list[str]] = {}
        min_field_count = max(positions[: len(positions) - optional_count]) + 1
        for line_number, row in self.iterate_rows(block):
            # NetworkX ends a row with a dict of attributes, which may contain spaces.
            has_attributes = self.delimiter == WHITESPACE and len(row) > 2 and row[2].startswith("{")
            if len(row) < min_field_count or (any(row[self.column_count :]) and not has_attributes):
                if row[0].startswith(("#", "%")):
                    self._report_comment(line_number)
                elif strict:
                    raise DlsmError(
                        f"{self.name}, line {line_number}: {format_value(self.delimiter.join(row))} has {len(row)} "
                        f"field(s) where {self.column_count} are expected; correct or remove the line."
                    )
            else:
                rows[line_number] = row + [""] * (max(positions) + 1 - len(row))
        if self.column_count > 1 and self.header and self.header in rows.values():
            # Concatenated files repeat the header. Such a row is data only if its fields also occur in other rows.
            other_rows = {line_number: row for line_number, row in rows.items() if row != self.header}
            values = {row[position] for row in other_rows.values() for position in positions}
            if not values.issuperset(self.header[position] for position in positions):
                rows = other_rows
        columns = [pa.array([row[position] for row in rows.values()], pa.large_string()) for position in positions]
        return list(rows), columns

    def iterate_rows(self, block: TextBlock) -> Iterator[tuple[int, list[str]]]:
        """Yield (line number, fields) for the rows that are neither comments nor blank."""
        line_number, text = block
        start = 0
        while start < len(text):
            end = text.index("\n", start) + 1
            if COMMENT.match(text, start, end):
                self._report_comment(line_number)
            else:
                try:
                    row, end = split_row(text, start, self.delimiter, self.column_count)
                except ValueError as error:
                    raise DlsmError(f"{self.name}, line {line_number}: {error}; correct the line.") from None
                check_column_count(self.name, len(row))
                if any(row):
                    yield line_number, row
            line_number += text.count("\n", start, end)
            start = end

    def _report_comment(self, line_number: int) -> None:
        if not self.has_reported_comment:
            log.warning("%s, line %d: skipping this comment and any later ones.", self.name, line_number)
            self.has_reported_comment = True


def _normalize_line_ends(text: str) -> str:
    """Convert CR and CRLF to LF. Where rows end in LF, a CR in a quoted field is part of its value."""
    first_line = text[: text.find("\n") + 1]
    if '"' in text and first_line and "\r" not in first_line:
        return QUOTED_FIELD_OR_LINE_END.sub(lambda match: match[1] or "\n", text)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_rest_of_quoted_field(stream: io.TextIOBase) -> str:
    text = ""
    for _ in range(MAX_QUOTED_LINE_COUNT):
        text += (line := stream.readline(BLOCK_SIZE))
        if line.count('"') % 2 or not line.endswith(LINE_ENDS) or len(text) > BLOCK_SIZE:
            break
    return text
