"""The sharded path on one GPU: over NCCL with one rank, and over gloo with two."""

from contextlib import closing

import pytest

from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.training.step_runners import WARMUP_STEP_COUNT, build_step_runner
from tests.support.graphs import build_graph, generate_edges, make_training_step
from tests.support.one_process import (
    assert_embeddings_match_full_encoding,
    assert_same_step,
    step_as_rank,
    step_in_one_process,
)
from tests.support.ranks import create_untrained_run, run_on_ranks, train_rank

pytestmark = pytest.mark.gpu
on_each_backend = pytest.mark.parametrize(("backend", "world_size"), [("nccl", 1), ("gloo", 2)])


@pytest.fixture
def graph(tmp_path):
    return build_graph(tmp_path, generate_edges(3001, 20_000))


@on_each_backend
def test_sharded_step_equals_the_step_of_one_process(graph, backend, world_size):
    settings = {"sampler": "subgraph", "smoothing": 0, "batch_edges": 64, "fanout": 3, "hidden": (16,), "dropout": 0.0}
    expected, _ = step_in_one_process(graph, "cuda", world_size, settings)
    assert_same_step(run_on_ranks(world_size, step_as_rank, graph, "cuda", settings, backend=backend), expected)


def is_step_captured(distributed, graph):
    step = make_training_step(graph, "cuda", distributed, sampler="subgraph")
    with closing(build_step_runner(step)) as runner:
        for index in range(WARMUP_STEP_COUNT + 2):
            runner.run_step(index, 0.0)
        return runner.graph is not None


def test_sharded_step_over_nccl_is_one_cuda_graph(graph):
    assert run_on_ranks(1, is_step_captured, graph, backend="nccl") == [True]


@on_each_backend
def test_sharded_run_resumes_and_reaches_the_unsharded_quality(graph, tmp_path, backend, world_size):
    settings = {"sampler": "subgraph", "steps": 100, "batch_edges": 1024, "smoothing": 3, "hidden": (16, 16)}
    unsharded = train_rank(
        DistributedContext(), create_untrained_run(graph.path, tmp_path / "unsharded", **settings).path, "cuda"
    )
    path = create_untrained_run(graph.path, tmp_path / "sharded", **settings).path
    assert run_on_ranks(world_size, train_rank, path, "cuda", stop_at=50, backend=backend) == [None] * world_size
    summary = run_on_ranks(world_size, train_rank, path, "cuda", backend=backend)[0]
    assert (summary["backend"], summary["workers"], summary["resumed_from_step"]) == ("triton", world_size, 50)
    assert summary["validation"]["auc"] > unsharded["validation"]["auc"] - 0.02 > 0.75
    assert_embeddings_match_full_encoding(path, "cuda")
