import pytest

from dlsm import DlsmError
from dlsm.engine.config.resources import resolve_resources
from dlsm.launch.ray_launcher.capacity import choose_thread_count
from dlsm.launch.ray_launcher.cluster import Cluster
from dlsm.launch.ray_launcher.shared_storage import check_outside_job_directory

GPU_NODE = {"CPU": 16, "GPU": 4}


def make_cluster(nodes, on_gpu, **options):
    return Cluster(resources=resolve_resources(**options), on_gpu=on_gpu, nodes=nodes, is_private=False)


@pytest.mark.parametrize(
    ("nodes", "max_worker_count", "on_gpu", "expected"),
    [
        ([{}, GPU_NODE, GPU_NODE], 8, True, 4),
        ([GPU_NODE], 64, True, 4),
        ([{"CPU": 6}, {"CPU": 6}], 4, False, 3),
        ([{"CPU": 64}], 2, False, 8),
        ([{}], 2, False, 1),
    ],
)
def test_workers_share_the_cpus_evenly(nodes, max_worker_count, on_gpu, expected):
    assert choose_thread_count(nodes, max_worker_count, on_gpu) == expected


@pytest.mark.parametrize(("nodes", "workers", "expected"), [([], 8, 8), ([], "2:8", 2), ([GPU_NODE], "2:8", 4)])
def test_schedule_counts_on_the_minimum_or_the_running_workers(nodes, workers, expected):
    assert make_cluster(nodes, True, workers=workers).estimate_worker_count() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": "5:8"}, r"5 worker\(s\) with 1 CPU and 1 GPU each: it has capacity for 4"),
        ({"workers": 4, "threads": 8}, "with 8 CPU and 1 GPU each: it has capacity for 2; .* or lower `threads`"),
    ],
)
def test_request_beyond_the_capacity_is_refused(options, message):
    with pytest.raises(DlsmError, match=message):
        make_cluster([GPU_NODE], True, **options).check_capacity("it")


def test_output_in_the_working_directory_of_a_job_is_refused(tmp_path, monkeypatch):
    job_directory = tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_0"
    job_directory.mkdir(parents=True)
    monkeypatch.chdir(job_directory)
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    check_outside_job_directory(tmp_path / "run")
    with pytest.raises(DlsmError, match="which Ray deletes"):
        check_outside_job_directory("run")
