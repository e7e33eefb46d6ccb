"""Checks that an output outlives the job and is visible to its workers."""

import os
import socket

from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.locking import LockToken
from dlsm.engine.storage.paths import StrPath, expand_path, is_uri

REMEDY = "use an absolute path that every machine shares, or an s3:// or gs:// URI"


def check_outside_job_directory(out: StrPath) -> None:
    """Raise `DlsmError` if `out` is in the working directory of a submitted job, which Ray deletes."""
    if "RAY_ADDRESS" in os.environ and not is_uri(out) and "working_dir_files" in expand_path(out).parts:
        raise DlsmError(f"{out} is in the job's working directory, which Ray deletes; {REMEDY}.")


def check_shared_storage(storage: Storage, token: LockToken) -> None:
    """On a worker, raise `DlsmError` unless the driver's lock token is visible in `storage`."""
    if not token.is_held(storage):
        raise DlsmError(f"A worker on {socket.gethostname()} cannot see {storage.name}; for `out`, {REMEDY}.")
