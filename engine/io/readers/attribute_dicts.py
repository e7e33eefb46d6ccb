"""The edge lists that NetworkX writes, in which each row ends with a dict: `a b {'weight': 2}`."""

import re
from collections.abc import Iterator, Sequence
from itertools import batched

import pyarrow as pa

from dlsm.engine.io.readers.delimited import DelimitedTable
from dlsm.engine.io.readers.tables import ColumnarTable, Table

# A quoted key and its value, which is quoted or bare, and may be wrapped as in `np.float64(2.5)`.
DICT_ENTRY = re.compile(r"""['"](\w+)['"]: *(?:[\w.]+\()?(?:'([^']*)'|"([^"]*)"|([^\s,)}]+))""")
ROW_BATCH_SIZE = 1 << 16


def has_attribute_dicts(rows: Sequence[list[str]]) -> bool:
    """Return whether the third field of a row starts a dict."""
    return any(len(row) > 2 and row[2].startswith("{") for row in rows)


def expand_attribute_dicts(table: Table) -> Table:
    """Return a table with a column per key of the first dicts, or `table` itself if it has no such keys."""
    if not isinstance(table, DelimitedTable) or table.header or not has_attribute_dicts(table.sample_rows):
        return table
    keys = list(dict.fromkeys(key for row in table.sample_rows for key in _parse_dict(row)))
    return _AttributeDictTable(table, keys) if keys else table


class _AttributeDictTable(ColumnarTable):
    def __init__(self, table: DelimitedTable, keys: list[str]) -> None:
        self.name = table.name
        self.header = ["source", "target", *keys]
        self.column_count = len(self.header)
        self.row_count = table.row_count
        self.comments = table.comments
        self._table = table
        self._keys = keys

    def iterate_columns(self, positions: Sequence[int], batch_size: int) -> Iterator[list[pa.Array]]:
        records = (self._parse_row(row) for _, row in self._table.iterate_rows() if not row[0].startswith(("#", "%")))
        for batch in batched(records, min(batch_size, ROW_BATCH_SIZE)):
            yield [pa.array([record[position] for record in batch], pa.large_string()) for position in positions]

    def _parse_row(self, row: list[str]) -> list[str | None]:
        values = {"weight": "1"} | _parse_dict(row)  # NetworkX's default weight.
        return [*[*row, ""][:2], *map(values.get, self._keys)]


def _parse_dict(row: list[str]) -> dict[str, str]:
    return {key: "".join(spellings) for key, *spellings in DICT_ENTRY.findall(" ".join(row[2:]))}
