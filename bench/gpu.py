"""Everything on one GPU: its tests, the decoder and the whole step beside plain torch, a profile, and a training run.

It needs neither Ray nor pyg-lib.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

import dlsm
from bench import decoder
from bench.configuration import make_config, make_initialized_step
from bench.inputs import add_graph_arguments, open_graph
from bench.record import print_table
from bench.step import measure_baseline_seconds
from bench.timing import measure_median_seconds
from dlsm.engine.graph.graph import Graph
from dlsm.engine.models.encoder import NodeInputs
from dlsm.engine.runtime.device import select_device
from dlsm.engine.training.step import TrainingStep
from dlsm.engine.training.step_runners import build_step_runner
from dlsm.kernels.decoder import DecoderInputs, compute_block_loss

Rows = list[dict[str, Any]]
PARTS = ("tests", "ceilings", "decoder", "training", "step")
PROFILED_STEP_COUNT = 20
CUBLAS_KERNEL_NAMES = ("gemm", "gemv", "cublas", "nvjet")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_graph_arguments(parser)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)


def run(arguments: argparse.Namespace) -> dict[str, Rows]:
    """Print each table as soon as it is measured, and return all of them."""
    results = {}
    for name, rows in _measure_parts(arguments, select_device("cuda")):
        results[name] = rows
        print(f"### {name}\n")
        print_table(rows)
    return results


def _measure_parts(arguments: argparse.Namespace, device: torch.device) -> Iterator[tuple[str, Rows]]:
    if "tests" in arguments.parts:
        tests = Path(__file__).parent.parent / "tests"
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "triton or gpu", tests], check=True)
    if "ceilings" in arguments.parts:
        yield "ceilings", measure_ceilings(device)
    if "decoder" in arguments.parts:
        yield "decoder at 16,384², width 50", decoder.compare_decoders(16384, 50, device, arguments.compile)
    with open_graph(arguments) as graph:
        if "training" in arguments.parts:
            yield "training", measure_training(graph)
        if "step" in arguments.parts:
            step = make_initialized_step(make_config(graph, on_gpu=True), graph, device)
            seconds, profile = profile_step(step)
            yield "GPU time of a step by kernel", profile
            yield "block decoder on trained embeddings", [{"gradient error": compute_trained_error(step)}]
            yield "step", compare_steps(step, seconds, arguments.compile)


def measure_ceilings(device: torch.device) -> Rows:
    """Return the card's memory bandwidth and matrix throughput."""
    vector = torch.rand(2**28, device=device)
    matrix = torch.randn(8192, 8192, device=device)
    half_matrix = matrix.half()
    teraflop = 2 * len(matrix) ** 3 / 1e12
    rates = {
        "copy, TB/s read and written": 2 * vector.nbytes / 1e12 / measure_median_seconds(vector.clone, calls=5),
        "float16 product, TFLOP/s": teraflop / measure_median_seconds(lambda: half_matrix @ half_matrix, calls=5),
        "float32 product, TFLOP/s": teraflop / measure_median_seconds(lambda: matrix @ matrix, 3),
    }
    return [{"ceiling": name, "rate": rate} for name, rate in rates.items()]


def measure_training(graph: Graph) -> Rows:
    """Train with default settings twice, since the first run compiles."""
    rows = []
    for name in "first", "second":
        with tempfile.TemporaryDirectory() as directory:
            trained = dlsm.train(graph.path, directory, device="cuda", progress=False)
            figures = {key: trained.summary[key] for key in ("steps", "seconds", "edges_per_second")}
            metrics = trained.evaluate()
            rows.append({"run": name, **figures, **{key: metrics[key] for key in ("auc", "mrr", "direction")}})
    return rows


def profile_step(step: TrainingStep) -> tuple[float, Rows]:
    """Return the seconds of a step, and its GPU time by kernel. Sampling overlaps the rest, so the sum is larger."""
    indices = itertools.count()
    with closing(build_step_runner(step)) as runner:
        seconds = measure_median_seconds(lambda: runner.run_step(next(indices), 0.0), calls=50)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            for index in itertools.islice(indices, PROFILED_STEP_COUNT):
                runner.run_step(index, 0.0)
            torch.cuda.synchronize()
    microseconds: Counter[str] = Counter()
    launch_counts: Counter[str] = Counter()
    for event in profiler.key_averages():
        if event.device_time_total:
            library = "cuBLAS" if any(name in event.key for name in CUBLAS_KERNEL_NAMES) else "torch"
            name = event.key if event.key.startswith("_") else library
            microseconds[name] += event.device_time_total / PROFILED_STEP_COUNT
            launch_counts[name] += event.count / PROFILED_STEP_COUNT
    return seconds, [
        {"kernel": name, "µs": duration, "launches": launch_counts[name]}
        for name, duration in microseconds.most_common()
    ]


def compare_steps(step: TrainingStep, step_seconds: float, use_compile: bool) -> Rows:
    """Return the step's time beside that of the baselines, which exclude sampling."""
    batch = step.sampler.sample_batch(step.derive_seeds(0).to(step.device))
    seconds = {"dlsm, with sampling": step_seconds, "eager torch, without": measure_baseline_seconds(step, batch)}
    if use_compile:
        seconds["torch.compile, without"] = measure_baseline_seconds(step, batch, use_compile=True)
    return [
        {"system": name, "edges": int(batch.counts[0]), "ms": 1e3 * duration, "times ours": duration / step_seconds}
        for name, duration in seconds.items()
    ]


def compute_trained_error(step: TrainingStep) -> float:
    """Return the relative error of the block decoder's gradients on the model's own embeddings."""
    batch = step.sampler.sample_batch(step.derive_seeds(0).to(step.device))
    node_indices, blocks = batch.subgraph
    model = step.state.model
    table = step.state.embedding_table
    with torch.no_grad():
        table_rows = table.lookup(table.plan_lookup(node_indices)) if table else None
        columns, _ = model(NodeInputs(node_indices, table_rows, step.graph.degrees, step.graph.features), blocks, None)
        link, *tensors = model.latent.get_batch_decoder_inputs(columns, batch.node_weights)
    inputs = DecoderInputs(link, *(tensor.clone().requires_grad_() for tensor in tensors))
    gradients = torch.autograd.grad(compute_block_loss(inputs, batch.negatives), inputs.tensors)
    return decoder.compute_gradient_error(gradients, decoder.compute_exact_gradients(inputs, batch.negatives))
