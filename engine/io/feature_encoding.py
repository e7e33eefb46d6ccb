"""The fitted transform of a feature table with text, missing cells or missing rows.

This module imports scikit-learn, which is slow, so it is imported only for such a table.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError
from scipy.sparse import csr_array, hstack

from dlsm.engine.errors import DlsmError
from dlsm.engine.io.column_encoders import ColumnEncoder, fit_column_encoder
from dlsm.engine.storage.manifest import make_corrupt_file_error, read_manifest, write_manifest

log = logging.getLogger("dlsm")

FORMAT_NAME = "feature encoding"
VERSION = 1
MIN_DENSE_FRACTION = 1 / 3  # Of nonzero values, from which the result is stored dense.


@dataclass(frozen=True)
class FeatureEncoding:
    """The features are each encoder's, then a flag for each of `flagged_columns`, then one for a missing row."""

    encoders: list[ColumnEncoder | None]  # One for each column of the table; None ignores it.
    flagged_columns: list[int]  # The columns that had missing cells.
    flags_missing_rows: bool

    @classmethod
    def fit(cls, name: str, columns: Sequence[pa.Array], descriptions: Sequence[str], has_row: np.ndarray) -> Self:
        """Fit `columns` of the table `name`, which have a cell for each node, and log how each is read.

        Args:
            descriptions: The name or the number of each column, for messages.
            has_row: bool `[node_count]`. The cells of the other nodes are null.

        Raises:
            DlsmError: No column is usable, or one has lists of different lengths.
        """
        encoders = []
        flagged_columns = []
        for position, (column, description) in enumerate(zip(columns, descriptions, strict=True)):
            encoders.append(encoder := fit_column_encoder(column, f"{name}, column {description}"))
            if encoder is None:
                log.warning("%s: ignoring column %s, which is empty or has no recurring value.", name, description)
                continue
            if missing_count := column.null_count - np.count_nonzero(~has_row):
                flagged_columns.append(position)
            suffix = f", with {missing_count:,} missing cells" if missing_count else ""
            log.info("%s: reading column %s as %s%s.", name, description, encoder.describe(), suffix)
        if not any(encoders):
            raise DlsmError(f"{name} has no usable column; expected numbers, dates, categories or text.")
        return cls(encoders, flagged_columns, not has_row.all())

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a stored encoding. Raise `DlsmError` if it is corrupt or of a later version."""
        try:
            return TypeAdapter(cls).validate_python(read_manifest(path, FORMAT_NAME, VERSION))
        except ValidationError as error:
            raise make_corrupt_file_error(path, error.errors()[0]["msg"]) from None

    def write(self, path: Path) -> None:
        """Store the encoding as JSON."""
        write_manifest(path, FORMAT_NAME, VERSION, TypeAdapter(type(self)).dump_python(self))

    def transform(
        self, name: str, columns: Sequence[pa.Array], descriptions: Sequence[str], has_row: np.ndarray
    ) -> np.ndarray | csr_array:
        """Return float32 `[node_count, feature_count]`, which is sparse if most values are zero. See `fit`.

        Raises:
            DlsmError: The number of columns or the length of a list differs from the fitted one.
        """
        if len(columns) != len(self.encoders):
            raise DlsmError(f"{name} has {len(columns)} feature columns and the run has {len(self.encoders)}.")
        blocks = [
            csr_array(encoder.transform(column, f"{name}, column {description}"), dtype=np.float32)
            for encoder, column, description in zip(self.encoders, columns, descriptions, strict=True)
            if encoder is not None
        ]
        flags = [
            columns[position].is_null().to_numpy(zero_copy_only=False) & has_row for position in self.flagged_columns
        ]
        if self.flags_missing_rows:
            flags.append(~has_row)
        matrix = hstack([*blocks, *(csr_array(flag[:, None], dtype=np.float32) for flag in flags)], "csr")
        return matrix.toarray() if matrix.nnz >= MIN_DENSE_FRACTION * np.prod(matrix.shape) else matrix
