"""What every worker of a training command does: train or resume, save the best model, encode, and fit the ranker."""

import time

import torch

from dlsm.engine.artifacts.initial_store import INITIAL_RETRIEVER_DIRECTORY, load_focus_nodes
from dlsm.engine.artifacts.model_store import TABLE_ARRAY, save_tensors
from dlsm.engine.artifacts.run_directory import CHECKPOINT_DIRECTORY, INITIAL_DIRECTORY, MODEL_DIRECTORY, RunDirectory
from dlsm.engine.inference.layerwise import write_embeddings
from dlsm.engine.retrieval.store import load_retriever
from dlsm.engine.runtime.device import translate_gpu_memory_error
from dlsm.engine.training.checkpoint import load_checkpoint
from dlsm.engine.training.initialization import fill_late_rows, initialize_state, load_parent_model, load_parent_table
from dlsm.engine.training.resource_estimate import check_disk_space, check_memory
from dlsm.engine.training.runtime import TrainingRuntime, TrainingSummary
from dlsm.engine.training.state import TrainState
from dlsm.engine.training.step import build_training_step
from dlsm.engine.training.trainer import Trainer
from dlsm.engine.workflows.build_retriever import build_retriever
from dlsm.engine.workflows.fit_memberships import fit_memberships
from dlsm.kernels.dispatch import get_backend

MEMORY_REMEDY = "lower `batch_edges`, `fanout` or `negatives` in a new run, or free the GPU and resume this one"


def fit_run(run: RunDirectory, runtime: TrainingRuntime) -> TrainingSummary:
    """Finish `run` and return its summary. Every rank calls this.

    Raises:
        DlsmError: The job does not fit into memory or disk, a stored file is corrupt, or training diverges.
        KeyboardInterrupt: The runtime was interrupted. A checkpoint has been written.
    """
    gpus = [runtime.device] if runtime.device.type == "cuda" else []
    with translate_gpu_memory_error(MEMORY_REMEDY), torch.random.fork_rng(gpus):
        # Only the state outlives training, so the training graph leaves the device before the whole one arrives.
        state, resumed_step, time_origin = _train_state(run, runtime)
        progress = state.progress
        runtime.check_lock()
        table_shard = state.embedding_table.values if state.embedding_table else None
        table_shards = {} if table_shard is None else {TABLE_ARRAY: table_shard}
        save_tensors(run, MODEL_DIRECTORY, state.model.state_dict(), table_shards, state.sharding)
        if state.embedding_table and run.split.is_temporal:
            fill_late_rows(state.embedding_table, run)  # After saving, since these rows depend on held-out edges.
        state.free_best()
        write_embeddings(run, state.model, table_shard, state.sharding)
        del state, table_shard, table_shards  # The ranker loads the model again.
        if run.config.use_ranker and runtime.distributed.is_rank_zero:
            previous = None
            if run.storage.list_tree(INITIAL_RETRIEVER_DIRECTORY):
                previous = load_retriever(run, runtime.device, INITIAL_RETRIEVER_DIRECTORY)
            build_retriever(run, runtime.device, runtime.custom_encoder, previous)
            runtime.check_lock()
    summary = TrainingSummary(
        steps=progress.step,
        seconds=time.perf_counter() - time_origin,
        edges_per_second=progress.timed_edge_count / progress.timed_seconds,
        backend=get_backend(runtime.device).value,
        workers=runtime.distributed.world_size,
        bytes_per_step=round(progress.bytes_sent / progress.step),
        resumed_from_step=resumed_step,
        best_step=progress.best_step or progress.step,
        validation=progress.best_metrics,
    )
    if runtime.distributed.is_rank_zero:
        run.write_summary(summary)
        run.storage.remove(CHECKPOINT_DIRECTORY)
        run.storage.remove(INITIAL_DIRECTORY)
    return summary


def _train_state(run: RunDirectory, runtime: TrainingRuntime) -> tuple[TrainState, int, float]:
    """Return the trained state, the step that it resumed from, and the timer value at which the run's time is zero."""
    start_time = time.perf_counter()
    check_memory(run, runtime)
    focus_nodes = load_focus_nodes(run) if run.parent else None
    step = build_training_step(
        run.config, run.split.train, runtime.device, runtime.distributed, runtime.custom_encoder, focus_nodes
    )
    if run.parent:
        load_parent_model(step.state, run)
    is_resumed = load_checkpoint(run, step.state)
    if runtime.distributed.is_rank_zero:
        check_disk_space(run, step.state.model.latent.output_dims)
    if not is_resumed and run.parent:
        load_parent_table(step.state, step.graph, run)
    elif not is_resumed:
        initialize_state(step.state, step.graph, run.config)
    resumed_step = step.state.progress.step
    trainer = Trainer(run, step, runtime, start_time)
    trainer.train()
    if step.state.progress.best_metrics:
        step.state.restore_best()
    if not run.parent:  # An update keeps its parent's communities.
        fit_memberships(step)
    return step.state, resumed_step, trainer.time_origin
