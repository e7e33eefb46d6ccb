"""Storing a benchmark's results with their commit, hardware, versions and settings."""

import argparse
import json
import os
import platform
import re
import subprocess
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

import psutil
import torch
from llvmlite.binding import get_host_cpu_name

RESULTS_DIRECTORY = Path(__file__).parent / "results"
RECORDED_PACKAGES = {"torch", "triton", "numba", "numpy", "pyarrow", "ray", "torch-geometric", "torch_geometric"}


def save_results(name: str, arguments: argparse.Namespace, results: object) -> Path:
    """Write `<name>-<GPU name or cpu>.json` in the directory `arguments.results`, and return its path."""
    gpu_name = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    git_process = subprocess.run(
        ["git", "describe", "--always", "--dirty"], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    versions = {item.name: item.version for item in metadata.distributions() if item.name in RECORDED_PACKAGES}
    record = {
        "commit": git_process.stdout.strip() or os.environ.get("DLSM_COMMIT"),
        "hardware": {
            "cpu": get_host_cpu_name(),
            "cores": psutil.cpu_count(),
            "memory_gib": round(psutil.virtual_memory().total / 2**30),
            "gpu": gpu_name,
        },
        "versions": {"python": platform.python_version()} | versions,
        "settings": {key: value for key, value in vars(arguments).items() if key != "results"},
        "results": results,
    }
    path = arguments.results / (re.sub(r"\W+", "-", f"{name} {gpu_name or 'cpu'}").lower() + ".json")
    path.parent.mkdir(parents=True, exist_ok=True)
    # Only the last component of a path is stored, since the rest is specific to this machine.
    path.write_text(json.dumps(record, indent=1, default=lambda value: Path(value).name) + "\n")
    return path


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Print `rows` as a Markdown table, with a column for each key."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    print("| " + " | ".join(names) + " |")
    print("|---" * len(names) + "|")
    for row in rows:
        values = (row.get(name, "") for name in names)
        print("| " + " | ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in values) + " |")
    print(flush=True)
