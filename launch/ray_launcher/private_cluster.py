"""A Ray instance for one command. It listens on loopback only, requires a token, and contacts no other host."""

import functools
import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dlsm.launch.ray_launcher.capacity import NodeResources

logger = logging.getLogger("dlsm")

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
OFFLINE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Otherwise Ray reports that statistics are disabled.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
}
# By default Ray starts a spare process for each CPU, and one that watches for a cloud's preemption notices.
NO_SPARE_PROCESSES = {
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
OBJECT_STORE_BYTES = 2**27  # Embedding rows travel through torch.distributed, not through the object store.


@contextmanager
def start_private_ray(resources: NodeResources) -> Iterator[None]:
    """Run a one-node Ray with `resources` for the duration of the block."""
    variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _generate_token(), "RAY_worker_niceness": "0"}
    variables |= OFFLINE_ENVIRONMENT | NO_SPARE_PROCESSES
    with tempfile.TemporaryDirectory(prefix="dlsm-") as home, set_environment(variables):
        import ray

        from dlsm.launch.ray_launcher.private_api import restrict_to_loopback

        logger.info("Starting Ray on this machine.")
        # Ray queries the clouds' metadata addresses unless its home directory holds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        worker_environment = {"env_vars": {"HOME": str(Path.home())}}
        with restrict_to_loopback():
            try:
                # PYTHONUSERBASE keeps a Ray from `pip install --user` importable under the temporary home.
                with set_environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
                    ray.init(
                        "local",
                        num_cpus=int(resources["CPU"]),
                        num_gpus=int(resources["GPU"]),
                        object_store_memory=OBJECT_STORE_BYTES,
                        include_dashboard=False,
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                        runtime_env=worker_environment,
                    )
                yield
            finally:
                ray.shutdown()


@contextmanager
def set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the duration of the block."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@functools.cache
def _generate_token() -> str:
    """Return one token per process, since Ray keeps the first one that it reads."""
    return secrets.token_hex(32)
