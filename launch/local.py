"""Training in this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.config.resources import ResourceConfig
from dlsm.engine.models.pyg_layers import EncoderFactory
from dlsm.engine.runtime.device import select_device
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.storage.locking import LockToken
from dlsm.engine.training.runtime import TrainingRuntime
from dlsm.engine.workflows.fit import fit_run
from dlsm.launch.progress import ProgressCallback
from dlsm.launch.signals import defer_interrupt


def train_locally(
    run: RunDirectory,
    token: LockToken,
    resources: ResourceConfig,
    report_progress: ProgressCallback,
    custom_encoder: EncoderFactory | None,
) -> None:
    """Train the locked `run` to its end. On Ctrl-C or SIGTERM, save a checkpoint and raise `KeyboardInterrupt`."""
    with defer_interrupt() as is_interrupted, _limit_threads(resources.thread_count):
        runtime = TrainingRuntime(
            device=select_device(resources.device),
            distributed=DistributedContext(),
            checkpoint_interval=resources.checkpoint_interval,
            report_progress=report_progress,
            is_interrupted=is_interrupted,
            check_lock=partial(token.check_held, run.storage),
            custom_encoder=custom_encoder,
        )
        fit_run(run, runtime)


@contextmanager
def _limit_threads(thread_count: int | None) -> Iterator[None]:
    """Set torch's thread count, which the numba kernels follow."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count or previous_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
