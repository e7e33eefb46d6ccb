"""A training step against the same DLSM in eager torch, fed by PyG's loader on pyg-lib.

Without pyg-lib, or on a GPU, the baseline gets batches that dlsm sampled beforehand, which favors it. dlsm's time
always includes sampling. Both sides retain freed memory, as the trainer does.
"""

import argparse
import copy
import importlib.util
import itertools
from collections.abc import Iterable
from contextlib import closing, nullcontext
from typing import Any

import torch

from bench.configuration import make_config
from bench.eager import EagerTrainer, make_eager_batch, use_eager_backend
from bench.inputs import add_graph_arguments, open_graph
from bench.record import print_table
from bench.timing import measure_median_seconds
from dlsm.engine.runtime.allocator import retain_freed_memory
from dlsm.engine.runtime.device import select_device, use_tf32
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.sampling.batch import Batch
from dlsm.engine.training.initialization import initialize_state
from dlsm.engine.training.step import TrainingStep, build_training_step
from dlsm.engine.training.step_runners import build_step_runner
from dlsm.kernels.dispatch import Backend, use_backend
from dlsm.kernels.embedding import gather_rows

REPEAT_COUNT = 5
LOSS_TOLERANCE = 1e-3
PRESAMPLED_FEED = "batches made beforehand by our sampler, untimed, which favors the baseline"
PYG_FEED = "PyG's LinkNeighborLoader on pyg-lib, with the better of 0 and 1 workers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this benchmark's options."""
    add_graph_arguments(parser)
    parser.add_argument("--samplers", nargs="+", choices=("subgraph", "neighbor"), default=["subgraph", "neighbor"])
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--batch-edges", type=int, help="target edges per batch (default: as in training)")
    parser.add_argument("--steps", type=int, default=8, help="steps in each of five timed runs")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile of the baseline")


def run(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """Print and return one row for each sampler and system."""
    device = select_device(arguments.device)
    rows = []
    with open_graph(arguments) as graph:
        for sampler in arguments.samplers:
            config = make_config(graph, device.type == "cuda", sampler=sampler, batch_edges=arguments.batch_edges)
            step = build_training_step(config, graph, device, DistributedContext())
            initialize_state(step.state, step.graph, config)
            rows += [{"sampler": sampler} | row for row in _compare_systems(step, arguments.steps, arguments.compile)]
    print_table(rows)
    return rows


def _compare_systems(step: TrainingStep, step_count: int, use_compile: bool) -> list[dict[str, Any]]:
    batches = [step.sampler.sample_batch(step.derive_seeds(index).to(step.device)) for index in range(step_count)]
    check_losses(step, batches[0])
    # Timed first: after a loader forks a worker, this process copies every page that it writes to.
    with closing(build_step_runner(step)) as runner:
        indices = itertools.count()
        dlsm_seconds = measure_median_seconds(lambda: runner.run_step(next(indices), 0.0), REPEAT_COUNT, step_count)
    eager_batches = list(map(make_eager_batch, batches))
    eager_seconds = _measure_trainer(EagerTrainer(step), eager_batches, step_count)
    results = [
        ("dlsm", "our sampler", eager_batches[0], dlsm_seconds),
        ("eager torch", PRESAMPLED_FEED, eager_batches[0], eager_seconds),
    ]
    if step.device.type == "cpu" and importlib.util.find_spec("pyg_lib"):
        from bench.eager_loader import build_pyg_loader

        # Long epochs, so that the loader's startup is a small part of the time.
        loaders = [build_pyg_loader(step, batches * 8, worker_count) for worker_count in (0, 1)]
        seconds = min(_measure_trainer(EagerTrainer(step), loader, step_count) for loader in loaders)
        results.append(("eager torch", PYG_FEED, next(iter(loaders[0])), seconds))
    if use_compile:
        seconds = measure_baseline_seconds(step, batches[0], True, step_count)
        results.append(("torch.compile", PRESAMPLED_FEED, eager_batches[0], seconds))
    return [
        {"system": system, "feed": feed, "ms": 1000 * seconds, "times ours": seconds / dlsm_seconds}
        | _count_batch_sizes(batch)
        for system, feed, batch, seconds in results
    ]


def measure_baseline_seconds(step: TrainingStep, batch: Batch, use_compile: bool = False, call_count: int = 8) -> float:
    """Return the time of the baseline's step on one of `step`'s batches, without sampling. `step` is unchanged."""
    check_losses(step, batch)
    return _measure_trainer(EagerTrainer(step, use_compile), [make_eager_batch(batch)], call_count)


def _measure_trainer(trainer: EagerTrainer, epoch: Iterable[Batch], call_count: int) -> float:
    batches = itertools.chain.from_iterable(itertools.repeat(epoch))
    # dlsm uses TF32 in its dense layers. The baseline gets it in the decoder too.
    with use_eager_backend(), retain_freed_memory(), use_tf32() if trainer.table.is_cuda else nullcontext():
        return measure_median_seconds(lambda: trainer.run_step(next(batches)), REPEAT_COUNT, call_count)


@torch.no_grad()
def check_losses(step: TrainingStep, batch: Batch) -> tuple[float, float]:
    """Return the fused and the baseline's loss, with identical noise and no dropout. Raise unless they agree."""
    assert step.state.embedding_table is not None
    model = copy.deepcopy(step.state.model).eval()
    nodes = batch.subgraph.node_indices
    table_rows = gather_rows(step.state.embedding_table.values, nodes)
    fused_loss = float(step.compute_loss(model, batch, table_rows))
    with use_backend(Backend.REFERENCE):
        baseline_loss = float(step.compute_loss(model, make_eager_batch(batch), table_rows[nodes >= 0]))
    if not abs(fused_loss - baseline_loss) <= LOSS_TOLERANCE * fused_loss:
        raise AssertionError(f"The baseline's loss {baseline_loss:.5g} differs from the fused loss {fused_loss:.5g}.")
    return fused_loss, baseline_loss


def _count_batch_sizes(eager_batch: Batch) -> dict[str, int]:
    nodes, blocks = eager_batch.subgraph
    return {
        "edges": eager_batch.pairs.sources.shape[1],
        "decoded nodes": blocks[-1].row_count,
        "input nodes": len(nodes),
        "messages": sum(len(block.out_lists.indices) + len(block.in_lists.indices) for block in blocks),
    }
