"""Whole commands on Ray. Starting a worker takes many seconds, so each test checks several things."""

import json
import os
import re
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

import dlsm
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.storage.filesystem import Storage
from dlsm.launch.cli.parser import format_flag
from tests.support.graphs import build_graph, generate_edges, make_edge_table
from tests.support.object_stores import run_gcs_emulator
from tests.support.processes import ChildProcess, build_offline_environment, has_exited, wait_until
from tests.support.ranks import create_untrained_run, run_on_ranks, train_rank
from tests.support.ray_cluster import AutoscalingCluster

pytestmark = pytest.mark.ray

ROOT = Path(__file__).parents[3]
SETTINGS = {"sampler": "subgraph", "batch_edges": 512, "smoothing": 3, "hidden": 16}
ENDLESS_STEPS = 1_000_000
ENDLESS_FLAGS = [f"{format_flag(name)}={value}" for name, value in SETTINGS.items()]
ENDLESS_FLAGS += [f"--steps={ENDLESS_STEPS}", "--checkpoint-seconds=0.1", "--no-ranker"]
RESIZE_QUICKLY = """
from dlsm.launch.cli.main import main
from dlsm.launch.ray_launcher import driver
driver.RESIZE_INTERVAL_SECONDS = 2
main()
"""
REQUEST_WORKERS = """
import json, sys
import ray
from dlsm import DlsmError
from dlsm.engine.config.resources import resolve_resources
from dlsm.launch.ray_launcher.cluster import connect_cluster

def request_workers(options):
    try:
        with connect_cluster(resolve_resources(**options)) as cluster, cluster.start_nodes() as request:
            return str(request)
    except DlsmError as error:
        return str(error)

ray.init(log_to_driver=False, **json.loads(sys.argv[1]))
print(json.dumps([request_workers(options) for options in json.loads(sys.argv[2])]))
"""


@pytest.fixture(scope="module")
def running_cluster():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        cluster = AutoscalingCluster(directory)
        try:
            cluster.wait_for_head()
            yield cluster
        finally:
            cluster.close()


@pytest.fixture
def empty_cluster(running_cluster):
    """The cluster with no worker node up."""
    running_cluster.scale_to_zero()
    return running_cluster


