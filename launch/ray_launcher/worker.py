"""One Ray Train worker: the same `fit_run` as in a local run, with a runtime that reports to the driver."""

import logging
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil
import ray
import ray.train.torch
import torch
from ray.actor import ActorHandle

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.errors import DlsmError
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.locking import LockToken
from dlsm.engine.training.runtime import LogRecord, TrainingRuntime
from dlsm.engine.workflows.fit import fit_run
from dlsm.launch.ray_launcher.shared_storage import check_shared_storage

logger = logging.getLogger("dlsm")

POST_INTERVAL_SECONDS = 0.2
FAILURE_GRACE_SECONDS = 3.0


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """What a worker needs to know about its job."""

    location: str
    lock_token: LockToken
    status_actor: ActorHandle
    on_gpu: bool
    thread_count: int
    owns_machine: bool  # Whether the job's workers are the only Ray workers on the machine.
    checkpoint_interval: float | None


def run_worker(job: TrainingJob) -> None:
    """Train this rank. A user's error is passed to the driver as fatal; any other exception makes Ray restart."""
    if ray.get(job.status_actor.get_fatal_errors.remote()):
        return
    try:
        _train_rank(job)
    except (DlsmError, OSError, KeyboardInterrupt) as error:
        ray.get(job.status_actor.add_fatal_error.remote(error))
        # If every rank fails, all return. Otherwise raising makes Ray stop the ranks that wait for this one.
        deadline = time.monotonic() + FAILURE_GRACE_SECONDS
        while len(ray.get(job.status_actor.get_fatal_errors.remote())) < ray.train.get_context().get_world_size():
            if time.monotonic() > deadline:
                raise RuntimeError(str(error)) from None
            time.sleep(0.1)


def _train_rank(job: TrainingJob) -> None:
    context = ray.train.get_context()
    distributed = DistributedContext(context.get_world_size() > 1)
    device = ray.train.torch.get_device() if job.on_gpu else torch.device("cpu")
    storage = Storage(job.location)
    check_shared_storage(storage, job.lock_token)
    torch.set_num_threads(job.thread_count)
    if sys.platform == "linux" and distributed.is_distributed and not job.on_gpu:
        _configure_thread_scheduling(distributed, job.owns_machine)
    run = RunDirectory(job.location)
    if run.summary is not None:  # The previous workers were lost after they had finished.
        return
    handler = DriverLogHandler(job.status_actor)
    if distributed.is_rank_zero:
        job.status_actor.set_workers_running.remote(True)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        message = "Training on %d %s worker(s) with %d thread(s) each."
        logger.info(message, distributed.world_size, device.type.upper(), job.thread_count)
    runtime = TrainingRuntime(
        device=device,
        distributed=distributed,
        checkpoint_interval=job.checkpoint_interval,
        report_progress=handler.report_progress,
        is_interrupted=lambda: handler.is_interrupted,
        check_lock=partial(job.lock_token.check_held, storage),
        local_world_size=context.get_local_world_size(),
    )
    fit_run(run, runtime)
    handler.post_records()


def _configure_thread_scheduling(distributed: DistributedContext, owns_machine: bool) -> None:
    """Stop this worker's threads from preempting each other and other workers. New threads inherit the setting.

    A waking gloo thread would otherwise preempt the thread whose lock it needs, and then spin.
    """
    cores = sorted(os.sched_getaffinity(0))
    if owns_machine and len(cores) >= distributed.world_size:
        cores = cores[distributed.get_partition(len(cores))]
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError, PermissionError):
            os.sched_setscheduler(thread.id, os.SCHED_BATCH, os.sched_param(0))
            os.sched_setaffinity(thread.id, cores)


class DriverLogHandler(logging.Handler):
    """Posts rank 0's log messages and training records to the status actor."""

    def __init__(self, status_actor: ActorHandle) -> None:
        super().__init__()
        self.is_interrupted = False
        self._status_actor = status_actor
        self._pending_records: list[LogRecord] = []
        self._last_reply: ray.ObjectRef | None = None
        self._last_post_time = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        """Post a log message."""
        self._status_actor.add_message.remote(record.levelno, record.getMessage())

    def report_progress(self, record: LogRecord) -> None:
        """Queue a training record, and post the queue if that is due."""
        self._pending_records.append(record)
        if "validation" in record or time.monotonic() - self._last_post_time > POST_INTERVAL_SECONDS:
            self.post_records()

    def post_records(self) -> None:
        """Post the queued records. The reply is read at the next post, so that no training step waits for it."""
        if self._pending_records:
            self.is_interrupted = self._last_reply is not None and ray.get(self._last_reply)
            self._last_reply = self._status_actor.add_records.remote(self._pending_records)
            self._pending_records = []
            self._last_post_time = time.monotonic()
