"""Exclusive access to the run that a training command creates, resumes or replaces."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dlsm.engine.artifacts.run_directory import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    REPLACEMENT_DIRECTORY,
    REPORT_FILE,
    RUN_ENTRIES,
    RunDirectory,
)
from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.atomic import PARTIAL_PREFIX
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.locking import LockToken, acquire_lock
from dlsm.engine.storage.paths import StrPath
from dlsm.engine.workflows.create_run import RunRequest, check_run_matches, create_run

REPLACEMENT_MANIFEST = f"{REPLACEMENT_DIRECTORY}/{MANIFEST_FILE}"


@contextmanager
def acquire_run(out: StrPath, request: RunRequest, overwrite: bool = False) -> Iterator[tuple[RunDirectory, LockToken]]:
    """Yield the locked run to train: a new one at `out`, or the one there if it has the data and settings of `request`.

    With `overwrite`, a finished or different run at `out` stays usable while the yielded one trains in a
    subdirectory, and is replaced when the block ends without an exception.

    Raises:
        DlsmError: `out` is locked, is not a run, or is a different run and `overwrite` is false.
    """
    storage = Storage(out)
    with ExitStack() as stack:
        if storage.has_file(MANIFEST_FILE) or storage.has_file(REPLACEMENT_MANIFEST):
            token = stack.enter_context(acquire_lock(storage))
            if not storage.has_file(MANIFEST_FILE):  # A command was killed in `_move_replacement`.
                _move_replacement(storage)
            if overwrite and not _is_resumable(storage, request):
                with _acquire_replacement(storage, request) as replacement:
                    yield replacement
                _remove_run(storage)
                _move_replacement(storage)
                return
            run = RunDirectory(out)
            check_run_matches(run, request)
        else:
            run, token = stack.enter_context(_acquire_new_run(storage, request, storage))
        for directory in filter(Path.is_dir, run.path.glob(f"{PARTIAL_PREFIX}*")):
            shutil.rmtree(directory, ignore_errors=True)
        yield run, token


@contextmanager
def _acquire_new_run(
    storage: Storage, request: RunRequest, final_storage: Storage
) -> Iterator[tuple[RunDirectory, LockToken]]:
    def create() -> RunDirectory:
        if not storage.is_unused(MANIFEST_FILE):
            raise DlsmError(
                f"{storage.name} is not empty and is not a dlsm run: {storage.get_display_name(MANIFEST_FILE)} is "
                "missing; choose another `out`."
            )
        return create_run(storage.location, request, final_storage.location)

    # A local directory appears atomically, which only one command can achieve, so it is locked afterwards.
    run = None if storage.is_remote else create()
    with acquire_lock(storage) as token:
        yield run or create(), token


@contextmanager
def _acquire_replacement(parent: Storage, request: RunRequest) -> Iterator[tuple[RunDirectory, LockToken]]:
    """Resume the replacement of the run in `parent` if it matches `request`, or else create one."""
    storage = Storage(parent.get_location(REPLACEMENT_DIRECTORY))
    if storage.has_file(MANIFEST_FILE):
        with acquire_lock(storage) as token:
            if _matches_request(storage, request):
                yield RunDirectory(storage.location), token
                return
        parent.remove(REPLACEMENT_DIRECTORY)
    with _acquire_new_run(storage, request, parent) as replacement:
        yield replacement


def _is_resumable(storage: Storage, request: RunRequest) -> bool:
    """Return whether `storage` holds an unfinished run of `request`. Raises `DlsmError` if it is not a run."""
    is_finished = storage.read_manifest(MANIFEST_FILE, "run", FORMAT_VERSION).get("summary") is not None
    return not is_finished and not storage.has_file(REPLACEMENT_MANIFEST) and _matches_request(storage, request)


def _matches_request(storage: Storage, request: RunRequest) -> bool:
    try:
        check_run_matches(RunDirectory(storage.location), request)
    except DlsmError:
        return False
    return True


def _remove_run(storage: Storage) -> None:
    for name in (REPORT_FILE, *RUN_ENTRIES):
        storage.remove(name)


def _move_replacement(storage: Storage) -> None:
    """Move the finished replacement up one level, manifest last. Repeating the call completes an interrupted move."""
    for name in sorted(storage.list_tree(REPLACEMENT_DIRECTORY), key=lambda name: name == MANIFEST_FILE):
        source_name = f"{REPLACEMENT_DIRECTORY}/{name}"
        if storage.is_remote:  # A server-side copy is limited to 5 GB on S3.
            with storage.stage_file(name) as path:
                storage.download_file(source_name, path)
        else:
            Path(storage.location, name).parent.mkdir(parents=True, exist_ok=True)
            Path(storage.location, source_name).replace(Path(storage.location, name))
    storage.remove(REPLACEMENT_DIRECTORY)
