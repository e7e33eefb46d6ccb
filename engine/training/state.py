"""Everything that training changes, and so everything that a checkpoint stores."""

from dataclasses import dataclass, field

from torch import Tensor

from dlsm.engine.models.embedding_table import EmbeddingTable
from dlsm.engine.models.model import Model
from dlsm.engine.runtime.exchange import RowSharding
from dlsm.engine.training.optimizer import FlatAdam


@dataclass(kw_only=True)
class Progress:
    """The counters of a run."""

    step: int = 0
    timed_seconds: float = 0.0  # In steps and validation, without the first steps of each start, which compile.
    timed_edge_count: float = 0.0
    setup_seconds: float = 0.0  # The rest of the wall time until the latest checkpoint.
    bytes_sent: float = 0.0  # By each rank.
    overflow_count: int = 0
    validation_count: int = 0
    best_step: int = 0
    best_metrics: dict[str, float] | None = None
    validations_since_best: int = 0
    log_byte_count: int = 0


@dataclass(kw_only=True)
class TrainState:
    """The weights, their optimizers, a copy of the best validated weights, and the progress."""

    model: Model
    optimizer: FlatAdam
    best_weights: Tensor
    sharding: RowSharding
    embedding_table: EmbeddingTable | None
    progress: Progress = field(default_factory=Progress)

    def save_best(self) -> None:
        """Copy the current weights as the best ones."""
        self.best_weights.copy_(self.optimizer.weights)
        if self.embedding_table:
            self.embedding_table.best_values.copy_(self.embedding_table.values)

    def restore_best(self) -> None:
        """Return to the best weights."""
        self.optimizer.weights.copy_(self.best_weights)
        if self.embedding_table:
            self.embedding_table.values.copy_(self.embedding_table.best_values)

    def free_best(self) -> None:
        """Free the table's second copy, which also serves as scratch space. This ends training."""
        if self.embedding_table:
            del self.embedding_table.best_values

    def get_dense_state(self) -> dict[str, Tensor]:
        """Return the replicated tensors, under their names in a checkpoint."""
        return {
            "weights": self.optimizer.weights,
            "mean": self.optimizer.first_moment,
            "square": self.optimizer.second_moment,
            "best": self.best_weights,
        }
