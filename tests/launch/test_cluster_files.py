"""The cluster definitions are valid and agree with the lock file. Nothing is launched."""

import shlex
import tomllib
from pathlib import Path

import pytest

from dlsm.launch.cli.commands import build_parser

pytestmark = pytest.mark.ray

ROOT = Path(__file__).parents[2]


def read_yaml(name):
    import yaml  # It comes with Ray, which a machine that runs only the GPU tests may lack.

    return yaml.safe_load((ROOT / "launch" / name).read_text())


def test_aws_cluster_satisfies_the_ray_schema_and_uses_one_image_and_the_lock_file():
    from ray.autoscaler._private.util import validate_config

    config = read_yaml("gpu_cluster.yaml")
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert len({node["node_config"]["ImageId"] for node in config["available_node_types"].values()}) == 1
    assert "uv.lock" in config["file_mounts"].values()
    assert all((ROOT / name).is_file() for name in config["file_mounts"].values())


def test_runtime_environment_is_valid():
    from ray.runtime_env import RuntimeEnv

    fields = read_yaml("runtime_env.yaml")
    assert fields.keys() <= RuntimeEnv.known_fields
    assert RuntimeEnv(**fields).env_vars() == fields["env_vars"]


def test_ray_job_has_the_locked_ray_version_and_the_gpus_for_its_command():
    spec = read_yaml("ray_job.yaml")["spec"]
    locked_packages = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    assert [spec["rayClusterSpec"]["rayVersion"]] == [
        each["version"] for each in locked_packages if each["name"] == "ray"
    ]
    (group,) = spec["rayClusterSpec"]["workerGroupSpecs"]
    gpu_count = int(group["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])
    arguments = build_parser().parse_args(shlex.split(spec["entrypoint"])[1:])
    assert int(arguments.workers) == group["maxReplicas"] * gpu_count
