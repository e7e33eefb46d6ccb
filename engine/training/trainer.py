"""The training loop, for a CPU or a GPU, and for one rank or many."""

import logging
import math
import time
from contextlib import closing
from typing import NamedTuple

import torch

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.errors import DlsmError
from dlsm.engine.training.callbacks import Checkpointer, EarlyStopping, MetricsLogger
from dlsm.engine.training.runtime import LogRecord, TrainingRuntime
from dlsm.engine.training.step import TrainingStep
from dlsm.engine.training.step_runners import build_step_runner
from dlsm.engine.training.validation import build_validator

log = logging.getLogger("dlsm")

STEPS_PER_CHECK = 10  # Only a check waits for the device.


class _Interval(NamedTuple):
    """Sums over all ranks for the steps since the previous check. Every decision follows from these, so ranks agree."""

    loss: float
    edge_count: float
    overflow_count: float
    interrupt_count: float
    seconds: float  # By rank 0's timer.
    is_checkpoint_due: float  # By rank 0's timer.


class Trainer:
    """Runs the schedule from the state's current step. `start_time` is a `time.perf_counter` value."""

    def __init__(self, run: RunDirectory, step: TrainingStep, runtime: TrainingRuntime, start_time: float) -> None:
        self.training_step = step
        self.runtime = runtime
        self.schedule = run.config.schedule
        self.progress = step.state.progress
        self.time_origin = start_time - self.progress.timed_seconds - self.progress.setup_seconds
        self.early_stopping = EarlyStopping(build_validator(step, run.split.valid), step.state, self.schedule)
        self.checkpointer = Checkpointer(run, step.state, runtime)
        self.logger = MetricsLogger(run, self.progress) if runtime.distributed.is_rank_zero else None

    def train(self) -> None:
        """Train until the schedule ends or early stopping applies.

        Raises:
            DlsmError: The loss or a weight is not finite.
            KeyboardInterrupt: The runtime was interrupted. A checkpoint has been written.
        """
        progress = self.progress
        first_step = progress.step
        self._check_time = time.perf_counter()
        with closing(build_step_runner(self.training_step)) as runner:
            is_finished = False
            while not is_finished:
                steps = range(progress.step, min(progress.step + STEPS_PER_CHECK, self.schedule.step_count))
                for step in steps:
                    runner.run_step(step, self._get_completed_fraction(step))
                progress.step = steps.stop
                is_finished = self._check_progress(len(steps), is_warmup=steps.start == first_step)

    def _get_completed_fraction(self, step: int) -> float:
        time_fraction = self.progress.timed_seconds / (self.schedule.max_seconds or math.inf)
        return min(1.0, max(step / self.schedule.step_count, time_fraction))

    def _check_progress(self, step_count: int, is_warmup: bool) -> bool:
        """Account for the latest steps, run the callbacks, and return whether training has finished."""
        progress = self.progress
        interval = self._collect_interval()
        self._check_finite(interval.loss)
        progress.bytes_sent += step_count * self.training_step.bytes_per_step
        if not is_warmup:
            self._add_timed_interval(interval)
        record = LogRecord(
            step=progress.step,
            done=self._get_completed_fraction(progress.step),
            seconds=time.perf_counter() - self.time_origin,
            loss=interval.loss / step_count,
            edges_per_second=interval.edge_count / interval.seconds,
        )
        self._count_overflows(round(interval.overflow_count), record)
        if (metrics := self.early_stopping.validate_if_due(record["done"])) is not None:
            record["validation"] = metrics
        is_finished = record["done"] == 1 or self.early_stopping.should_stop
        if is_finished and not progress.timed_seconds:
            self._add_timed_interval(interval)  # The run had only warmup intervals.
        if self.logger:
            self.runtime.report_progress(record)
            self.logger.write_record(record, is_finished)
        if not is_finished and (interval.interrupt_count or interval.is_checkpoint_due):
            progress.setup_seconds = time.perf_counter() - self.time_origin - progress.timed_seconds
            self.checkpointer.save_state()
            if interval.interrupt_count:
                raise KeyboardInterrupt
        return is_finished

    def _collect_interval(self) -> _Interval:
        totals = self.training_step.collect_totals()
        distributed = self.runtime.distributed
        now = time.perf_counter()
        interval = _Interval(
            loss=totals.loss,
            edge_count=totals.edge_count,
            overflow_count=totals.overflow_count,
            interrupt_count=self.runtime.is_interrupted(),
            seconds=now - self._check_time if distributed.is_rank_zero else 0,
            is_checkpoint_due=distributed.is_rank_zero and self.checkpointer.is_due,
        )
        self._check_time = now
        if not distributed.is_distributed:
            return interval
        values = torch.tensor(interval, dtype=torch.float64, device=self.runtime.device)
        return _Interval(*distributed.all_reduce_sum(values).tolist())

    def _add_timed_interval(self, interval: _Interval) -> None:
        self.progress.timed_seconds += interval.seconds
        self.progress.timed_edge_count += interval.edge_count

    def _check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            saved_step = self.checkpointer.saved_step
            intact = f" The checkpoint of step {saved_step} is intact." if saved_step else ""
            raise DlsmError(
                f"The loss is not finite at step {self.progress.step}; train into another `out` with a lower "
                f"`learning_rate`.{intact}"
            )

    def _count_overflows(self, overflow_count: int, record: LogRecord) -> None:
        """Warn whenever the total has doubled, so that a persistent overflow is visible without flooding the log."""
        previous_total = self.progress.overflow_count
        total = self.progress.overflow_count = previous_total + overflow_count
        if total:
            record["overflows"] = total
        if self.logger and total.bit_length() > previous_total.bit_length():
            batch_count = self.progress.step * self.runtime.distributed.world_size
            log.warning(
                "%d of %d batches exceeded a static capacity and were truncated or skipped.", total, batch_count
            )
