"""The content of an export in any format: each node's id, vectors and degrees."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NotRequired, Self, TypedDict

import numpy as np
import pyarrow as pa

from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.errors import DlsmError
from dlsm.engine.graph.graph_index import build_side_column
from dlsm.engine.io.writers.chunked_table import ChunkedTable
from dlsm.engine.io.writers.embeddings import get_export_format, write_embedding_table
from dlsm.engine.storage.paths import StrPath

VERSION = 1
DEGREE_COLUMNS = ("out_degree", "in_degree")
SEARCH_COLUMNS = ("query", "item")  # Computed on request; see `search_vectors`.

type ColumnNames = str | Sequence[str] | None


class ExportSummary(TypedDict):
    """What an export wrote."""

    nodes: int
    parts: NotRequired[int]  # The number of Parquet files, if several workers wrote them.
    columns: dict[str, int]  # The width of each vector.
    metadata: dict[str, Any]


@dataclass(frozen=True)
class EmbeddingExport:
    """A lazy view of embeddings in the space of `run`."""

    node_ids: pa.Array
    column_dims: dict[str, int]  # The width of each float32 vector.
    metadata: dict[str, Any]
    read: Callable[[str, slice], np.ndarray]  # A range of rows of a vector or of one of `DEGREE_COLUMNS`.
    run: RunDirectory
    source_count: int | None  # On a bipartite graph, the rows before this one are sources and the others targets.

    @classmethod
    def from_run(cls, run: RunDirectory) -> Self:
        """Return the stored embeddings of every node of `run`."""
        store = EmbeddingStore(run)
        adjacencies = dict(zip(DEGREE_COLUMNS, (run.graph.out_edges, run.graph.in_edges), strict=True))

        def read(name: str, rows: slice) -> np.ndarray:
            if name in adjacencies:
                return np.diff(adjacencies[name].indptr[rows.start : rows.stop + 1])
            return store.read(name, rows)

        return cls(run.graph.node_ids, store.column_dims, store.metadata, read, run, run.graph.source_count)

    @classmethod
    def from_arrays(
        cls, run: RunDirectory, node_ids: pa.Array, arrays: Mapping[str, np.ndarray], source_count: int | None
    ) -> Self:
        """Return the embeddings of other nodes. `arrays` has each normalized column of `run`, and both degrees."""
        return replace(
            cls.from_run(run), node_ids=node_ids, read=lambda name, rows: arrays[name][rows], source_count=source_count
        )

    def select_columns(self, columns: ColumnNames) -> Self:
        """Return the view with only the vectors `columns`, or unchanged if there are none.

        Raises:
            DlsmError: A name is neither a stored column nor one of `SEARCH_COLUMNS`.
        """
        names = [columns] if isinstance(columns, str) else list(columns or self.column_dims)
        valid_names = list(dict.fromkeys([*self.column_dims, *SEARCH_COLUMNS]))
        for name in names:
            if name not in valid_names:
                raise DlsmError(f"Unknown column {name!r} in `columns`: expected {', '.join(valid_names)}.")
        export = self if self.column_dims.keys() >= set(names) else self._add_search_columns()
        return replace(export, column_dims={name: export.column_dims[name] for name in names})

    def slice_rows(self, row_range: slice) -> Self:
        """Return the view of the nodes in `row_range`, which has explicit bounds."""

        def read(name: str, rows: slice) -> np.ndarray:
            return self.read(name, slice(row_range.start + rows.start, row_range.start + rows.stop))

        source_count = None if self.source_count is None else max(0, self.source_count - row_range.start)
        return replace(self, node_ids=self.node_ids[row_range], read=read, source_count=source_count)

    def iterate_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows in batches of bounded size."""
        return self._build_chunked_table().iterate_batches()

    def to_table(self) -> pa.Table:
        """Return all rows in memory."""
        table = self._build_chunked_table()
        return pa.Table.from_batches(table.iterate_batches(), table.schema)

    def summarize(self) -> ExportSummary:
        """Return the node count, the vector widths and the metadata."""
        return {"nodes": len(self.node_ids), "columns": self.column_dims, "metadata": self.metadata}

    def write(self, path: StrPath, columns: ColumnNames = None, allow_formulas: bool = False) -> ExportSummary:
        """Write the format that the extension of `path` names. `columns` defaults to all, and to `z` in word2vec."""
        export = self.select_columns(columns or ("z" if get_export_format(path) == ".txt" else None))
        write_embedding_table(path, export._build_chunked_table(), allow_formulas)
        return export.summarize()

    def _add_search_columns(self) -> Self:
        from dlsm.engine.inference.search_columns import SearchColumns  # It imports torch.

        search_columns = SearchColumns(self.run)

        def read(name: str, rows: slice) -> np.ndarray:
            if name in SEARCH_COLUMNS:
                return search_columns.compute(name, lambda column: self.read(column, rows))
            return self.read(name, rows)

        search_dims = dict.fromkeys(SEARCH_COLUMNS, search_columns.vector_dim)
        return replace(self, column_dims=self.column_dims | search_dims, read=read)

    def _build_chunked_table(self) -> ChunkedTable:
        fields = {"id": self.node_ids.type}
        if self.source_count is not None:
            fields["side"] = pa.large_string()
        fields |= {name: pa.list_(pa.float32(), dim) for name, dim in self.column_dims.items()}
        if "classes" in self.metadata:
            fields["class"] = pa.large_string()
        fields |= dict.fromkeys(DEGREE_COLUMNS, pa.int64())
        schema = pa.schema(fields, {"dlsm": json.dumps({"version": VERSION, **self.metadata})})
        return ChunkedTable(schema, len(self.node_ids), self._read_column)

    def _read_column(self, name: str, rows: slice) -> pa.Array:
        if name == "id":
            return self.node_ids[rows]
        if name == "side" and self.source_count is not None:
            return build_side_column(np.arange(rows.start, rows.stop), self.source_count)
        if name == "class":
            class_indices = self.read("class_probabilities", rows).argmax(1)
            return pa.array(self.metadata["classes"], pa.large_string()).take(class_indices)
        values = self.read(name, rows)
        if values.ndim == 1:
            return pa.array(values)
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
