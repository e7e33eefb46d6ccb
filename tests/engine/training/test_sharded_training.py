import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import dlsm
from dlsm.engine.artifacts.embedding_store import EmbeddingStore
from dlsm.engine.artifacts.model_store import load_table_rows
from dlsm.engine.artifacts.run_directory import RunDirectory
from dlsm.engine.inference import layerwise
from dlsm.engine.runtime.distributed import DistributedContext
from dlsm.engine.runtime.exchange import RowSharding
from dlsm.engine.training.checkpoint import load_checkpoint
from dlsm.engine.training.step import build_training_step
from tests.support.graphs import build_graph, generate_edges, make_edge_table, make_training_step
from tests.support.models import EDGES, MODEL_OPTIONS, SHORT_RUN, assert_learned_and_reproducible
from tests.support.one_process import (
    LEARNING_RATES,
    assert_embeddings_match_full_encoding,
    assert_same_step,
    copy_state,
    interleave_shards,
    step_as_rank,
    step_in_one_process,
)
from tests.support.ranks import create_untrained_run, run_on_ranks, train_rank

SMALL_BATCHES = {"batch_edges": 64, "fanout": 3, "hidden": (16,), "dropout": 0.0}
RELEASED_CHECKPOINT = Path(__file__).parents[2] / "compatibility" / "format_1" / "interrupted"


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return build_graph(tmp_path_factory.mktemp("graph"), generate_edges(3001, 20_000))


@pytest.mark.parametrize(
    ("sampler", "world_size"), [("neighbor", 2), ("subgraph", 2), ("full", 2), ("subgraph", 3), ("subgraph", 8)]
)
def test_step_on_ranks_equals_one_process_on_the_same_batches(graph, sampler, world_size):
    settings = {"sampler": sampler, "smoothing": 0, **SMALL_BATCHES}
    expected, (first_nodes, second_nodes, *_) = step_in_one_process(graph, "cpu", world_size, settings)
    assert first_nodes & second_nodes
    assert sampler == "full" or (first_nodes - second_nodes and second_nodes - first_nodes)
    assert_same_step(run_on_ranks(world_size, step_as_rank, graph, "cpu", settings), expected)


def test_int8_transmission_barely_changes_a_step(graph):
    settings = {"sampler": "subgraph", "smoothing": 2, **SMALL_BATCHES}
    initial_values = copy_state(make_training_step(graph, **settings))["values"]
    rounded, _ = step_in_one_process(graph, "cpu", 2, settings)
    exact, _ = step_in_one_process(graph, "cpu", 2, settings, transmit=lambda rows: rows)
    for name, origin in ("first_moment", 0), ("values", initial_values):
        assert 0 < np.linalg.norm(rounded[name] - exact[name]) < 0.05 * np.linalg.norm(exact[name] - origin)


def initialize_table(distributed, graph):
    table = make_training_step(graph, distributed=distributed, sampler="subgraph", smoothing=3).state.embedding_table
    return table.values.numpy(), sum(tensor.untyped_storage().nbytes() for tensor in table.get_state().values())


def test_each_rank_holds_half_of_the_initial_table(graph):
    expected_values, total_bytes = initialize_table(DistributedContext(), graph)
    shards, byte_counts = zip(*run_on_ranks(2, initialize_table, graph), strict=True)
    assert total_bytes == 4 * graph.node_count * (2 * expected_values.shape[1] + 1)
    assert [byte_count / total_bytes for byte_count in byte_counts] == pytest.approx([0.5, 0.5], abs=0.001)
    np.testing.assert_allclose(interleave_shards(shards), expected_values, atol=1e-3)


def record_collectives(distributed, graph):
    """Return the reported traffic, and the bytes of each collective's input in each of three steps."""
    step = make_training_step(graph, distributed=distributed, sampler="neighbor", smoothing=0, **SMALL_BATCHES)
    byte_counts = []
    for index in range(3):
        with (
            mock.patch.object(distributed, "all_to_all", wraps=distributed.all_to_all) as all_to_all,
            mock.patch.object(distributed, "all_reduce_sum", wraps=distributed.all_reduce_sum) as all_reduce,
            mock.patch.object(distributed, "all_to_all_variable", side_effect=AssertionError),
        ):
            step.update_weights(step.prepare_inputs(step.derive_seeds(index)), LEARNING_RATES)
        byte_counts.append([call.args[0].nbytes for call in all_to_all.mock_calls + all_reduce.mock_calls])
    return step.bytes_per_step, byte_counts


