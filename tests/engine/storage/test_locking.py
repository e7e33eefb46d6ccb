import subprocess
import sys

import pytest

from dlsm import DlsmError
from dlsm.engine.storage import locking
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.locking import acquire_lock

HOLD_LOCK = """
import sys
from dlsm.engine.storage.locking import Storage, acquire_lock
with acquire_lock(Storage(sys.argv[1])):
    print(flush=True)
    input()
"""


def test_file_lock_excludes_a_second_writer_until_its_holder_is_killed(tmp_path):
    storage = Storage(tmp_path)
    command = [sys.executable, "-c", HOLD_LOCK, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        names = storage.list_names()
        with pytest.raises(DlsmError, match="Another dlsm command is writing"), acquire_lock(storage):
            pass
        assert storage.list_names() == names
        holder.kill()
    with acquire_lock(storage) as token:
        assert storage.list_names() == ["lock", token.name]
    assert storage.list_names() == []
    with pytest.raises(DlsmError, match="lost its lock"):
        token.check_held(storage)


def test_lease_excludes_a_second_writer_and_expires_without_renewal(make_uri, monkeypatch):
    monkeypatch.setattr(locking, "RENEWAL_INTERVAL_SECONDS", 0.3)
    storage = Storage(make_uri("leased"))
    with acquire_lock(storage) as token:
        with pytest.raises(DlsmError, match="Another dlsm command"), acquire_lock(storage):
            pass
        token.check_held(storage)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 1.0)
    storage.write_bytes(token.name, b"")
    with acquire_lock(storage) as successor:
        assert storage.list_names() == [successor.name]
        with pytest.raises(DlsmError, match="lost its lock"):
            token.check_held(storage)
    assert storage.list_names() == []
