"""Results on standard output: text for people and shells, or one JSON object."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from dlsm.launch.cli.parser import CommandResult

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger("dlsm")

MAX_PRINTED_RECORD_COUNT = 64
MIN_NAME_WIDTH = 21


def print_result(result: CommandResult, as_json: bool) -> None:
    """Print a summary, or rows as they are computed."""
    if not isinstance(result, Mapping):
        sys.stdout.buffer.writelines(_format_json_rows(result) if as_json else _format_tab_separated(result))
    elif as_json:
        print(json.dumps(result))
    else:
        _print_summary(result)
    sys.stdout.flush()


def _print_summary(summary: Mapping[str, object]) -> None:
    """Print a line for each value and a table for each list of records. Deeper nesting is printed only as JSON."""
    values = dict(_flatten_summary(summary))
    name_width = max([MIN_NAME_WIDTH, *map(len, values)])
    for name, value in values.items():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            _print_records(name, value)
        elif value is not None and _is_flat(value):
            print(f"{name:{name_width}} {_format_value(value)}")


def _flatten_summary(summary: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in summary.items():
        if isinstance(value, Mapping):
            yield from _flatten_summary(value, f"{prefix}{name} ")
        else:
            yield f"{prefix}{name}", value


def _print_records(title: str, records: list[Mapping[str, object]]) -> None:
    names = [name for name in records[0] if all(_is_flat(record[name]) and record[name] != [] for record in records)]
    names.sort(key=lambda name: isinstance(records[0][name], list))
    rows = [names] + [[_format_value(record[name]) for name in names] for record in records[:MAX_PRINTED_RECORD_COUNT]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}")
    for row in rows:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
    if len(records) > MAX_PRINTED_RECORD_COUNT:
        print(f"  and {len(records) - MAX_PRINTED_RECORD_COUNT:,} more, which --json prints")


def _is_flat(value: object) -> bool:
    return not (isinstance(value, list) and any(isinstance(item, list | Mapping) for item in value))


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:,.4f}" if abs(value) < 100 else f"{value:,.0f}"
    if value is None:
        return ""
    return str(value) if str(value).isprintable() else repr(value)


def _format_tab_separated(batches: Iterable["pa.RecordBatch"]) -> Iterator[bytes]:
    from dlsm.engine.io.writers.delimited import format_delimited

    return format_delimited(_warn_about_first_formula(batches), "\t")


def _warn_about_first_formula(batches: Iterable["pa.RecordBatch"]) -> Iterator["pa.RecordBatch"]:
    from dlsm.engine.graph.node_index import format_value
    from dlsm.engine.io.writers.formulas import find_formula

    formula = None
    for batch in batches:
        if formula is None and (formula := find_formula(batch.columns)) is not None:
            logger.warning("A spreadsheet would run the id %s as a formula; import ids as text.", format_value(formula))
        yield batch


def _format_json_rows(batches: Iterable["pa.RecordBatch"]) -> Iterator[bytes]:
    """Yield `{"rows": [...]}` with an object per row. Nothing is yielded before the first row has been computed."""
    prefix = b'{"rows": ['
    for batch in filter(len, batches):
        yield (prefix or b", ") + json.dumps(batch.to_pylist())[1:-1].encode()
        prefix = b""
    yield prefix + b"]}\n"
