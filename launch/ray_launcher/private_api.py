"""The adapter for every private Ray API that dlsm uses. `pyproject.toml` bounds Ray's version for their sake."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from ray._private import ray_constants
from ray.autoscaler._private.util import format_readonly_node_type
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client

RPC_TIMEOUT_SECONDS = 30
FAILURE_RETENTION_SECONDS = 120  # The autoscaler keeps reporting failures long after they have ended.


@dataclass(frozen=True, kw_only=True)
class AutoscalerStatus:
    """The autoscaler's latest report, with respect to one pending placement group."""

    version: float  # Changes with every iteration of the autoscaler.
    is_static: bool  # Whether the cluster is known to have no node provider.
    is_infeasible: bool  # Whether the autoscaler will add no node. The report may predate the placement group.
    pending_node_count: int
    failed_node_types: set[str]  # Those with a recent failed launch. Only the autoscaler's log has the reason.


@contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Make `ray.init` listen on loopback only. The environment variable for it is read once, on Ray's import."""
    was_enabled = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled


def get_autoscaler_status(bundle: Mapping[str, float], bundle_count: int) -> AutoscalerStatus:
    """Return the status for a placement group of `bundle_count` copies of `bundle`. Ray has no public API for it."""
    if is_autoscaler_v2(fetch_from_server=True):
        return _get_v2_status(bundle, bundle_count)
    return _get_v1_status()


def _get_v2_status(bundle: Mapping[str, float], bundle_count: int) -> AutoscalerStatus:
    reply = internal_kv_get_gcs_client().get_cluster_status(timeout_s=RPC_TIMEOUT_SECONDS)
    state = GetClusterStatusReply.FromString(reply).autoscaling_state
    infeasible_groups = [
        [dict(request.resources_bundle) for request in group.requests]
        for group in state.infeasible_gang_resource_requests
    ]
    min_failure_time = time.time() - FAILURE_RETENTION_SECONDS
    recent_failures = [each for each in state.failed_instance_requests if each.failed_ts > min_failure_time]
    return AutoscalerStatus(
        version=state.last_seen_cluster_resource_state_version,
        is_static=False,
        is_infeasible=[bundle] * bundle_count in infeasible_groups,
        pending_node_count=len(state.pending_instances) + sum(each.count for each in state.pending_instance_requests),
        failed_node_types={each.ray_node_type_name for each in recent_failures},
    )


def _get_v1_status() -> AutoscalerStatus:
    key = ray_constants.DEBUG_AUTOSCALING_STATUS.encode()
    status = json.loads(internal_kv_get_gcs_client().internal_kv_get(key, None) or "{}")
    report = status.get("autoscaler_report", {})
    pending_node_count = len(report.get("pending_nodes", [])) + sum(report.get("pending_launches", {}).values())
    availabilities = report.get("node_availability_summary", {}).get("node_availabilities", {})
    failed_node_types = {node_type for node_type, record in availabilities.items() if not record["is_available"]}
    return AutoscalerStatus(
        version=status.get("time", 0),
        is_static=any(name.startswith(format_readonly_node_type("")) for name in report.get("active_nodes", {})),
        is_infeasible=not pending_node_count and not failed_node_types,
        pending_node_count=pending_node_count,
        failed_node_types=failed_node_types,
    )
