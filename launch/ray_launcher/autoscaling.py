"""Waiting for a cluster's workers. A pending placement group is the demand that makes the autoscaler add nodes."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from dlsm.engine.errors import DlsmError
from dlsm.launch.ray_launcher.capacity import NodeResources, WorkerRequest
from dlsm.launch.ray_launcher.private_api import AutoscalerStatus, get_autoscaler_status

logger = logging.getLogger("dlsm")

POLL_SECONDS = 1
# The first report after a demand may predate it, and the second may predate the launch that it causes.
REPORTS_UNTIL_CURRENT = 3
PROBE_TIMEOUT_SECONDS = 60  # An autoscaler reports every 5 s by default.


def list_nodes() -> list[NodeResources]:
    """Return the total resources of each live node."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def is_cluster_static() -> bool:
    """Return whether the cluster is known not to autoscale."""
    return get_autoscaler_status({}, 0).is_static


def can_provide_gpu() -> bool:
    """Return whether the cluster has a GPU or can start a node with one. Finding out may start such a node.

    Open-source Ray does not publish its node types, so this requests a GPU and reads the autoscaler's answer.
    """
    request = WorkerRequest(worker_count=1, thread_count=1, on_gpu=True)
    if request.count_capacity(list_nodes()):
        return True
    if is_cluster_static():
        return False
    logger.info("No GPU node is up; asking the autoscaler whether it can start one (`device` skips this).")
    deadline = time.monotonic() + PROBE_TIMEOUT_SECONDS
    with _request_workers(request) as group:
        for status, is_current in _poll_while_pending(group, request):
            if is_current:
                return not status.is_infeasible
            if time.monotonic() > deadline:
                raise DlsmError("Ray's autoscaler does not answer; set `device='cuda'` or `device='cpu'`.")
    return True


def wait_for_workers(request: WorkerRequest, timeout_seconds: float) -> None:
    """Return once the resources of `request` are free, and log what is awaited in the meantime.

    Raises:
        DlsmError: The cluster can never hold the workers, or `timeout_seconds` have passed.
    """
    deadline = time.monotonic() + timeout_seconds
    logged_cause = None
    with _request_workers(request) as group:
        for status, is_current in _poll_while_pending(group, request):
            if is_current and status.is_infeasible and _is_idle_and_too_small(request, status):
                raise request.make_capacity_error(list_nodes(), "the cluster cannot grow enough, and")
            if time.monotonic() > deadline:
                raise make_timeout_error(request, timeout_seconds)
            if (cause := _describe_wait(request, status)) != logged_cause:
                logger.info("Waiting up to %.0f s for %s: %s.", deadline - time.monotonic(), request, cause)
                logged_cause = cause


def make_timeout_error(request: WorkerRequest, timeout_seconds: float) -> DlsmError:
    """Return the error for workers that have not started in time, with the present cause."""
    cause = _describe_wait(request, get_autoscaler_status(request.bundle, request.worker_count))
    return DlsmError(
        f"Ray did not start {request} within `cluster_timeout={timeout_seconds:g}` seconds: {cause}; "
        "see `ray status`, and repeat the command with fewer `workers` or a longer timeout."
    )


@contextmanager
def _request_workers(request: WorkerRequest) -> Iterator[PlacementGroup]:
    group = placement_group([request.bundle] * request.worker_count)
    try:
        yield group
    finally:
        remove_placement_group(group)


def _poll_while_pending(group: PlacementGroup, request: WorkerRequest) -> Iterator[tuple[AutoscalerStatus, bool]]:
    """Until `group` is scheduled, yield the autoscaler's status and whether that takes `group` into account."""
    versions = set()
    while not group.wait(POLL_SECONDS):
        status = get_autoscaler_status(request.bundle, request.worker_count)
        versions.add(status.version)
        yield status, len(versions) >= REPORTS_UNTIL_CURRENT


def _is_idle_and_too_small(request: WorkerRequest, status: AutoscalerStatus) -> bool:
    """The autoscaler also calls a request infeasible while other jobs hold what it needs."""
    is_too_small = request.count_capacity(list_nodes()) < request.worker_count
    return _is_cluster_idle() and is_too_small and not status.pending_node_count and not status.failed_node_types


def _is_cluster_idle() -> bool:
    return ray.available_resources().get("CPU", 0) >= ray.cluster_resources().get("CPU", 0)


def _describe_wait(request: WorkerRequest, status: AutoscalerStatus) -> str:
    capacity = request.count_capacity(list_nodes())
    causes = [f"the running nodes have capacity for {capacity}"]
    if not _is_cluster_idle():
        causes.append("some of their resources are reserved")
    if status.pending_node_count:
        causes.append(f"{status.pending_node_count} node(s) are starting")
    if status.failed_node_types:
        node_types = ", ".join(sorted(status.failed_node_types))
        causes.append(f"nodes of type {node_types} failed to launch (the reason is in the head's monitor.log)")
    return ", and ".join(causes)
