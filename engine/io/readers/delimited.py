"""A delimited text file as a table. The delimiter, titles and header are detected from the first lines."""

import io
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.graph.node_index import format_value
from dlsm.engine.io.readers.columns import Column, has_known_names
from dlsm.engine.io.readers.dialects import COMMENT, DELIMITERS, LONG_DELIMITERS, WHITESPACE, detect_delimiter
from dlsm.engine.io.readers.header_detection import (
    MAX_TITLE_ROW_COUNT,
    HasNode,
    count_title_rows,
    is_header,
    omits_row_name_column,
)
from dlsm.engine.io.readers.locations import LocalInput
from dlsm.engine.io.readers.sides import find_two_kinds
from dlsm.engine.io.readers.tables import ColumnBatch, Table
from dlsm.engine.io.readers.text_blocks import BlockParser, TextBlock, read_blocks

log = logging.getLogger("dlsm")

SAMPLE_LINE_COUNT = 500
MAX_ISOLATED_EDGE_FRACTION = 0.02


class DelimitedTable(Table):
    """A text table.

    Args:
        has_node: Tells ids from column names. Without it, the rest of the file is searched for the first row's fields.
        delimiters: The candidates; the last is the default.

    Attributes:
        sample_rows: The first rows, including any titles and header.
        first_data_line: The number of the line at which `read` starts.
    """

    def __init__(
        self,
        file: LocalInput,
        required: Sequence[Column],
        has_node: HasNode | None = None,
        delimiters: Sequence[str] = DELIMITERS,
    ) -> None:
        self.name = file.name
        self.header = None
        self.comments: list[str] = []
        self.column_count = len(required)
        self._file = file
        lines = self._sample_lines()
        if excel_hint := lines and re.fullmatch(r"sep=([\t;,|])\n", lines[0][1]):
            self._delimiter = excel_hint[1]
            del lines[0]
        else:
            self._delimiter = detect_delimiter([line for _, line in lines], delimiters)
        field_counts = Counter(line.count(self._delimiter) + 1 for _, line in lines)
        self._parser = BlockParser(
            self.name,
            "\t" if self._delimiter in LONG_DELIMITERS else self._delimiter,
            max(field_counts, key=lambda count: (field_counts[count], count), default=1),
        )
        self.first_data_line = self._first_line = lines[0][0] if lines else 1
        numbered_rows = list(islice(self.iterate_rows(), len(lines)))
        self.sample_rows = [row for _, row in numbered_rows]
        self.row_count = len(numbered_rows)
        if numbered_rows:
            self._detect_header(numbered_rows, lines[0][1].startswith('"'), required, has_node)
        self._parser.header = self.header
        self._parser.column_count = self.column_count
        if len(lines) == SAMPLE_LINE_COUNT and not file.is_compressed:
            sample_size = sum(len(line) for _, line in lines)
            # Later lines are often longer, so the estimate is divided by four to remain a lower bound.
            self.row_count = max(self.row_count, file.path.stat().st_size * len(lines) // sample_size // 4)

    def read_positions(self, positions: Sequence[int], optional_count: int = 0) -> Iterator[ColumnBatch]:
        for block in self._read_blocks(self.first_data_line):
            line_numbers, columns = self._parser.parse_columns(block, positions, optional_count=optional_count)
            if line_numbers:
                yield ColumnBatch(columns, partial(self._describe_row, line_numbers))

    def select_columns(self, required: Sequence[Column]) -> list[int]:
        """A file without a header uses the stored positions if it has the columns of the graph's input, and a label."""
        stored = required[0].stored
        label_count = sum(not column.holds_ids for column in required)
        is_alike = stored and self.header is None and stored.column_count + label_count == self.column_count
        if is_alike and all(isinstance(column.stored_key, int) for column in required[:2]):
            endpoints = [column._replace(choice=int(column.stored_key or 0) + 1) for column in required[:2]]
            labels = [column._replace(choice=self.column_count) for column in required[2:]]
            required = endpoints + labels
        return super().select_columns(required)

    def iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield (line number, fields) for all rows, of any length, including titles and the header."""
        for block in self._read_blocks(self._first_line):
            yield from self._parser.iterate_rows(block)

    def _read_blocks(self, first_line: int) -> Iterator[TextBlock]:
        for block in read_blocks(self._file, first_line):
            if self._delimiter in LONG_DELIMITERS:
                block = block._replace(text=block.text.replace(self._delimiter, "\t"))
            yield block

    def _describe_row(self, line_numbers: Sequence[int], row: int) -> str:
        return f"{self.name}, line {line_numbers[row]}"

    def _sample_lines(self) -> list[tuple[int, str]]:
        """Return the first lines that are neither blank nor comments, numbered. Leading comments are recorded."""
        lines: list[tuple[int, str]] = []
        for first_line, text in read_blocks(self._file):
            for line_number, line in enumerate(io.StringIO(text), first_line):
                if not COMMENT.match(line):
                    if line.strip(" \t,;\n"):
                        lines.append((line_number, line))
                elif not lines:
                    self.comments.append(line.strip())
                if len(lines) == SAMPLE_LINE_COUNT:
                    return lines
            if lines:
                break
        return lines

    def _detect_header(
        self,
        numbered_rows: list[tuple[int, list[str]]],
        is_first_row_quoted: bool,
        required: Sequence[Column],
        has_node: HasNode | None,
    ) -> None:
        """Set `header`, `column_count` and `first_data_line`."""
        rows = self.sample_rows
        id_count = sum(column.holds_ids for column in required)
        data_rows = [row for row in rows if not row[0].startswith(("#", "%"))] or rows
        usual_count = Counter(map(len, reversed(data_rows))).most_common(1)[0][0]
        named_rows = [index for index, row in enumerate(rows[:MAX_TITLE_ROW_COUNT]) if has_known_names(row, required)]
        if omits_row_name_column(rows, is_first_row_quoted):
            rows[0].insert(0, "")
            named_rows = [0]
        title_count = count_title_rows(rows, named_rows, usual_count, id_count, self._delimiter == WHITESPACE)
        for line_number, row in numbered_rows[:title_count]:
            self.comments.append(title := " ".join(filter(None, row)))
            if not title.startswith(("#", "%")):
                log.warning("%s, line %d: skipping %s as a title.", self.name, line_number, format_value(title))

        line_number, first_row = numbered_rows[title_count]
        has_header = title_count in named_rows
        self.column_count = len(first_row) if has_header else max(len(first_row), usual_count)
        self._parser.column_count = self.column_count
        first_row = first_row + [""] * (self.column_count - len(first_row))
        self.first_data_line = line_number + 1
        if not has_header and self.column_count >= len(required):
            has_header = self._classify_first_row(line_number, first_row, rows[title_count + 1 :], required, has_node)
        if has_header:
            self.header = first_row
            return
        self.first_data_line = line_number
        if self.comments:  # SNAP and NumPy put the column names in the last comment.
            names = re.findall(r"[^\s,;|]+", self.comments[-1].lstrip("#%"))
            if len(names) == self.column_count and has_known_names(names, required):
                self.header = names

    def _classify_first_row(
        self,
        line_number: int,
        row: list[str],
        data: list[list[str]],
        required: Sequence[Column],
        has_node: HasNode | None,
    ) -> bool:
        """Return whether a first row without known names is a header. A decision on weak evidence is logged."""
        positional = [column._replace(choice=None) if column.number is None else column for column in required]
        id_positions = self.select_columns(positional)[: sum(column.holds_ids for column in required)]
        has_header = is_header(row, data, id_positions, has_node or partial(self._has_other_row, id_positions, row))
        is_uncertain = has_header is None and len(id_positions) == 2 and has_node is None
        if is_uncertain:
            has_header = self._has_few_isolated_edges(id_positions)
        prefix = f"{self.name}, line {line_number}: reading {format_value(', '.join(row))} as"
        if has_header and row[0] and not find_two_kinds(row):
            log.warning("%s a header; if it is data, put a header above it.", prefix)
        elif is_uncertain and required[0].number is None:
            log.warning("%s an edge; if it is a header, name its columns with `source` and `target`.", prefix)
        return bool(has_header)

    def _has_other_row(self, positions: Sequence[int], row: list[str], ids: list[str]) -> bool:
        """Return whether one of `ids` occurs below `row`, other than in a copy of that row."""
        for block in self._read_blocks(self.first_data_line):
            if not any(node_id in block.text for node_id in ids):
                continue
            _, columns = self._parser.parse_columns(block, positions, strict=False)
            is_equal = [pc.equal(column, row[position]) for position, column in zip(positions, columns, strict=True)]
            differs = pc.invert(pc.and_(is_equal[0], is_equal[-1]))
            if any(pc.any(pc.is_in(column.filter(differs), pa.array(ids))).as_py() for column in columns):
                return True
        return False

    def _has_few_isolated_edges(self, positions: Sequence[int]) -> bool:
        """Return whether few rows have two ids that occur nowhere else, so that such a first row is not an edge."""
        for block in self._read_blocks(self.first_data_line):
            _, columns = self._parser.parse_columns(block, positions, strict=False)
            codes = pa.concat_arrays(columns).dictionary_encode().indices.to_numpy().reshape(2, -1)
            is_isolated = (np.bincount(codes.ravel())[codes] == 1).all(0)
            return bool(is_isolated.sum() + 1 <= MAX_ISOLATED_EDGE_FRACTION * (len(is_isolated) + 1))
        return False
