import pytest

from dlsm import DlsmError
from dlsm.engine.storage.manifest import read_manifest, write_manifest


def test_manifest_is_checked_for_its_format_and_version(tmp_path):
    path = tmp_path / "run.json"
    write_manifest(path, "run", 2, {"steps": 5})
    assert read_manifest(path, "run", 3)["steps"] == 5
    with pytest.raises(DlsmError, match="format 2 and this dlsm reads up to 1; upgrade dlsm"):
        read_manifest(path, "run", 1)
    with pytest.raises(DlsmError, match="not a dlsm graph"):
        read_manifest(path, "graph", 2)
