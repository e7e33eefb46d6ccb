"""What a launcher passes to the training loop, and the records that it gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NotRequired, TypedDict

if TYPE_CHECKING:
    import torch

    from dlsm.engine.models.pyg_layers import EncoderFactory
    from dlsm.engine.runtime.distributed import DistributedContext


class LogRecord(TypedDict):
    """One line of `log.jsonl`. Means cover the steps since the previous check."""

    step: int
    done: float  # The completed fraction of the schedule.
    seconds: float
    loss: float
    edges_per_second: float
    validation: NotRequired[dict[str, float]]
    overflows: NotRequired[int]  # Batches so far that exceeded a static capacity.


class TrainingSummary(TypedDict):
    """The result of `dlsm train`."""

    steps: int
    seconds: float  # From the prepared graph to the stored embeddings.
    edges_per_second: float  # Over steps and validation, without the first steps, which compile.
    backend: str
    workers: int
    bytes_per_step: int  # Sent by each worker.
    resumed_from_step: int
    best_step: int
    validation: dict[str, float] | None


@dataclass(frozen=True, kw_only=True)
class TrainingRuntime:
    """Everything that differs between a local run and a run under Ray."""

    device: "torch.device"
    distributed: "DistributedContext"
    checkpoint_interval: float | None = None  # Seconds. None adapts to the duration of a checkpoint.
    report_progress: Callable[[LogRecord], None] = lambda record: None  # Called on rank 0 at every check.
    is_interrupted: Callable[[], bool] = lambda: False  # If true on any rank: checkpoint and raise KeyboardInterrupt.
    check_lock: Callable[[], None] = lambda: None  # Raises if this command no longer holds the run's lock.
    local_world_size: int = 1
    custom_encoder: "EncoderFactory | None" = None