def test_traffic_is_static_reported_and_independent_of_the_graph_size(tmp_path):
    row_bytes = []
    for node_count in 5000, 50_000:
        graph = build_graph(tmp_path / str(node_count), generate_edges(node_count, 5 * node_count))
        (reported, steps), (_, other_steps) = run_on_ranks(2, record_collectives, graph)
        assert steps == other_steps == [steps[0]] * 3
        indices, rows, gradients, dense = steps[0]
        assert rows == gradients == indices // 4 * 68
        assert reported == (indices + rows + gradients) / 2 + dense
        row_bytes.append(rows)
    assert row_bytes[1] < 1.5 * row_bytes[0]


def step_with_overflow_on_rank_one(distributed, graph):
    step = make_training_step(graph, distributed=distributed, sampler="subgraph", smoothing=0, **SMALL_BATCHES)
    step.state.embedding_table.bucket_capacity = capacity = 1024
    inputs = step.prepare_inputs(step.derive_seeds(0))
    if distributed.rank == 1:
        # All of these nodes belong to rank 0.
        subgraph = inputs.batch.subgraph._replace(node_indices=2 * torch.arange(capacity + 1, dtype=torch.int32))
        with mock.patch.object(step.sampler, "sample_batch", return_value=inputs.batch._replace(subgraph=subgraph)):
            inputs = step.prepare_inputs(step.derive_seeds(0))
    step.update_weights(inputs, LEARNING_RATES)
    return copy_state(step), step.collect_totals()


def test_batch_that_overflows_a_bucket_is_counted_and_trains_nothing(graph):
    (state, totals), (other_state, other_totals) = run_on_ranks(2, step_with_overflow_on_rank_one, graph)
    assert (totals.overflow_count, other_totals.overflow_count, other_totals.loss) == (0, 1, 0)
    expected, _ = step_in_one_process(graph, "cpu", 1, {"sampler": "subgraph", "smoothing": 0, **SMALL_BATCHES})
    np.testing.assert_allclose(
        interleave_shards([state["values"], other_state["values"]]), expected["values"], atol=0.02
    )


def train_with_tiny_buckets(distributed, location):
    with mock.patch("dlsm.engine.training.step.estimate_bucket_capacity", return_value=16):
        train_rank(distributed, location)


def test_overflows_are_logged(graph, tmp_path):
    run = create_untrained_run(graph.path, tmp_path, sampler="subgraph", steps=10, ranker=False, **SMALL_BATCHES)
    run_on_ranks(2, train_with_tiny_buckets, run.path)
    assert json.loads(run.log_path.read_text())["overflows"] == 20


def read_checkpoint_table(distributed, location):
    run = RunDirectory(location)
    state = build_training_step(run.config, run.split.train, torch.device("cpu"), distributed).state
    assert load_checkpoint(run, state)
    return {name: shard.numpy() for name, shard in state.embedding_table.get_state().items()}


def test_released_checkpoint_loads_and_resumes_on_three_ranks(tmp_path):
    path = shutil.copytree(RELEASED_CHECKPOINT, tmp_path / "run")
    tables = run_on_ranks(3, read_checkpoint_table, path)
    for name in "values", "squares", "best":
        stored = np.load(path / "checkpoints" / "step-10" / f"{name}-0-120.npy")
        np.testing.assert_array_equal(interleave_shards([table[name] for table in tables]), stored)
    assert run_on_ranks(3, train_rank, path)[0]["resumed_from_step"] == 10
    assert_embeddings_match_full_encoding(path)


def test_table_files_are_in_node_order(tmp_path):
    options = {"steps": 10, "smoothing": 0, "table_rate": 0, "ranker": False}
    tables = []
    for world_size in 1, 3:
        run = create_untrained_run(make_edge_table(EDGES), tmp_path / str(world_size), **options)
        run_on_ranks(world_size, train_rank, run.path)
        tables.append(load_table_rows(run, np.arange(run.graph.node_count)))
    assert torch.equal(*tables)


