"""A Ray cluster whose head has no CPUs and whose real autoscaler starts worker nodes as local processes."""

import json
import secrets
import sys
from pathlib import Path

from dlsm.launch.ray_launcher.private_cluster import NO_SPARE_PROCESSES
from tests.support.processes import ChildProcess, build_offline_environment, find_free_ports, wait_until

HEAD_NODE_ID = "f" * 51 + "00000"  # What Ray's provider of local nodes expects.
HEAD_NODE_TYPE = "ray.head.default"
OBJECT_STORE_BYTES = 10**8
EMPTY_LIST_KEYS = (
    "cluster_synced_files",
    "initialization_commands",
    "setup_commands",
    "head_setup_commands",
    "worker_setup_commands",
    "head_start_ray_commands",
    "worker_start_ray_commands",
)


class AutoscalingCluster:
    """`directory` must have a short path, since Ray's sockets are under it."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = []
        gcs_port, dashboard_port, agent_port, client_port = find_free_ports(4)
        self.address = f"127.0.0.1:{gcs_port}"
        self.job_server_url = f"http://127.0.0.1:{dashboard_port}"
        self.config_path = Path(directory, "cluster.yaml")
        self.environment = build_offline_environment(directory) | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_worker_niceness": "0",
            "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "5",
            "RAY_health_check_period_ms": "1000",
            **NO_SPARE_PROCESSES,
        }
        self.set_node_limits(cpu_node_count=0)
        command = ["ray", "start", "--head", "--block", "--num-cpus=0", f"--autoscaling-config={self.config_path}"]
        command += [f"--port={gcs_port}", f"--dashboard-port={dashboard_port}", "--min-worker-port=0"]
        command += [f"--dashboard-agent-listen-port={agent_port}", f"--ray-client-server-port={client_port}"]
        command += ["--max-worker-port=0", f"--object-store-memory={OBJECT_STORE_BYTES}"]
        self.head = self.start_process(
            command,
            CUDA_VISIBLE_DEVICES="0",  # Ray refuses to start a node with more GPUs than this lists.
            PYTHONPATH=str(Path(__file__).parents[2]),
            PYTHONUNBUFFERED="1",
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            RAY_CLOUD_INSTANCE_ID=HEAD_NODE_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=HEAD_NODE_ID,
        )

    def wait_for_head(self):
        wait_until(lambda: "Ray runtime started" in self.head.read_output(), self.head)

    def set_node_limits(self, cpu_node_count, gpu_node_count=0, gpus_per_node=1):
        """Set how many one-CPU nodes the autoscaler may run. The GPUs exist only as Ray resources."""

        def describe_node_type(max_count, **resources):
            resources["object_store_memory"] = OBJECT_STORE_BYTES
            return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": max_count}

        config = {
            "cluster_name": "tests",
            "max_workers": cpu_node_count + gpu_node_count,
            "idle_timeout_minutes": 10,
            "upscaling_speed": 1.0,
            "provider": {
                "type": "external",
                "module": "tests.support.node_provider.LocalNodeProvider",
                "gcs_address": self.address,
                "launch_multiple": True,
                "use_node_id_as_ip": True,
                "disable_node_updaters": True,
                "disable_launch_config_check": True,
            },
            "head_node_type": HEAD_NODE_TYPE,
            "available_node_types": {
                HEAD_NODE_TYPE: describe_node_type(0, CPU=0),
                "cpu": describe_node_type(cpu_node_count, CPU=1),
                "gpu": describe_node_type(gpu_node_count, CPU=1, GPU=gpus_per_node),
            },
            "auth": {},
            "docker": {},
            "file_mounts": {},
            **{key: [] for key in EMPTY_LIST_KEYS},
        }
        self.config_path.with_suffix(".new").write_text(json.dumps(config))
        self.config_path.with_suffix(".new").replace(self.config_path)

    def scale_to_zero(self):
        self.set_node_limits(cpu_node_count=0)
        wait_until(lambda: len(self.head.find_descendants("raylet/raylet")) == 1, self.head)

    def start_process(self, command, cwd=None, **environment):
        self.processes.append(ChildProcess(command, self.directory, self.environment | environment, cwd=cwd))
        return self.processes[-1]

    def start_driver(self, *python_arguments, cwd=None):
        return self.start_process([sys.executable, *python_arguments], cwd, RAY_ADDRESS=self.address)

    def close(self):
        for process in reversed(self.processes):
            process.kill_process_tree()
