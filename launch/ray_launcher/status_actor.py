"""Messages between a training job's driver and its workers. `ray.train.report` is a barrier and too slow for them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The actor's process must not import torch.
    from dlsm.engine.training.runtime import LogRecord


@dataclass
class JobStatus:
    """What the workers have posted."""

    are_workers_running: bool = False
    records: list["LogRecord"] = field(default_factory=list)
    messages: list[tuple[int, str]] = field(default_factory=list)  # Logging levels and texts.


class StatusActor:
    """A Ray actor on the driver's node. Workers that outlive it fail at their next call."""

    def __init__(self) -> None:
        self._status = JobStatus()
        self._is_interrupted = False
        self._fatal_errors: list[BaseException] = []

    def set_workers_running(self, are_running: bool) -> None:
        """Record that a worker group has started or was lost."""
        self._status.are_workers_running = are_running

    def add_records(self, records: list["LogRecord"]) -> bool:
        """Queue training records, and return whether the user has interrupted the driver."""
        self._status.records += records
        return self._is_interrupted

    def add_message(self, level: int, message: str) -> None:
        """Queue a log message."""
        self._status.messages.append((level, message))

    def collect_status(self, is_interrupted: bool) -> JobStatus:
        """Record whether the driver is interrupted, and return the status with everything queued since last time."""
        self._is_interrupted = is_interrupted
        status = self._status
        self._status = JobStatus(status.are_workers_running)
        return status

    def add_fatal_error(self, error: BaseException) -> None:
        """Record an error that ends the job, because restarted workers would raise it again."""
        self._fatal_errors.append(error)

    def get_fatal_errors(self) -> list[BaseException]:
        """Return the errors from `add_fatal_error`, in order."""
        return self._fatal_errors
