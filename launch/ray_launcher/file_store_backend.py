"""A Ray Train backend for workers on one machine. The default TCP store would listen on every network interface."""

import os
import secrets
from dataclasses import dataclass
from typing import Any

import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

from dlsm.engine.runtime.distributed import join_file_store_group


@dataclass
class FileStoreConfig(TorchConfig):
    """The workers rendezvous through a file in `directory`."""

    directory: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        """The class that Ray Train instantiates."""
        return _FileStoreBackend


class _FileStoreBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, config: Any) -> None:
        path = os.path.join(config.directory, secrets.token_hex(4))  # A restarted group needs a new file.
        worker_group.execute(_join_group, path=path, backend=config.backend, timeout_seconds=config.timeout_s)


def _join_group(path: str, backend: str, timeout_seconds: int) -> None:
    context = ray.train.get_context()
    join_file_store_group(path, backend, context.get_world_rank(), context.get_world_size(), timeout_seconds)
