"""Arrow batches as Parquet."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetWriter


def write_parquet(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    """Write one or more `batches` of one schema."""
    first_batch = next(batches)
    # Vectors of floats neither compress nor repeat, and attempting either would take most of the time.
    scalar_names = [field.name for field in first_batch.schema if not pa.types.is_nested(field.type)]
    with ParquetWriter(
        path,
        first_batch.schema,
        use_dictionary=False,
        compression=dict.fromkeys(scalar_names, "snappy"),
        write_statistics=scalar_names,
    ) as writer:
        writer.write_batch(first_batch)
        for batch in batches:
            writer.write_batch(batch)
