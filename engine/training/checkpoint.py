"""Checkpoints. They load on any number of workers."""

from dataclasses import asdict

from dlsm.engine.artifacts.model_store import load_dense_tensors, load_table_shard, save_tensors
from dlsm.engine.artifacts.run_directory import CHECKPOINT_DIRECTORY, RunDirectory
from dlsm.engine.training.state import Progress, TrainState

VERSION = 1
POINTER_FILE = "latest.json"
POINTER_PATH = f"{CHECKPOINT_DIRECTORY}/{POINTER_FILE}"
# The fields of `Progress` whose stored keys have other names.
STORED_KEYS = {
    "timed_seconds": "seconds",
    "timed_edge_count": "timed_edges",
    "validation_count": "validations",
    "validations_since_best": "stale",
    "log_byte_count": "log_bytes",
}


def save_checkpoint(run: RunDirectory, state: TrainState) -> None:
    """Write a checkpoint. This is a collective. The pointer moves last, so a failure leaves the previous one intact."""
    name = f"step-{state.progress.step}"
    table_shards = state.embedding_table.get_state() if state.embedding_table else {}
    save_tensors(run, f"{CHECKPOINT_DIRECTORY}/{name}", state.get_dense_state(), table_shards, state.sharding)
    if state.sharding.distributed.is_rank_zero:
        run.upload_log()
        progress = {STORED_KEYS.get(field, field): value for field, value in asdict(state.progress).items()}
        run.storage.write_manifest(POINTER_PATH, "checkpoint", VERSION, {"folder": name, "progress": progress})
        _remove_other_checkpoints(run, name)


def load_checkpoint(run: RunDirectory, state: TrainState) -> bool:
    """Restore `state` from the latest checkpoint, and return whether there is one. This is a collective."""
    exists = run.storage.has_file(POINTER_PATH)
    pointer = run.storage.read_manifest(POINTER_PATH, "checkpoint", VERSION) if exists else {}
    if state.sharding.distributed.is_rank_zero:
        _remove_other_checkpoints(run, pointer.get("folder"))
    if not exists:
        return False
    directory = f"{CHECKPOINT_DIRECTORY}/{pointer['folder']}"
    dense_tensors = load_dense_tensors(run, directory)
    for name, tensor in state.get_dense_state().items():
        tensor.copy_(dense_tensors[name])
    if state.embedding_table:
        for name, shard in state.embedding_table.get_state().items():
            load_table_shard(run, directory, name, shard, state.sharding)
    stored = pointer["progress"]
    defaults = asdict(Progress())
    state.progress = Progress(**{name: stored.get(STORED_KEYS.get(name, name), defaults[name]) for name in defaults})
    return True


def _remove_other_checkpoints(run: RunDirectory, latest_name: str | None) -> None:
    for name in set(run.storage.list_names(CHECKPOINT_DIRECTORY)) - {latest_name, POINTER_FILE}:
        run.storage.remove(f"{CHECKPOINT_DIRECTORY}/{name}")
