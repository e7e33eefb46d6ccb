"""Parsing the cells of a weight or time column. Parsers return float64, in which an invalid cell is NaN or infinite."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.graph.node_index import as_text
from dlsm.engine.io.readers.cell_values import combine_column, parse_dates, parse_numbers

SECONDS_PER_DAY = 86_400
UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
UNIT_NAMES = ("seconds", "milliseconds", "microseconds", "nanoseconds")
UNIT_THRESHOLDS = (1e11, 1e14, 1e17)  # The smallest timestamp of each later unit: March 1973.
EPOCH_RANGE = (1e8, 1e10)  # Seconds from 1973 to 2286.
UNIX_EPOCH_SERIAL = 25_569  # Spreadsheets count days from 1899-12-30.
MAX_SERIAL = 55_000  # The year 2050.
COUNTER_NOTATION = "numbers without a unit"
ZONE_HOURS = {
    "": 0, "z": 0, "ut": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9,
    "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
}  # fmt: skip
TIME_OF_DAY_PATTERN = (
    r"(?:t|[ ,]+(?:at )?|:)(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<meridiem>[ap])\.?m\.?)?"
    rf"(?: ?(?P<zone>{'|'.join(sorted(filter(None, ZONE_HOURS), key=len, reverse=True))}))?"
    r"(?: ?(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?(?: \(?[a-z]{3,4}\)?)?)?"
    r"(?P<year> \d{4})?$"
)
# Rewrites that reduce other spellings to those of `TIME_OF_DAY_PATTERN` and `parse_dates`.
DATE_REWRITES = (
    (r"\p{Zs}+", " "),
    (r"^\[|\]$|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* ", ""),
    (r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d\d?)/([a-z]{3})/", r"\1 \2 "),
    (r"^(\d{4}[-/]\d\d?)$", r"\1-01"),
)


def normalize_cells(description: str, column: pa.Array) -> pa.Array:
    """Return `column` as float64, timestamps or text, with nulls if missing. Raise `DlsmError` for other types."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_date(column.type):
        return column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):
        return column
    if pa.types.is_boolean(column.type):
        return column.cast(pa.float64())
    cells = combine_column(description, [column])
    return cells if pa.types.is_floating(cells.type) else as_text(cells)


def has_decimal_comma(cells: pa.Array) -> bool:
    """Return whether more of the `cells` are numbers with a decimal comma than with a decimal point."""
    if not pa.types.is_large_string(cells.type):
        return False
    return bool(np.isnan(parse_numbers(cells, True)).sum() < np.isnan(parse_numbers(cells, False)).sum())


def parse_cell_numbers(cells: pa.Array, is_decimal_comma: bool) -> np.ndarray:
    """Return the number in each of the `cells`."""
    if pa.types.is_timestamp(cells.type):
        return np.full(len(cells), np.nan)
    numbers = None if is_decimal_comma else _try_cast(cells, pa.float64())
    return parse_numbers(cells if numbers is None else numbers, is_decimal_comma)


def may_depend_on_date_order(cells: pa.Array) -> bool:
    """Return whether one of the `cells` has a date such as `01/02/2003`."""
    if not pa.types.is_large_string(cells.type):
        return False
    return bool(pc.any(pc.match_substring_regex(cells, r"^\D*\d\d?[-/.]\d\d?[-/.]")).as_py())


class TimeParser:
    """Converts cells to Unix seconds, in the notation of the cells `sample`.

    Numbers that are no plausible timestamps, dates or spreadsheet serials are a counter, and are kept as they are.

    Args:
        is_counter: Take any numbers for a counter.

    Attributes:
        notation: What the cells are, for the log.
    """

    def __init__(self, sample: pa.Array, is_counter: bool = False) -> None:
        self._is_decimal_comma = has_decimal_comma(sample)
        numbers = parse_cell_numbers(sample, self._is_decimal_comma)
        numbers = numbers[~np.isnan(numbers)]
        self._is_numeric = 2 * len(numbers) > len(sample) - sample.null_count
        self._convert_numbers: Callable[[np.ndarray], np.ndarray] = np.array
        self.notation = COUNTER_NOTATION
        if self._is_numeric and is_counter:
            return
        if not self._is_numeric:
            self._convert_numbers = _parse_plausible_timestamps
            self.notation = "dates"
        elif not np.isnan(_parse_compact_dates(numbers)).any():
            self._convert_numbers = _parse_compact_dates
            self.notation = "dates without separators"
        elif UNIX_EPOCH_SERIAL <= numbers.min() <= numbers.max() < MAX_SERIAL:
            self._convert_numbers = _parse_serials
            self.notation = "spreadsheet serial numbers"
        elif not np.isnan(_parse_plausible_timestamps(np.quantile(numbers, [0.5, 1], method="lower"))).any():
            self._convert_numbers = _parse_timestamps
            self.notation = f"Unix {UNIT_NAMES[np.searchsorted(UNIT_THRESHOLDS, np.median(numbers), 'right')]}"

    def parse(self, cells: pa.Array, is_day_first: bool) -> np.ndarray:
        """Return the time of each of the `cells`. A time without a zone is UTC."""
        if self._is_numeric and (numbers := _try_cast(cells, pa.float64())) is not None:
            return self._convert_numbers(parse_numbers(numbers, False))
        for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            if (timestamps := _try_cast(cells, timestamp_type)) is not None:
                return _convert_timestamps(timestamps)
        if pa.types.is_timestamp(cells.type):
            return _convert_timestamps(cells)
        encoded = as_text(cells).fill_null("").dictionary_encode()
        seconds = _parse_date_times(encoded.dictionary, is_day_first)
        numbers = self._convert_numbers(parse_numbers(encoded.dictionary, self._is_decimal_comma))
        return np.where(np.isnan(seconds), numbers, seconds)[encoded.indices.to_numpy()]


