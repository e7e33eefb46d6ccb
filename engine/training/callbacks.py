"""What the training loop does at a check: validation with early stopping, logging, and checkpoints."""

import json
import time

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.schema import ScheduleConfig
from dlsm.engine.training.checkpoint import save_checkpoint
from dlsm.engine.training.runtime import LogRecord, TrainingRuntime
from dlsm.engine.training.state import Progress, TrainState
from dlsm.engine.training.validation import Validator, compute_selection_score

MAX_LOG_RECORDS = 200  # Beside those with validation metrics.
MIN_CHECKPOINT_INTERVAL_SECONDS = 60
CHECKPOINT_INTERVAL_FACTOR = 20  # Times the duration of the previous checkpoint.


class EarlyStopping:
    """Validates at even fractions of the schedule, and keeps a copy of the best weights."""

    def __init__(self, validator: Validator | None, state: TrainState, schedule: ScheduleConfig) -> None:
        self.validator = validator
        self.state = state
        self.schedule = schedule

    @property
    def should_stop(self) -> bool:
        """Whether `patience` validations in a row brought no improvement."""
        return self.state.progress.validations_since_best >= self.schedule.patience

    def validate_if_due(self, completed_fraction: float) -> dict[str, float] | None:
        """Return the validation metrics, or None if no validation is due. This is a collective."""
        progress = self.state.progress
        due_count = int(completed_fraction * self.schedule.validation_count)
        if self.validator is None or due_count <= progress.validation_count:
            return None
        progress.validation_count = due_count
        progress.validations_since_best += 1
        metrics = self.validator.compute_metrics()
        score = compute_selection_score(metrics, progress.validations_since_best / self.schedule.validation_count)
        best_metrics = progress.best_metrics
        # Being later does not make an unchanged model better.
        if best_metrics is None or (metrics != best_metrics and score > compute_selection_score(best_metrics)):
            progress.best_metrics = metrics
            progress.best_step = progress.step
            progress.validations_since_best = 0
            self.state.save_best()
        return metrics


class MetricsLogger:
    """Appends records to the run's log. Records after the checkpoint that the run resumed from are discarded."""

    def __init__(self, run: RunDirectory, progress: Progress) -> None:
        self.path = run.log_path
        self.progress = progress
        self.min_step_gap = run.config.schedule.step_count / MAX_LOG_RECORDS
        self.logged_step = progress.step
        with self.path.open("a+b") as file:
            file.seek(0)
            file.truncate(file.read(progress.log_byte_count).rfind(b"\n") + 1)

    def write_record(self, record: LogRecord, is_last: bool) -> None:
        """Append `record`, unless it follows the previous one closely and has no validation metrics."""
        if is_last or "validation" in record or record["step"] - self.logged_step >= self.min_step_gap:
            with self.path.open("a") as file:
                file.write(json.dumps(record) + "\n")
                self.progress.log_byte_count = file.tell()
            self.logged_step = record["step"]


class Checkpointer:
    """Writes checkpoints, and decides when the next one is due."""

    def __init__(self, run: RunDirectory, state: TrainState, runtime: TrainingRuntime) -> None:
        self.run = run
        self.state = state
        self.runtime = runtime
        self.saved_step = state.progress.step
        self._schedule_next(0)

    @property
    def is_due(self) -> bool:
        """Whether the interval has passed, by this rank's timer."""
        return time.perf_counter() >= self._due_time

    def save_state(self) -> None:
        """Write a checkpoint. This is a collective."""
        start_time = time.perf_counter()
        self.runtime.check_lock()
        save_checkpoint(self.run, self.state)
        self.saved_step = self.state.progress.step
        self._schedule_next(time.perf_counter() - start_time)

    def _schedule_next(self, previous_duration: float) -> None:
        interval = self.runtime.checkpoint_interval
        if interval is None:
            interval = max(MIN_CHECKPOINT_INTERVAL_SECONDS, CHECKPOINT_INTERVAL_FACTOR * previous_duration)
        self._due_time = time.perf_counter() + interval
