"""Exclusive write access to a directory. A killed holder leaves nothing that blocks the next one for good."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.filesystem import LOCK_TOKEN_PREFIX, Storage

logger = logging.getLogger("dlsm")

LOCK_FILE = "lock"
RENEWAL_INTERVAL_SECONDS = 5.0
LEASE_SECONDS = 40.0


class LockToken(NamedTuple):
    """A uniquely named file that exists while the lock is held. It also proves that two machines share a directory."""

    name: str

    def is_held(self, storage: Storage) -> bool:
        """Return whether the token exists in `storage`."""
        return storage.has_file(self.name)

    def check_held(self, storage: Storage) -> None:
        """Raise `DlsmError` if the lock was released or another command has taken it over."""
        if not self.is_held(storage):
            raise DlsmError(f"This command has lost its lock on {storage.name}; repeat it once no other runs there.")


def acquire_lock(storage: Storage) -> AbstractContextManager[LockToken]:
    """Lock an existing local directory with a file lock, or a remote one with a lease.

    Raises:
        DlsmError: Another command holds the lock, or the location is a file.
    """
    if storage.has_file(""):
        raise DlsmError(f"{storage.name} is a file; `out` must be a directory.")
    token = LockToken(LOCK_TOKEN_PREFIX + secrets.token_hex(8))
    return _hold_lease(storage, token) if storage.is_remote else _hold_file_lock(storage, token)


def _make_locked_error(storage: Storage) -> DlsmError:
    return DlsmError(f"Another dlsm command is writing to {storage.name}; wait for it, or choose another `out`.")


@contextmanager
def _hold_file_lock(storage: Storage, token: LockToken) -> Iterator[LockToken]:
    directory = Path(storage.location)
    try:
        lock = FileLock(directory / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise _make_locked_error(storage) from None
    with lock:
        try:
            for stale_token in directory.glob(LOCK_TOKEN_PREFIX + "[0-9a-f]" * 16):
                stale_token.unlink()
            (directory / token.name).touch()
            yield token
        finally:
            (directory / token.name).unlink(missing_ok=True)
            (directory / LOCK_FILE).unlink(missing_ok=True)  # filelock rejects a lock on an unlinked file.


@contextmanager
def _hold_lease(storage: Storage, token: LockToken) -> Iterator[LockToken]:
    """Object stores have no locks, but list every finished write: write a token, then check for other tokens."""
    is_released = threading.Event()

    def renew_lease() -> None:
        while not is_released.wait(RENEWAL_INTERVAL_SECONDS):
            with suppress(DlsmError, OSError):
                if not token.is_held(storage):
                    return
                storage.write_bytes(token.name, b"")

    storage.write_bytes(token.name, b"")
    renewal_thread = threading.Thread(target=renew_lease, daemon=True)
    renewal_thread.start()
    try:
        _wait_for_stale_leases(storage, token)
        yield token
    finally:
        is_released.set()
        renewal_thread.join()
        storage.remove(token.name)


def _wait_for_stale_leases(storage: Storage, token: LockToken) -> None:
    """Wait until all other tokens expire and delete them, or raise if one is renewed. Times are the store's."""
    previous_times: dict[str, int] = {}
    while True:
        files = storage.list_files()
        times = {file.base_name: file.mtime_ns for file in files if file.base_name.startswith(LOCK_TOKEN_PREFIX)}
        now = times.pop(token.name, None)
        if now is None or any(mtime != previous_times.get(name, mtime) for name, mtime in times.items()):
            raise _make_locked_error(storage)
        if all(now - mtime > LEASE_SECONDS * 1e9 for mtime in times.values()):
            for name in times:
                storage.remove(name)
            return
        if not previous_times:
            logger.info("%s is locked; waiting up to %.0f s for the lease to expire.", storage.name, LEASE_SECONDS)
        previous_times = times
        time.sleep(RENEWAL_INTERVAL_SECONDS / 2)
