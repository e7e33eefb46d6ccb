"""Parsing the cells of a feature column as numbers, dates or booleans. A cell that does not parse becomes NaN."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.node_index import as_text

MISSING_MARKERS = ["", "-", "?", "\\n", "null", "none", "na", "n/a", "#n/a", "<na>", "nan", "nat"]
TRUE_WORDS = ["true", "t", "yes", "y"]
FALSE_WORDS = ["false", "f", "no", "n"]
UNIT_PATTERN = r"[\p{Sc}%\p{Zs}]"  # Currency signs, percent signs, and spaces between groups of digits.
# `{group}` separates thousands and `{point}` starts the fraction.
NUMBER_PATTERN = r"^[-+]?(([1-9]\d?\d?({group}\d\d\d)+|\d+)({point}\d*)?|{point}\d+)([eE][-+]?\d+)?$"
MONTH_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH_SPELLINGS = [*MONTH_NAMES, *map(str, range(1, 13)), *(f"{month:02}" for month in range(1, 13))]
TIME_PATTERN = r"(?:[t ,]+\d\d?:.*)?$"
UNAMBIGUOUS_DATE_PATTERNS = (
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"^(?P<day>\d\d?)(?:st|nd|rd|th)?[-. ]+(?P<month>[a-z]{3})[a-z]*[-., ]+(?P<year>\d{4}|\d\d)",
    r"^(?P<month>[a-z]{3})[a-z]*\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
)
NUMERIC_DATE_PATTERNS = (
    r"^(?P<{first}>\d\d?)[-/.](?P<{second}>\d\d?)[-/.](?P<year>\d\d\d\d)",
    r"^(?P<{first}>\d\d?)/(?P<{second}>\d\d?)/(?P<year>\d\d)",
)
FIRST_SHORT_YEAR = 1969  # A year of two digits is one of the hundred years from this one, as in POSIX.


def combine_column(description: str, chunks: list[pa.Array]) -> pa.Array:
    """Join the chunks of a column as float64, as lists of float64, or as NFKC-normalized text. Missing cells are null.

    Raises:
        DlsmError: The type of the column is not supported.
    """
    types = {chunk.type for chunk in chunks if chunk.null_count < len(chunk)}
    try:
        if all(map(_is_numeric, types)):
            return pa.array(_concatenate(chunks, pa.float64()).to_numpy(zero_copy_only=False), from_pandas=True)
        if all(_is_list(each) and _is_numeric(each.value_type) for each in types):
            return _concatenate(chunks, pa.large_list(pa.float64()))
        text = pc.utf8_trim_whitespace(pa.concat_arrays([_convert_to_text(chunk) for chunk in chunks]))
    except (DlsmError, pa.ArrowException):
        names = " and ".join(sorted(map(str, types)))
        raise DlsmError(f"{description} holds {names}; expected numbers, dates, text, or lists of them.") from None
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFKC")
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING_MARKERS, text.type)), None, text)


def parse_numbers(column: pa.Array, has_decimal_comma: bool) -> np.ndarray:
    """Return finite float64 `[row_count]`. Text may have separators of thousands, and a currency or percent sign."""
    if not pa.types.is_floating(column.type):
        group, point = ".," if has_decimal_comma else ",."
        text = pc.replace_substring_regex(column, UNIT_PATTERN, "")
        is_number = pc.match_substring_regex(text, NUMBER_PATTERN.format(group=f"[{group}]", point=f"[{point}]"))
        text = pc.replace_substring(pc.if_else(is_number, text, None), group, "")
        column = pc.replace_substring(text, point, ".").cast(pa.float64())
    numbers = column.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def parse_dates(column: pa.Array, is_day_first: bool) -> np.ndarray:
    """Return float64 `[row_count]` days since 1970. A time of day is ignored. `is_day_first` reads `01/02/2003`."""
    first, second = ("day", "month") if is_day_first else ("month", "day")
    numeric_patterns = [pattern.format(first=first, second=second) for pattern in NUMERIC_DATE_PATTERNS]
    text = pc.ascii_lower(as_text(column))
    dates = np.full(len(text), np.nan)
    for pattern in [*UNAMBIGUOUS_DATE_PATTERNS, *numeric_patterns]:
        matches = pc.extract_regex(text, pattern + TIME_PATTERN)
        rows = np.flatnonzero(matches.is_valid().to_numpy(zero_copy_only=False))
        matches = matches.take(rows)
        years, days = (matches.field(name).cast(pa.int64()).to_numpy() for name in ("year", "day"))
        years = np.where(years < 100, FIRST_SHORT_YEAR + (years - FIRST_SHORT_YEAR) % 100, years)
        spellings = pc.index_in(matches.field("month"), pa.array(MONTH_SPELLINGS, text.type)).fill_null(-1).to_numpy()
        months = (12 * (years - 1970) + spellings % 12).astype("datetime64[M]")
        parsed = months.astype("datetime64[D]") + (days - 1).astype("timedelta64[D]")
        is_valid = (spellings >= 0) & (parsed.astype("datetime64[M]") == months)
        dates[rows[is_valid]] = parsed[is_valid].astype(np.int64)
    return dates


def parse_booleans(column: pa.Array) -> np.ndarray:
    """Return float64 `[row_count]`: 1 for true and -1 for false, which may be written as 1 and 0."""
    text = pc.ascii_lower(as_text(column))
    is_true, is_false = (
        pc.is_in(text, pa.array(words, text.type)).to_numpy(zero_copy_only=False)
        for words in ([*TRUE_WORDS, "1"], [*FALSE_WORDS, "0"])
    )
    return np.select([is_true, is_false], [1.0, -1.0], np.nan)


def _is_numeric(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type)


def _is_list(data_type: pa.DataType) -> bool:
    return pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)


def _concatenate(chunks: list[pa.Array], data_type: pa.DataType) -> pa.Array:
    return pa.concat_arrays(
        [
            pa.nulls(len(chunk), data_type) if chunk.null_count == len(chunk) else chunk.cast(data_type, safe=False)
            for chunk in chunks
        ]
    )


def _convert_to_text(chunk: pa.Array) -> pa.Array:
    if _is_list(chunk.type):
        return pc.binary_join(chunk.cast(pa.large_list(pa.large_string())), pa.scalar("|", pa.large_string()))
    return as_text(chunk)
