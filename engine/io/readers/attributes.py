"""Reading the weights and times of the rows of an edge table."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa

from dlsm.engine.config.options import DateOrder
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import format_value
from dlsm.engine.graph.schema import AttributeColumn, AttributeSchema, InputSchema
from dlsm.engine.io.readers.attribute_columns import (
    ROLES,
    Role,
    describe_column,
    find_chosen_position,
    is_explicit,
    list_candidates,
)
from dlsm.engine.io.readers.attribute_values import (
    COUNTER_NOTATION,
    TimeParser,
    has_decimal_comma,
    may_depend_on_date_order,
    normalize_cells,
    parse_cell_numbers,
)
from dlsm.engine.io.readers.columns import Column
from dlsm.engine.io.readers.request import EdgeRequest
from dlsm.engine.io.readers.tables import ColumnBatch, DescribeRow, Table

log = logging.getLogger("dlsm")

SAMPLE_ROW_COUNT = 10_000
EXPECTED_VALUES = {"weight": "a finite number", "time": "a Unix timestamp or a date"}
FLOAT32 = np.finfo(np.float32)


class AttributeReader:
    """Chooses the weight and time columns of the parts `tables`, and parses them.

    A weight that is zero or negative becomes 0, which means that the row is not an edge. A missing weight becomes the
    median of the first rows, and a missing time becomes the earliest one.

    Args:
        required: The endpoint columns.
        default_positions: Where the file's format has weights and times.

    Raises:
        DlsmError: A column that `request` asks for is absent.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        required: Sequence[Column],
        request: EdgeRequest,
        default_positions: Mapping[Role, int] | None = None,
    ) -> None:
        self._tables = tables
        self._required = required
        self._request = request
        self._base_attributes = (request.base_schema or InputSchema()).attributes or AttributeSchema()
        self._date_order = request.date_order or self._base_attributes.date_order
        self._columns: dict[Role, AttributeColumn] = {}
        self._warning_counts: Counter[str] = Counter()
        self._first_locations: dict[str, str] = {}
        first = tables[0]
        used_positions = first.select_columns(required)
        for role in sorted(ROLES, key=lambda role: not is_explicit(getattr(request, role))):
            for position in list_candidates(first, role, request, used_positions, (default_positions or {}).get(role)):
                if self._select_column(role, position):
                    used_positions.append(position)
                    break
            if getattr(request, role) is True and role not in self._columns:
                raise DlsmError(f"{first.name} has no {role} column with a usual name; name it with `{role}`.")

    def get_schema(self) -> AttributeSchema:
        """Return how the table was read. The order of day and month is known only after the last row."""
        weight, time = map(self._columns.get, ROLES)
        has_time_counter = time is not None and self._time_parser.notation == COUNTER_NOTATION
        return AttributeSchema(weight, time, self._date_order, self._request.weight is False, has_time_counter)

    def get_positions(self, table: Table) -> list[int]:
        """Return the positions of the chosen columns in one part, in the order that `parse` expects."""
        return [self._get_position(table, role) for role in self._columns]

    def parse(self, batch: ColumnBatch) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return the times and the weights, as `EdgeBatch` has them, of a batch that ends with the chosen columns.

        Raises:
            DlsmError: A cell is invalid, or the order of day and month is ambiguous.
        """
        columns = dict(zip(reversed(self._columns), reversed(batch.columns), strict=False))
        times = self._parse_times(columns["time"], batch.describe_row) if "time" in columns else None
        weights = self._parse_weights(columns["weight"], batch.describe_row) if "weight" in columns else None
        return times, weights

    def log_warnings(self) -> None:
        """Report the rows that `parse` has filled in or skipped."""
        for message, count in self._warning_counts.items():
            log.warning(message, self._first_locations[message], count)

    def _select_column(self, role: Role, position: int) -> bool:
        """Use the column at `position` if the user named it, or if most of its first cells are valid."""
        table = self._tables[0]
        name = describe_column(table, position)
        is_required = is_explicit(getattr(self._request, role))
        sample = pa.nulls(0, pa.float64())
        try:
            for batch in islice(table.read(self._required, [position]), 1):
                sample = normalize_cells(f"{table.name}, {name}", batch.columns[-1]).drop_null()[:SAMPLE_ROW_COUNT]
        except DlsmError:
            if is_required:
                raise
        if role == "weight":
            self._is_decimal_comma = has_decimal_comma(sample)
            values = parse_cell_numbers(sample, self._is_decimal_comma)
            self._median_weight = float(np.median(values[values > 0])) if (values > 0).any() else 1.0
            unit = ""
        else:
            self._time_parser = TimeParser(sample, self._base_attributes.has_time_counter)
            values = np.fmax(self._time_parser.parse(sample, True), self._time_parser.parse(sample, False))
            unit = f", as {self._time_parser.notation}"
        if not is_required and 2 * np.isfinite(values).sum() <= len(values):
            return False
        log.info("%s: reading %ss from %s%s; `%s=False` ignores them.", table.name, role, name, unit, role)
        self._columns[role] = AttributeColumn(table.header[position] if table.header else None, position)
        return True

    def _get_position(self, table: Table, role: Role) -> int:
        column = self._columns[role]
        if table.header == self._tables[0].header or column.name is None:
            return column.position
        return find_chosen_position(table, role, column.name)

    def _parse_weights(self, column: pa.Array, describe_row: DescribeRow) -> np.ndarray:
        cells = normalize_cells(describe_row(0), column)
        weights = parse_cell_numbers(cells, self._is_decimal_comma)
        weights[abs(weights) > FLOAT32.max] = np.nan
        is_missing = _check_values("weight", cells, weights, describe_row)
        weights[is_missing] = self._median_weight
        message = f"%s is the first of %d rows without a weight; they get the median, {self._median_weight:g}."
        self._count_rows(message, is_missing, describe_row)
        message = "%s is the first of %d rows of zero or negative weight; they are not edges, unless `weight=False`."
        self._count_rows(message, weights <= 0, describe_row)
        return np.where(weights > 0, np.maximum(weights, FLOAT32.tiny), 0).astype(np.float32)

    def _parse_times(self, column: pa.Array, describe_row: DescribeRow) -> np.ndarray:
        cells = normalize_cells(describe_row(0), column)
        times = self._parse_time_cells(cells)
        if (is_missing := _check_values("time", cells, times, describe_row)).any():
            times[is_missing] = self._earliest_time
            message = "%s is the first of %d rows without a time; they count as the earliest."
            self._count_rows(message, is_missing, describe_row)
        return times

    def _parse_time_cells(self, cells: pa.Array) -> np.ndarray:
        times = self._time_parser.parse(cells, self._date_order == "day-first")
        is_order_open = self._date_order is None and may_depend_on_date_order(cells)
        if is_order_open and not np.array_equal(times, self._time_parser.parse(cells, True), equal_nan=True):
            self._date_order = self._find_date_order()
            return self._parse_time_cells(cells)
        return times

    def _find_date_order(self) -> DateOrder:
        """Return the order of day and month that the first unambiguous date of the column has."""
        example = None
        for cells, describe_row in self._iterate_time_cells():
            day_first, month_first = (self._time_parser.parse(cells, is_day_first) for is_day_first in (True, False))
            if (is_decisive := np.isnan(day_first) != np.isnan(month_first)).any():
                return "month-first" if np.isnan(day_first[is_decisive.argmax()]) else "day-first"
            if example is None and len(rows := np.flatnonzero(abs(day_first - month_first) > 0)):
                example = f"{describe_row(int(rows[0]))}: the day and the month of {format_value(cells[rows[0]])}"
        raise DlsmError(
            f"{example} are ambiguous in every row; pass `date_order='day-first'` or `date_order='month-first'`, "
            "or ignore the column with `time=False`."
        )

    @cached_property
    def _earliest_time(self) -> float:
        minimums = [np.fmin.reduce(self._parse_time_cells(cells)) for cells, _ in self._iterate_time_cells()]
        return float(np.nan_to_num(np.fmin.reduce(minimums)))

    def _iterate_time_cells(self) -> Iterator[tuple[pa.Array, DescribeRow]]:
        for table in self._tables:
            for columns, describe_row in table.read(self._required, [self._get_position(table, "time")]):
                yield normalize_cells(describe_row(0), columns[-1]), describe_row

    def _count_rows(self, message: str, is_affected: np.ndarray, describe_row: DescribeRow) -> None:
        if is_affected.any():
            self._first_locations.setdefault(message, describe_row(int(is_affected.argmax())))
            self._warning_counts[message] += int(is_affected.sum())


def _check_values(role: Role, cells: pa.Array, values: np.ndarray, describe_row: DescribeRow) -> np.ndarray:
    """Return bool `[row_count]`: whether each cell is missing. Raise `DlsmError` if another one has no value."""
    is_missing = cells.is_null().to_numpy(zero_copy_only=False)
    if (is_invalid := np.isnan(values) & ~is_missing).any():
        row = int(is_invalid.argmax())
        raise DlsmError(
            f"{describe_row(row)}: the {role} is {format_value(cells[row])}; expected {EXPECTED_VALUES[role]}. "
            f"Correct it, or ignore the column with `{role}=False`."
        )
    return is_missing
