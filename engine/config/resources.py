"""The resolved resources of a training command."""

import re
from dataclasses import dataclass
from typing import Unpack

from dlsm.engine.config.options import MAX_WORKERS, DeviceName, ResourceOptions
from dlsm.engine.config.validation import validate_options
from dlsm.engine.errors import DlsmError


@dataclass(frozen=True, kw_only=True)
class ResourceConfig:
    """Where a run trains. Times are in seconds. `thread_count` and `checkpoint_interval` are None to adapt."""

    device: DeviceName
    min_workers: int
    max_workers: int
    use_ray: bool
    thread_count: int | None
    checkpoint_interval: float | None
    max_restarts: int
    cluster_timeout: float


def resolve_resources(**user_options: Unpack[ResourceOptions]) -> ResourceConfig:
    """Validate the resource options. `workers=1` trains in this process, and `workers='1:1'` on one Ray worker."""
    options = validate_options(ResourceOptions, user_options)
    workers = options["workers"]
    text = ":".join(map(str, workers)) if isinstance(workers, tuple | list) else str(workers)
    match = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", text)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_WORKERS:
        raise DlsmError(f"Invalid `workers={workers!r}`: expected an integer from 1 to {MAX_WORKERS}, or MIN:MAX.")
    return ResourceConfig(
        device=options["device"],
        min_workers=int(match[1]),
        max_workers=int(match[2] or match[1]),
        use_ray=text != "1",
        thread_count=options["threads"],
        checkpoint_interval=options["checkpoint_seconds"],
        max_restarts=options["restarts"],
        cluster_timeout=options["cluster_timeout"],
    )
