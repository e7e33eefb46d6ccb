"""An export that Ray tasks write in parallel, as a directory of Parquet parts."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.options import ExportOptions
from dlsm.engine.inference.export import ColumnNames, EmbeddingExport, ExportSummary
from dlsm.engine.storage.paths import StrPath
from dlsm.launch.ray_launcher.tasks import write_parquet_parts


def export_in_parts(run: RunDirectory, out: StrPath, options: ExportOptions) -> ExportSummary:
    """Write the embeddings of `run` to the new directory `out`. See `write_parquet_parts` for the errors."""
    summary = EmbeddingExport.from_run(run).select_columns(options["columns"]).summarize()
    read_batches = partial(_read_batches, run.storage.location, options["columns"])
    row_counts = write_parquet_parts(
        out, read_batches, summary["nodes"], options["workers"], options["cluster_timeout"]
    )
    summary["parts"] = len(row_counts)
    return summary


def _read_batches(location: str, columns: ColumnNames, row_range: slice) -> Iterator[pa.RecordBatch]:
    export = EmbeddingExport.from_run(RunDirectory(location))
    return export.select_columns(columns).slice_rows(row_range).iterate_batches()
