"""Child processes for tests. Their environment keeps Ray and the storage clients from contacting other hosts."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from dlsm.launch.ray_launcher.private_cluster import OFFLINE_ENVIRONMENT

TIMEOUT_SECONDS = 900  # Ends a hung test. A cold start also compiles kernels.
# With these, no AWS client looks for credentials or a region anywhere else.
AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "tests",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition, *required_processes):
    """Return the first true value of `condition()`. Fail at once if one of `required_processes` exits."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        for process in required_processes:
            assert process.poll() is None, process.read_output()
        assert time.monotonic() < deadline, [process.read_output() for process in required_processes]
        time.sleep(0.2)
    return value


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class ChildProcess(psutil.Popen):
    """A process whose standard output and error go to files in `log_directory`."""

    def __init__(self, command, log_directory, environment, **options):
        self.stdout_path = Path(log_directory, secrets.token_hex(4) + ".out")
        self.stderr_path = self.stdout_path.with_suffix(".err")
        with self.stdout_path.open("w") as stdout, self.stderr_path.open("w") as stderr:
            arguments = list(map(str, command))
            super().__init__(
                arguments, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, **options
            )

    def read_output(self):
        return self.stdout_path.read_text() + self.stderr_path.read_text()

    def wait_for_exit(self):
        """Return the exit status, or None on a timeout, so that the caller's assertion can show the output."""
        with suppress(psutil.TimeoutExpired):
            return self.wait(TIMEOUT_SECONDS)

    def wait_for_json(self):
        assert self.wait_for_exit() == 0, self.read_output()
        return json.loads(self.stdout_path.read_text())

    def list_process_tree(self):
        return [self, *self.children(recursive=True)] if self.poll() is None else []

    def find_descendants(self, program):
        """Return the descendants whose first argument contains `program`."""
        matches = []
        for process in self.list_process_tree():
            with suppress(psutil.Error, IndexError):
                if program in process.cmdline()[0]:
                    matches.append(process)
        return matches

    def kill_process_tree(self):
        for process in self.list_process_tree():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait()


def build_offline_environment(home_directory):
    """Return the environment of a child process, and write the file that stops Ray's cloud metadata queries."""
    Path(home_directory, "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "AWS_"))}
    return {
        **inherited,
        **OFFLINE_ENVIRONMENT,
        **AWS_ENVIRONMENT,
        "HOME": str(home_directory),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),  # The compiled kernels.
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        "RAY_TMPDIR": str(home_directory),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
