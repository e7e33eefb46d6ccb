"""How training scales with workers.

On the CPU: edges per second on one and on two one-thread Ray workers.
With --device cuda it needs no Ray. It times the sharded step on all GPUs that it finds. It also times one rank's step
with the buffers and the local work of an 8-rank job, and from that projects only the transfer time.
"""

import argparse
import itertools
import json
import os
import statistics
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from bench.configuration import make_config, make_initialized_step
from bench.inputs import add_graph_arguments, open_graph
from bench.record import print_table
from bench.timing import measure_dlsm, measure_median_seconds
from dlsm.engine.config.schema import TrainingConfig
from dlsm.engine.graph.graph import Graph
from dlsm.engine.runtime.distributed import DistributedContext, join_file_store_group
from dlsm.engine.training.step_runners import build_step_runner

Rows = list[dict[str, Any]]
PROJECTED_WORLD_SIZE = 8
COLLECTIVES_PER_STEP = 4  # Indices, rows, their gradients, and the dense gradient.
COLLECTIVE_LATENCY_SECONDS = 20e-6
LINK_BYTES_PER_SECOND = {"NVLink, 200 GB/s": 200e9, "100 Gbit/s": 12.5e9}
TIMEOUT_SECONDS = 300


class StepMeasurement(NamedTuple):
    """One rank's step."""

    seconds: float
    edge_count: float
    bytes_sent: float
    overflow_count: float
    is_captured: bool


class SimulatedRank(DistributedContext):
    """Rank 0 of a larger job, on a process group of one. Its collectives move the real buffers within one GPU."""

    def __init__(self, world_size: int) -> None:
        super().__init__(is_distributed=True)
        self.world_size = world_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_graph_arguments(parser)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--repeats", type=int, default=3, help="CPU runs of each kind, in turn; the median counts")
    parser.add_argument("--batch-edges", type=int, help="per worker (default: as for one worker)")


def run(arguments: argparse.Namespace) -> dict[str, Rows]:
    """Print and return the measurements and, for a GPU, the projection."""
    with open_graph(arguments) as graph:
        if arguments.device == "cpu":
            results = {"measured": measure_ray_workers(graph, arguments)}
        else:
            results = measure_gpus(graph, arguments)
    for name, rows in results.items():
        print(f"### {name}\n")
        print_table(rows)
    return results


def measure_ray_workers(graph: Graph, arguments: argparse.Namespace) -> Rows:
    """A single worker's sampling thread would use the second core, so it also runs on one core only."""
    cores = sorted(os.sched_getaffinity(0))
    cases = {"1, on one core": ("1:1", cores[:1]), "1, on two cores": ("1:1", cores[:2]), "2": ("2", cores[:2])}
    batch_edge_count = make_config(graph, batch_edges=arguments.batch_edges).sampler.batch_edge_count
    options = [f"--steps={arguments.steps}", f"--batch-edges={batch_edge_count}", "--sampler=subgraph", "--smoothing=0"]
    options += ["--valid-fraction=0", "--test-fraction=0", "--no-ranker", "--device=cpu", "--threads=1", "--json"]
    summaries: dict[str, Rows] = {name: [] for name in cases}
    for _, (name, (workers, allowed_cores)) in itertools.product(range(arguments.repeats), cases.items()):
        os.sched_setaffinity(0, allowed_cores)
        try:
            with tempfile.TemporaryDirectory() as directory:
                measured = measure_dlsm("train", graph.path, "--out", directory, "--workers", workers, *options)
        finally:
            os.sched_setaffinity(0, cores)
        summaries[name].append(json.loads(measured.output))
    speeds = {name: statistics.median(run["edges_per_second"] for run in runs) for name, runs in summaries.items()}
    return [
        {
            "workers": name,
            "batch edges": batch_edge_count,
            "edges per second": round(speed),
            "two workers' speedup": speeds["2"] / speed,
            "bytes per step": summaries[name][0]["bytes_per_step"],
        }
        for name, speed in speeds.items()
    ]