def _try_cast(cells: pa.Array, data_type: pa.DataType) -> pa.Array | None:
    """Return `cells` if they have `data_type`, the cast of text if all of it is valid, and otherwise None."""
    if cells.type == data_type:
        return cells
    if pa.types.is_large_string(cells.type):
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(data_type)  # A failing cast is slow, so it should fail on few cells.
            return cells.cast(data_type)
    return None


def _convert_timestamps(timestamps: pa.Array) -> np.ndarray:
    return timestamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / UNITS_PER_SECOND[timestamps.type.unit]


def _parse_timestamps(numbers: np.ndarray) -> np.ndarray:
    """Take the unit of each Unix timestamp from its magnitude."""
    return numbers / 1000.0 ** np.searchsorted(UNIT_THRESHOLDS, abs(numbers), "right")


def _parse_plausible_timestamps(numbers: np.ndarray) -> np.ndarray:
    seconds = _parse_timestamps(numbers)
    return np.where((seconds >= EPOCH_RANGE[0]) & (seconds <= EPOCH_RANGE[1]), seconds, np.nan)


def _parse_serials(numbers: np.ndarray) -> np.ndarray:
    return np.round((numbers - UNIX_EPOCH_SERIAL) * SECONDS_PER_DAY, 3)


def _parse_compact_dates(numbers: np.ndarray) -> np.ndarray:
    """Parse the numbers YYYYMMDD and YYYYMMDDhhmmss, of the years 1900 to 2099."""
    numbers = np.where(numbers < 1e8, numbers * 1e6, numbers)
    is_date = (numbers >= 1900e10) & (numbers < 2100e10)
    distinct, inverse = np.unique(np.where(is_date, numbers, 0).astype(np.int64), return_inverse=True)
    return _parse_date_times(as_text(pa.array(distinct)), False)[inverse]


def _parse_date_times(text: pa.Array, is_day_first: bool) -> np.ndarray:
    text = pc.ascii_lower(text)
    for pattern, replacement in DATE_REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    matches = pc.extract_regex(text, TIME_OF_DAY_PATTERN)
    fields = {field.name: values.fill_null("") for field, values in zip(matches.type, matches.flatten(), strict=True)}

    def parse_field(name: str) -> np.ndarray:
        return np.nan_to_num(parse_numbers(pc.replace_substring(fields[name], ",", "."), False))

    def match_field(name: str, value: str) -> np.ndarray:
        return pc.equal(fields[name], value).to_numpy(zero_copy_only=False)

    hours = parse_field("hour")
    hours = np.select(
        [match_field("meridiem", "a"), match_field("meridiem", "p")], [hours % 12, hours % 12 + 12], hours
    )
    zones = pc.index_in(fields["zone"], pa.array(list(ZONE_HOURS), text.type)).to_numpy()
    offsets = np.where(match_field("sign", "-"), -1, 1) * (parse_field("zone_hour") + parse_field("zone_minute") / 60)
    hours -= np.array(list(ZONE_HOURS.values()))[zones] + offsets
    dates = pc.replace_substring_regex(
        text, TIME_OF_DAY_PATTERN, rf"\{matches.type.num_fields}"
    )  # Keeps the last group.
    # `parse_dates` ignores a time of day, and one that remains here is invalid.
    dates = pc.if_else(pc.match_substring(dates, ":"), "", dates)
    seconds = 3600 * hours + 60 * parse_field("minute") + parse_field("second")
    return SECONDS_PER_DAY * parse_dates(dates, is_day_first) + seconds
