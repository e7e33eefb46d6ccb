"""Training under Ray Train. Ray schedules and replaces the workers; they resume from the run's own checkpoints."""

import logging
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, cast

import ray
from ray.actor import ActorHandle
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError, UserCallback
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.locking import LockToken
from dlsm.launch.progress import ProgressCallback
from dlsm.launch.ray_launcher.autoscaling import list_nodes, make_timeout_error
from dlsm.launch.ray_launcher.capacity import WorkerRequest
from dlsm.launch.ray_launcher.cluster import Cluster
from dlsm.launch.ray_launcher.file_store_backend import FileStoreConfig
from dlsm.launch.ray_launcher.status_actor import JobStatus, StatusActor
from dlsm.launch.ray_launcher.worker import TrainingJob, run_worker
from dlsm.launch.signals import defer_interrupt

logger = logging.getLogger("dlsm")

POLL_SECONDS = 0.25
RESIZE_INTERVAL_SECONDS = 120.0  # Between checks whether an elastic job can grow, which returns to a checkpoint.
STARTUP_SECONDS = 240.0  # Added to `cluster_timeout` if the nodes are up: Ray may hold them for a killed job for 180 s.
# Otherwise glibc returns a step's arrays to the kernel, and the next step faults every page in again.
MALLOC_ENVIRONMENT = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


def train_on_ray(
    run: RunDirectory, token: LockToken, cluster: Cluster, request: WorkerRequest, report_progress: ProgressCallback
) -> None:
    """Train the locked `run` to its end. On Ctrl-C or SIGTERM, save a checkpoint and raise `KeyboardInterrupt`.

    Raises:
        DlsmError: A worker raised it, workers were lost too often, or none started within `cluster_timeout`.
    """
    on_driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    status_actor: Any = ray.remote(StatusActor).options(num_cpus=0, scheduling_strategy=on_driver_node).remote()
    job = TrainingJob(
        location=run.storage.location,
        lock_token=token,
        status_actor=status_actor,
        on_gpu=request.on_gpu,
        thread_count=request.thread_count,
        owns_machine=cluster.is_private,
        checkpoint_interval=cluster.resources.checkpoint_interval,
    )
    logger.info("Starting the workers.")
    with tempfile.TemporaryDirectory(prefix="dlsm-") as scratch_directory:
        result = _call_in_background(_build_trainer(job, cluster, scratch_directory).fit)
        try:
            _monitor_job(result, status_actor, report_progress, request, cluster.resources.cluster_timeout)
            fatal_errors = ray.get(status_actor.get_fatal_errors.remote())
        finally:
            ray.kill(status_actor)
    if fatal_errors:
        raise fatal_errors[0]
    if isinstance(error := result.exception(), TrainingFailedError):
        cause = str(error).strip().rpartition("\n")[2]
        raise DlsmError(
            f"The workers failed more often than `restarts={cluster.resources.max_restarts}` allows ({cause}); "
            "fix the cause and repeat the command to resume."
        ) from error
    result.result()


class _WorkerLossCallback(UserCallback):
    """Runs in Ray Train's controller, which knows first that a worker group has failed."""

    def __init__(self, status_actor: ActorHandle) -> None:
        self._status_actor = status_actor

    def after_exception(self, run_context: object, worker_exceptions: dict[int, Exception]) -> None:
        self._status_actor.set_workers_running.remote(False)
        if not ray.get(self._status_actor.get_fatal_errors.remote()):
            cause = str(next(iter(worker_exceptions.values()))).strip().rpartition("\n")[2]
            self._status_actor.add_message.remote(logging.WARNING, f"A worker failed ({cause}); waiting for new ones.")


def _build_trainer(job: TrainingJob, cluster: Cluster, scratch_directory: str) -> TorchTrainer:
    resources = cluster.resources
    is_elastic = resources.min_workers < resources.max_workers
    # mypy resolves these names to the classes of Ray Train V1.
    scaling_config = ScalingConfig(  # type: ignore[call-arg]
        num_workers=(resources.min_workers, resources.max_workers) if is_elastic else resources.max_workers,  # type: ignore[arg-type]
        elastic_resize_monitor_interval_s=RESIZE_INTERVAL_SECONDS,
        use_gpu=job.on_gpu,
        resources_per_worker={"CPU": job.thread_count},
    )
    run_config = RunConfig(  # type: ignore[call-arg]
        name=f"dlsm-{secrets.token_hex(4)}",  # Ray would resume an earlier run of the same name.
        storage_path=scratch_directory,  # Required by Ray; dlsm stores nothing there.
        failure_config=FailureConfig(max_failures=resources.max_restarts),
        callbacks=[_WorkerLossCallback(job.status_actor)],  # type: ignore[list-item]
        worker_runtime_env={"env_vars": MALLOC_ENVIRONMENT},
    )
    backend = "nccl" if job.on_gpu else "gloo"
    torch_config = FileStoreConfig(backend, directory=scratch_directory) if cluster.is_private else TorchConfig(backend)
    return TorchTrainer(
        partial(run_worker, job), scaling_config=scaling_config, run_config=run_config, torch_config=torch_config
    )


def _call_in_background(function: Callable[[], object]) -> Future:
    """Call `function` in a daemon thread. On the main thread, `fit` would handle Ctrl-C without a checkpoint."""
    result: Future = Future()

    def call() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return result


def _monitor_job(
    result: Future,
    status_actor: ActorHandle,
    report_progress: ProgressCallback,
    request: WorkerRequest,
    timeout_seconds: float,
) -> None:
    """Relay messages, records and interrupts until `result` is done or the job has been without workers too long."""
    last_running_time = time.monotonic()
    has_trained = False
    with defer_interrupt() as is_interrupted:
        while True:
            is_done = bool(wait([result], POLL_SECONDS).done)
            status = cast(JobStatus, ray.get(status_actor.collect_status.remote(is_interrupted())))
            for level, message in status.messages:
                logger.log(level, "%s", message)
            for record in status.records:
                report_progress(record)
            if is_done:
                return
            has_trained = status.are_workers_running and (has_trained or bool(status.records))
            if is_interrupted() and not has_trained:  # There is no work to save.
                raise KeyboardInterrupt
            if status.are_workers_running:
                last_running_time = time.monotonic()
            elif (overdue_seconds := time.monotonic() - last_running_time - timeout_seconds) > 0:
                has_nodes = request.count_capacity(list_nodes()) >= request.worker_count
                if not has_nodes or overdue_seconds > STARTUP_SECONDS:
                    raise make_timeout_error(request, timeout_seconds)