def measure_gpus(graph: Graph, arguments: argparse.Namespace) -> dict[str, Rows]:
    """Return the measured steps, at one batch size per rank, and the projection."""
    config = make_config(graph, True, sampler="subgraph", smoothing=0, batch_edges=arguments.batch_edges)
    call_count = max(3, arguments.steps // 10)
    unsharded = measure_step(config, graph, DistributedContext(), call_count)
    simulated = _measure_on_ranks(config, graph, 1, call_count)
    cases = {"one GPU, unsharded": (unsharded, 1), f"one rank of {PROJECTED_WORLD_SIZE}, on one GPU": (simulated, 1)}
    if (gpu_count := torch.cuda.device_count()) > 1:
        cases[f"{gpu_count} GPUs"] = (_measure_on_ranks(config, graph, gpu_count, call_count), gpu_count)
    measured = [
        {
            "case": name,
            "edges per step and rank": round(step.edge_count),
            "step ms": 1e3 * step.seconds,
            "step time over unsharded": step.seconds / unsharded.seconds,
            "edges per second": round(rank_count * step.edge_count / step.seconds),
            "bytes per edge": round(step.bytes_sent / step.edge_count),
            "overflows": round(step.overflow_count),
            "CUDA graph": step.is_captured,
        }
        for name, (step, rank_count) in cases.items()
    ]
    return {"measured": measured, "projected, not measured": project_scaling(unsharded, simulated)}


def measure_step(
    config: TrainingConfig, graph: Graph, distributed: DistributedContext, call_count: int
) -> StepMeasurement:
    """Time the step on the current GPU."""
    step = make_initialized_step(config, graph, torch.device("cuda", torch.cuda.current_device()), distributed)
    indices = itertools.count()
    with closing(build_step_runner(step)) as runner:
        seconds = measure_median_seconds(lambda: runner.run_step(next(indices), 0.5), calls=call_count)
        is_captured = runner.graph is not None
    totals = step.collect_totals()
    return StepMeasurement(
        seconds, totals.edge_count / next(indices), step.bytes_per_step, totals.overflow_count, is_captured
    )


def project_scaling(unsharded: StepMeasurement, sharded: StepMeasurement) -> Rows:
    """Add the transfer time on assumed links to a rank's measured step, with no overlap and no stragglers."""
    rows = []
    for link, bytes_per_second in LINK_BYTES_PER_SECOND.items():
        seconds = sharded.seconds + sharded.bytes_sent / bytes_per_second
        seconds += COLLECTIVES_PER_STEP * COLLECTIVE_LATENCY_SECONDS
        speed = PROJECTED_WORLD_SIZE * sharded.edge_count / seconds
        speedup = speed / (unsharded.edge_count / unsharded.seconds)
        rows.append(
            {"GPUs": PROJECTED_WORLD_SIZE, "link": link, "step ms": 1e3 * seconds}
            | {"edges per second": round(speed), "speedup": speedup}
        )
    return rows


def _measure_on_ranks(config: TrainingConfig, graph: Graph, process_count: int, call_count: int) -> StepMeasurement:
    """A single process simulates a rank of the projected job."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = (process_count, Path(directory), config, graph, call_count)
        if process_count == 1:
            _run_rank(0, *arguments)
        else:
            torch.multiprocessing.spawn(_run_rank, arguments, process_count)
        return StepMeasurement(*json.loads(Path(directory, "rank-0.json").read_text()))


def _run_rank(
    rank: int, process_count: int, directory: Path, config: TrainingConfig, graph: Graph, call_count: int
) -> None:
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    torch.cuda.set_device(rank)
    join_file_store_group(str(directory / "store"), "nccl", rank, process_count, TIMEOUT_SECONDS)
    try:
        distributed = SimulatedRank(PROJECTED_WORLD_SIZE) if process_count == 1 else DistributedContext(True)
        (directory / f"rank-{rank}.json").write_text(json.dumps(measure_step(config, graph, distributed, call_count)))
    finally:
        dist.destroy_process_group()
