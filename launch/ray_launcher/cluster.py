"""The Ray cluster of a command. Ray is imported late, because it reads its environment variables on import."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import psutil

from dlsm.engine.config.resources import ResourceConfig
from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.paths import is_uri
from dlsm.launch.ray_launcher.capacity import NodeResources, WorkerRequest, choose_thread_count
from dlsm.launch.ray_launcher.private_cluster import set_environment, start_private_ray


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """A cluster that this process has joined, or this machine before its private Ray has started."""

    resources: ResourceConfig
    on_gpu: bool
    nodes: list[NodeResources]  # Those that were up when the command started.
    is_private: bool

    @property
    def min_request(self) -> WorkerRequest:
        """The fewest resources that the command can start with."""
        thread_count = self.resources.thread_count or 1
        return WorkerRequest(worker_count=self.resources.min_workers, thread_count=thread_count, on_gpu=self.on_gpu)

    def estimate_worker_count(self) -> int:
        """Return the number of workers that the command can count on. An elastic job may get more."""
        capacity = self.min_request.count_capacity(self.nodes)
        return max(self.resources.min_workers, min(self.resources.max_workers, capacity))

    def check_capacity(self, subject: str) -> None:
        """Raise `DlsmError` if `nodes` cannot hold the minimum number of workers."""
        if self.min_request.count_capacity(self.nodes) < self.resources.min_workers:
            raise self.min_request.make_capacity_error(self.nodes, subject)

    @contextmanager
    def start_nodes(self) -> Iterator[WorkerRequest]:
        """Start the private Ray or wait for the cluster's nodes, and yield `min_request` with its final threads.

        This is separate from `connect_cluster` so that an invalid input starts no workers.

        Raises:
            DlsmError: The cluster cannot provide the workers, or not within `cluster_timeout`.
        """
        with ExitStack() as stack:
            if self.is_private:
                stack.enter_context(start_private_ray(self.nodes[0]))
                nodes = self.nodes
            else:
                from dlsm.launch.ray_launcher.autoscaling import list_nodes, wait_for_workers

                wait_for_workers(self.min_request, self.resources.cluster_timeout)
                nodes = list_nodes()
            default_thread_count = choose_thread_count(nodes, self.resources.max_workers, self.on_gpu)
            yield replace(self.min_request, thread_count=self.resources.thread_count or default_thread_count)


@contextmanager
def connect_cluster(resources: ResourceConfig) -> Iterator[Cluster]:
    """Yield the cluster that this process was submitted to, has joined or finds in RAY_ADDRESS; else this machine.

    Raises:
        DlsmError: The cluster is unreachable, or it cannot grow and is too small.
    """
    with ExitStack() as stack:
        # Under `uv run`, Ray would otherwise build a new environment for its workers.
        stack.enter_context(set_environment({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}))
        if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
            address = os.environ.get("RAY_ADDRESS", "")
            if not address or is_uri(address):  # An http:// address is the job server, which a driver cannot join.
                yield _describe_this_machine(resources)
                return
            stack.enter_context(_join_cluster(address))
        yield _describe_joined_cluster(resources)


def _describe_this_machine(resources: ResourceConfig) -> Cluster:
    import torch

    core_count = len(psutil.Process().cpu_affinity()) if sys.platform == "linux" else psutil.cpu_count()
    node = {
        "CPU": max(core_count, resources.min_workers * (resources.thread_count or 1)),  # Cores may be oversubscribed.
        "GPU": torch.cuda.device_count(),
    }
    on_gpu = resources.device == "cuda" or (resources.device == "auto" and node["GPU"] > 0)
    cluster = Cluster(resources=resources, on_gpu=on_gpu, nodes=[node], is_private=True)
    cluster.check_capacity("this machine")
    return cluster


def _describe_joined_cluster(resources: ResourceConfig) -> Cluster:
    from dlsm.launch.ray_launcher.autoscaling import can_provide_gpu, is_cluster_static, list_nodes

    on_gpu = resources.device == "cuda" or (resources.device == "auto" and can_provide_gpu())
    cluster = Cluster(resources=resources, on_gpu=on_gpu, nodes=list_nodes(), is_private=False)
    if is_cluster_static():
        cluster.check_capacity("the cluster does not autoscale, and")
    return cluster


@contextmanager
def _join_cluster(address: str) -> Iterator[None]:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        cause = str(error).partition("\n")[0]
        raise DlsmError(f"Cannot join Ray at RAY_ADDRESS={address} ({cause}); correct or unset it.") from None
    try:
        yield
    finally:
        ray.shutdown()
