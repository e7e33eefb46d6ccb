"""Arrow batches as delimited text. A text field is never altered, apart from RFC 4180 quoting."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

MAX_THREAD_COUNT = 8
# Unquoted, a reader would trim outer whitespace, skip a line that starts as a comment, drop a byte order mark, and
# take an empty field as missing.
AMBIGUOUS_TEXT_PATTERN = r'[\n\r"]|^[\s\pZ#%\x{feff}]|[\s\pZ]$|^$'


def is_text(column: pa.Array | pa.Field) -> bool:
    """Return whether `column` has a string type."""
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def format_delimited(
    batches: Iterable[pa.RecordBatch], delimiter: str, header: bool = True
) -> Iterator[bytes | pa.Buffer]:
    """Yield the UTF-8 bytes of the header and of each batch. A vector `z` becomes the columns `z_0`, `z_1`, …"""

    def format_batch(batch: pa.RecordBatch) -> tuple[pa.Schema, pa.Buffer]:
        return batch.schema, format_rows([_quote_text(column, delimiter) for column in batch.columns], delimiter)

    for batch_index, (schema, rows) in enumerate(map_in_threads(format_batch, batches)):
        if header and batch_index == 0:
            names = (name for field in schema for name in _list_column_names(field))
            yield (delimiter.join(names) + "\n").encode()
        yield rows


def format_rows(columns: list[pa.Array], delimiter: str) -> pa.Buffer:
    """Return a line for each row, without quoting. A number has the fewest digits that parse to the same value.

    The elements of a vector are separate fields. Those of a variable-length list share one field, between spaces.
    A null is an empty field.
    """
    fields = [
        _format_column(column, delimiter if pa.types.is_fixed_size_list(column.type) else " ") for column in columns
    ]
    rows = pc.binary_join_element_wise(*fields, _make_scalar(delimiter), null_handling="replace")
    terminated_rows = pa.concat_arrays([rows, pa.array([""], rows.type)])
    row_list = pa.LargeListArray.from_arrays([0, len(terminated_rows)], terminated_rows)
    return pc.binary_join(row_list, _make_scalar("\n"))[0].as_buffer()


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order. Unlike `Executor.map`, it consumes only a few items ahead."""
    thread_count = min(pa.cpu_count(), MAX_THREAD_COUNT)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > thread_count or pending[0].done()):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _list_column_names(field: pa.Field) -> list[str]:
    if pa.types.is_fixed_size_list(field.type):
        return [f"{field.name}_{index}" for index in range(field.type.list_size)]
    return [field.name]


def _make_scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _format_column(column: pa.Array, separator: str) -> pa.Array:
    if not pa.types.is_nested(column.type):
        return column.cast(pa.large_string())
    return pc.binary_join(column.cast(pa.large_list(pa.large_string())), _make_scalar(separator))


def _quote_text(column: pa.Array, delimiter: str) -> pa.Array:
    """Quote only the fields that need it. pyarrow's writer quotes all text, and `cut` and `awk` keep the quotes."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        column = _format_column(column, " ") if is_text(column.type.value_field) else column
    if not is_text(column):
        return column
    needs_quotes = pc.match_substring_regex(column, f"{delimiter}|{AMBIGUOUS_TEXT_PATTERN}")
    if not pc.any(needs_quotes).as_py():
        return column
    column = column.cast(pa.large_string())
    quote = _make_scalar('"')
    quoted = pc.binary_join_element_wise(quote, pc.replace_substring(column, '"', '""'), quote, _make_scalar(""))
    return pc.if_else(needs_quotes, quoted, column)