@pytest.mark.parametrize(
    ("has_features", "settings"),
    [
        (False, {"hidden": (16, 8)}),
        (True, {"table": False}),
        (True, {"table": True, "encoder": "paper", "hidden": (16, 8)}),
    ],
)
def test_ranks_encode_the_graph_as_one_process_does(tmp_path, has_features, settings):
    features = np.random.default_rng(0).normal(size=(500, 5)) if has_features else None
    options = {"nodes": list(range(500)), "features": features, "steps": 10, "ranker": False}
    run = create_untrained_run(make_edge_table(generate_edges(480, 3000)), tmp_path / "run", **options, **settings)
    run_on_ranks(3, train_rank, run.path)
    assert_embeddings_match_full_encoding(run.path)


def count_fetched_rows(distributed, graph):
    state = make_training_step(graph, distributed=distributed, hidden=(8, 8), smoothing=0).state
    node_range = distributed.get_partition(graph.node_count)
    with (
        mock.patch.object(RowSharding, "gather_rows", autospec=True, side_effect=RowSharding.gather_rows) as gather,
        mock.patch.dict(layerwise.CHUNK_NODE_COUNTS, cpu=32),
    ):
        encoder = layerwise.LayerwiseEncoder(state.model, graph, state.sharding)
        encoded_count = sum(
            len(columns["z"]) for _, columns in encoder.encode_nodes(state.embedding_table.values, node_range)
        )
    return encoded_count, max(len(call.args[2]) for call in gather.mock_calls)


def test_encoding_fetches_a_bounded_number_of_rows_where_hubs_are_adjacent(tmp_path):
    leaves = np.arange(32, 8000)
    graph = build_graph(tmp_path, np.stack([leaves % 32, leaves], 1))
    max_degree = len(leaves) // 32
    for encoded_count, max_fetched in run_on_ranks(2, count_fetched_rows, graph):
        assert encoded_count == 4000
        assert max_fetched <= 32 * (layerwise.FETCHED_ROWS_PER_NODE + 1) + max_degree


@pytest.mark.parametrize("sampler", ["full", "subgraph"])
def test_three_edges_on_four_ranks(tmp_path, sampler):
    run = create_untrained_run(
        make_edge_table([(0, 1), (1, 2), (2, 0)]), tmp_path / "run", steps=20, sampler=sampler, smoothing=2
    )
    assert [summary["steps"] for summary in run_on_ranks(4, train_rank, run.path)] == [20] * 4
    assert np.isfinite(EmbeddingStore(RunDirectory(run.path)).read("z", slice(0, 3))).all()
    assert_embeddings_match_full_encoding(run.path)


def test_more_ranks_than_validation_pairs(tmp_path):
    run = create_untrained_run(make_edge_table([(node, node + 1) for node in range(21)]), tmp_path / "run", steps=10)
    assert len(run.split.valid.sources) == 2
    assert all(summary["validation"] for summary in run_on_ranks(4, train_rank, run.path))


def test_ranks_stop_early_at_the_same_step(tmp_path):
    noise = np.random.default_rng(0).integers(200, size=(2000, 2))
    run = create_untrained_run(
        make_edge_table(noise), tmp_path / "run", steps=2000, validations=200, patience=2, ranker=False
    )
    first, second = run_on_ranks(2, train_rank, run.path)
    assert first["steps"] == second["steps"] == first["best_step"] + 20 < 2000
    assert first["validation"] == second["validation"]


@pytest.mark.parametrize(
    ("options", "sampler"),
    [
        *zip(MODEL_OPTIONS.values(), ["full", "neighbor", "subgraph"] * 2, strict=True),
        ({"encoder": "sage"}, "subgraph"),
    ],
    ids=[*MODEL_OPTIONS, "sage"],
)
def test_each_model_trains_scores_and_exports_on_two_ranks(options, sampler, tmp_path):
    create_untrained_run(make_edge_table(EDGES), tmp_path / "run", sampler=sampler, **SHORT_RUN | options)
    assert run_on_ranks(2, train_rank, tmp_path / "run")[0]["workers"] == 2
    assert_learned_and_reproducible(dlsm.load(tmp_path / "run"))