@pytest.fixture
def home_directory():
    """A directory with a short path: Ray's sockets are under it, and their paths are limited to 107 bytes."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        yield directory


@pytest.fixture(scope="module")
def graph_path(tmp_path_factory):
    return build_graph(tmp_path_factory.mktemp("graph"), generate_edges(3001, 20_000)).path


def read_checkpoint_step(run_path):
    with suppress(FileNotFoundError):
        return json.loads((run_path / "checkpoints" / "latest.json").read_text())["progress"]["step"]
    return 0


def read_checkpoint_files(run_path):
    return {path.relative_to(run_path): path.read_bytes() for path in run_path.glob("checkpoints/step-*/*")}


def wait_for_workers(job, run_path, worker_counts):
    """Wait until `job` has started groups of exactly `worker_counts` workers, and the last has saved a checkpoint."""
    wait_until(lambda: list(map(int, re.findall(r"Training on (\d+)", job.read_output()))) == worker_counts, job)
    step = read_checkpoint_step(run_path)
    wait_until(lambda: read_checkpoint_step(run_path) > step, job)


def lower_worker_priority(cluster):
    """The running workers train without end, and would take a core from the processes that start beside them."""
    for worker in cluster.head.find_descendants("ray::RayTrainWorker"):
        for thread in worker.threads():
            with suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PROCESS, thread.id, 10)


def is_loopback(address):
    ip = ip_address(address.ip)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def test_private_ray_stays_on_loopback_and_survives_a_killed_worker_and_ctrl_c(graph_path, tmp_path, home_directory):
    # The product must set these two itself. The file that stops metadata queries stays, as a guard for the test.
    environment = build_offline_environment(home_directory)
    del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"], environment["GLOO_SOCKET_IFNAME"]
    run_path = create_untrained_run(graph_path, tmp_path / "run", steps=ENDLESS_STEPS, ranker=False, **SETTINGS).path
    expected_path = shutil.copytree(run_path, tmp_path / "expected")
    command = [sys.executable, "-m", "dlsm", "train", graph_path, "--out", run_path, "--workers=2", "--threads=1"]
    command += ENDLESS_FLAGS
    job = ChildProcess(command, home_directory, environment, start_new_session=True)
    try:
        wait_for_workers(job, run_path, [2])
        job.find_descendants("ray::RayTrainWorker")[-1].kill()
        wait_for_workers(job, run_path, [2, 2])
        processes = job.list_process_tree()
        sockets = []
        dashboard_homes = set()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                sockets += process.net_connections("inet")
                if "dashboard.py" in "".join(process.cmdline()):
                    dashboard_homes.add(process.environ()["HOME"])
        (dashboard_home,) = dashboard_homes
        assert dashboard_home != home_directory
        assert Path(dashboard_home, "ray_bootstrap_config.yaml").exists()
        os.killpg(job.pid, signal.SIGINT)
        assert job.wait_for_exit() == 130, job.read_output()
        wait_until(lambda: all(map(has_exited, processes)))
    finally:
        job.kill_process_tree()
    assert sum(socket.status == psutil.CONN_LISTEN for socket in sockets) > 5
    assert all(is_loopback(address) for socket in sockets for address in (socket.laddr, socket.raddr) if address)
    assert "Traceback" not in job.read_output()
    assert "A worker failed" in job.read_output()
    run_on_ranks(2, train_rank, expected_path, stop_at=read_checkpoint_step(run_path))
    assert read_checkpoint_files(run_path) == read_checkpoint_files(expected_path) != {}


def test_static_cluster_uses_its_cpus_and_refuses_more_without_waiting(home_directory):
    init_options = {"address": "local", "num_cpus": 4, "include_dashboard": False, "object_store_memory": 10**8}
    requests = [{"workers": 2}, {"workers": 2, "device": "cuda"}]
    command = [sys.executable, "-c", REQUEST_WORKERS, json.dumps(init_options), json.dumps(requests)]
    job = ChildProcess(command, home_directory, build_offline_environment(home_directory))
    try:
        accepted, refused = job.wait_for_json()
    finally:
        job.kill_process_tree()
    assert accepted == "2 worker(s) with 2 CPU each"
    assert "the cluster does not autoscale, and has capacity for 0" in refused


def test_autoscaler_decides_the_device_and_what_is_impossible(empty_cluster):
    empty_cluster.set_node_limits(cpu_node_count=1, gpu_node_count=1)
    requests = [
        {"workers": 2, "device": "cuda"},
        {"workers": "1:2"},
    ]
    job = empty_cluster.start_driver("-c", REQUEST_WORKERS, "{}", json.dumps(requests))
    too_large, automatic = job.wait_for_json()
    assert "the cluster cannot grow enough, and has capacity for 0" in too_large
    assert automatic == "1 worker(s) with 1 CPU and 1 GPU each"


def test_timeout_names_the_launch_failure(empty_cluster):
    empty_cluster.set_node_limits(cpu_node_count=0, gpu_node_count=1, gpus_per_node=2)
    job = empty_cluster.start_driver("-c", REQUEST_WORKERS, "{}", json.dumps([{"workers": 1, "cluster_timeout": 1}]))
    (message,) = job.wait_for_json()
    assert message.startswith("Ray did not start 1 worker(s) with 1 CPU and 1 GPU each within `cluster_timeout=1`")
    assert "nodes of type gpu failed to launch" in message


def test_export_starts_from_zero_nodes_and_writes_to_a_bucket_once(empty_cluster, graph_path, tmp_path):
    run = dlsm.train(graph_path, tmp_path / "run", steps=1, ranker=False, progress=False, device="cpu")
    empty_cluster.set_node_limits(cpu_node_count=1)
    with run_gcs_emulator() as make_uri:
        uri = make_uri("parts.parquet")
        job = empty_cluster.start_driver("-m", "dlsm", "export", run.path, uri, "--workers=3", "--columns=z", "--json")
        assert job.wait_for_json()["parts"] == 3
        assert Storage(uri).list_names() == ["_SUCCESS", *(f"part-0000{index}.parquet" for index in range(3))]
        assert pq.read_table(uri).equals(run.embeddings(["z"]))
        with pytest.raises(dlsm.DlsmError, match="already exists"):
            run.export(uri, workers=2)


def test_recommend_on_two_tasks_writes_the_rows_of_one_process(empty_cluster, tmp_path):
    run = dlsm.train(generate_edges(200, 1200), tmp_path / "run", steps=1, progress=False, device="cpu")
    empty_cluster.set_node_limits(cpu_node_count=1)
    path = tmp_path / "lists.parquet"
    job = empty_cluster.start_driver("-m", "dlsm", "recommend", run.path, "--workers=2", "--out", path, "--json")
    expected = run.recommend()
    assert job.wait_for_json()["written"] == len(expected)
    actual = pq.read_table(path)
    assert actual.select(["source", "rank"]) == expected.select(["source", "rank"])
    assert actual["score"].to_pylist() == pytest.approx(expected["score"].to_pylist(), abs=1e-4)


def test_documented_job_commands_train_from_zero_nodes_and_export(empty_cluster, tmp_path):
    checkout = tmp_path / "checkout"
    for name in "dlsm", "engine", "kernels", "launch":
        shutil.copytree(ROOT / name, checkout / name, symlinks=True)
    for name in ".gitignore", ".rayignore", "pyproject.toml":
        shutil.copy(ROOT / name, checkout)
    (checkout / "old-run").mkdir()
    for name in "edges.tsv", "old-run/values.npy":  # Too large for Ray to upload.
        with (checkout / name).open("wb") as file:
            file.truncate(2**30)
    empty_cluster.set_node_limits(cpu_node_count=2)
    run_path = tmp_path / "run"
    export_path = tmp_path / "nodes.parquet"
    graph_path = tmp_path / "edges.parquet"
    pq.write_table(make_edge_table(generate_edges(200, 1200)), graph_path)
    variables = {"GRAPH": str(graph_path), "RUN": str(run_path), "EXPORT": str(export_path), "WORKERS": "2"}
    (script,) = re.findall(r"```sh\n(ray job submit.*?)```", (ROOT / "docs" / "clusters.md").read_text(), re.DOTALL)
    job = empty_cluster.start_process(
        ["bash", "-ec", script], checkout, RAY_ADDRESS=empty_cluster.job_server_url, PYTHONPATH="", **variables
    )
    assert job.wait_for_exit() == 0, job.read_output()
    assert "for 2 worker(s) with 1 CPU each: the running nodes have capacity for 0" in job.read_output()
    summary = RunDirectory(run_path).summary
    assert summary["workers"] == 2
    assert summary["validation"]["auc"] > 0.9
    assert len(list(export_path.iterdir())) == 2
    assert pq.read_table(export_path).equals(dlsm.load(run_path).embeddings())


def test_storage_that_a_worker_cannot_see_fails_before_the_first_step(running_cluster, graph_path, tmp_path):
    running_cluster.set_node_limits(cpu_node_count=2)
    # Like a local disk, this path names another directory in each process.
    arguments = ["train", graph_path, "--out=/proc/self/cwd/run", "--workers=1:1", "--device=cpu"]
    job = running_cluster.start_driver("-m", "dlsm", *arguments, cwd=tmp_path)
    assert job.wait_for_exit() == 1
    assert re.search(r"cannot see \S+/run; for --out, use an absolute path", job.read_output()), job.read_output()
    assert "Traceback" not in job.read_output()
    assert not (tmp_path / "run" / "log.jsonl").exists()


# This is last because Ray reserves the nodes of a killed driver for three minutes.
def test_elastic_job_starts_from_zero_grows_and_survives_a_lost_node(empty_cluster, graph_path, tmp_path):
    empty_cluster.set_node_limits(cpu_node_count=1)
    run_path = tmp_path / "run"
    arguments = ["train", graph_path, "--out", run_path, "--workers=1:2", "--device=cpu", *ENDLESS_FLAGS]
    job = empty_cluster.start_driver("-c", RESIZE_QUICKLY, *arguments)
    wait_for_workers(job, run_path, [1])
    lower_worker_priority(empty_cluster)
    empty_cluster.set_node_limits(cpu_node_count=2)
    wait_for_workers(job, run_path, [1, 2])
    lower_worker_priority(empty_cluster)
    step = read_checkpoint_step(run_path)
    empty_cluster.set_node_limits(cpu_node_count=1)
    wait_for_workers(job, run_path, [1, 2, 1])
    assert read_checkpoint_step(run_path) > step
    job.kill()
    wait_until(lambda: not empty_cluster.head.find_descendants("ray::RayTrainWorker"))
