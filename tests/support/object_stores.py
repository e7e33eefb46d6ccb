"""An S3 server and a Google Cloud Storage emulator on loopback, each with an empty bucket named `bucket`."""

import shutil
import sys
import tempfile
from contextlib import contextmanager, suppress
from urllib.request import Request, urlopen

import pytest
from pyarrow import fs

from tests.support.processes import (
    AWS_ENVIRONMENT,
    ChildProcess,
    build_offline_environment,
    find_free_ports,
    wait_until,
)


@contextmanager
def run_s3_server():
    """Run SeaweedFS, and yield a function from an object's name to its URI."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH")
    flags = [f"-{part}.port{suffix}" for part in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc")]
    ports = dict(zip(flags, find_free_ports(len(flags)), strict=True))
    query = f"scheme=http&region={AWS_ENVIRONMENT['AWS_REGION']}&endpoint_override=127.0.0.1:{ports['-s3.port']}"

    def create_bucket():
        with suppress(OSError):
            filesystem, _ = fs.FileSystem.from_uri(f"s3://bucket?{query}&allow_bucket_creation=true")
            filesystem.create_dir("bucket")
            with filesystem.open_output_stream("bucket/ready") as file:
                file.write(b"ready")
            return True

    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        for name, value in AWS_ENVIRONMENT.items():
            patch.setenv(name, value)
        command = ["weed", "server", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
        command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
        command += ["-s3.port.iceberg=0", f"-filer.localSocket={directory}/f", f"-s3.localSocket={directory}/s"]
        command += [f"{flag}={port}" for flag, port in ports.items()]
        with _run_server(command, directory, create_bucket):
            yield lambda name: f"s3://bucket/{name}?{query}"


@contextmanager
def run_gcs_emulator():
    """Run gcp-storage-emulator, and yield a function from an object's name to its URI."""
    (port,) = find_free_ports(1)

    def create_bucket():
        url = f"http://127.0.0.1:{port}/storage/v1/b?project=tests"
        with suppress(OSError), urlopen(Request(url, b'{"name": "bucket"}', {"Content-Type": "application/json"})):
            return True

    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1", f"--port={port}"]
    with tempfile.TemporaryDirectory() as directory, _run_server([*command, "--in-memory"], directory, create_bucket):
        # Without `anonymous`, the client would ask the cloud metadata address for credentials.
        query = f"scheme=http&endpoint_override=127.0.0.1:{port}&retry_limit_seconds=5"
        yield lambda name: f"gs://anonymous@bucket/{name}?{query}"


@contextmanager
def _run_server(command, directory, is_ready):
    process = ChildProcess(command, directory, build_offline_environment(directory), cwd=directory)
    try:
        wait_until(is_ready, process)
        yield
    finally:
        process.kill_process_tree()
