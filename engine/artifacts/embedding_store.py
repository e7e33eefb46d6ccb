"""The stored embeddings of a finished run: float32 rows for each column, under a manifest.

Every query reads them, so no query encodes the graph again and all queries agree.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from dlsm.engine.artifacts.run_directory import EMBEDDINGS_DIRECTORY, RunDirectory
from dlsm.engine.artifacts.sharded_array import ShardedArray

if TYPE_CHECKING:
    import torch

MANIFEST = "embeddings.json"
VERSION = 1

type RowSelection = slice | np.ndarray


class EmbeddingStore:
    """Reads rows of a run's embedding columns. The manifest is read once, on construction.

    Attributes:
        column_dims: The width of each column.
        metadata: The model's name, and the parameters that reproduce its scores from the columns.
        divisors: For each normalized column, its float32 mean `[width]` over all nodes. `read` divides by it.
    """

    def __init__(self, run: RunDirectory) -> None:
        manifest = run.storage.read_manifest(f"{EMBEDDINGS_DIRECTORY}/{MANIFEST}", EMBEDDINGS_DIRECTORY, VERSION)
        self.node_count = run.graph.node_count
        self.column_dims: dict[str, int] = manifest["widths"]
        self.metadata: dict[str, Any] = manifest["metadata"]
        self.divisors = {name: np.array(means, np.float32) for name, means in manifest["divisors"].items()}
        self._arrays = {
            name: ShardedArray(run, EMBEDDINGS_DIRECTORY, name, (dim,)) for name, dim in self.column_dims.items()
        }
        self._cached_columns: dict[str, np.ndarray] = {}

    def cache_columns(self, names: Iterable[str]) -> None:
        """Hold the columns `names` in memory, so that later reads open no file."""
        for name in names:
            if name not in self._cached_columns:
                self._cached_columns[name] = self.read(name, slice(None))

    def read(self, name: str, rows: RowSelection) -> np.ndarray:
        """Return a float32 copy `[row_count, width]` of `rows` of the column `name`."""
        if (cached := self._cached_columns.get(name)) is not None:
            return cached[rows].copy() if isinstance(rows, slice) else cached.take(rows, 0)
        values = self._arrays[name].take(rows)
        if name in self.divisors:
            values /= self.divisors[name]
        return values

    def read_tensors(
        self, names: Iterable[str], rows: RowSelection, device: "torch.device"
    ) -> dict[str, "torch.Tensor"]:
        """Return `rows` of each of the columns `names` as a tensor on `device`."""
        import torch

        return {name: torch.from_numpy(self.read(name, rows)).to(device) for name in names}
