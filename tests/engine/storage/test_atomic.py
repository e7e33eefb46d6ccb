import os
import stat
from pathlib import Path

import pytest

from dlsm import DlsmError
from dlsm.engine.storage.atomic import write_directory_atomically, write_file_atomically


def list_tree(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


def test_failed_write_keeps_the_previous_file(tmp_path):
    path = tmp_path / "a.tsv.gz"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_file_atomically(path) as temporary:
        assert temporary.name.endswith(".tsv.gz")
        temporary.write_text("partial")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list_tree(tmp_path) == ["a.tsv.gz"]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_replaced_file_keeps_its_permissions_and_its_symbolic_link(tmp_path, mode):
    target = tmp_path / "target"
    target.write_text("old")
    target.chmod(mode)
    link = tmp_path / "links" / "link.tsv"
    link.parent.mkdir()
    link.symlink_to(target)
    with write_file_atomically(link) as temporary:
        assert temporary.suffix == ".tsv"
        temporary.write_text("new")
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == mode


@pytest.mark.parametrize(
    ("name", "cause"), [("directory", "a directory"), ("pipe", "not a regular file"), ("file/below", "File exists")]
)
def test_unwritable_path_is_refused(tmp_path, name, cause):
    (tmp_path / "directory").mkdir()
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DlsmError, match=f"Cannot write .*{name}.*{cause}"), write_file_atomically(tmp_path / name):
        pass


def test_non_empty_directory_is_not_replaced(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "old").touch()
    with pytest.raises(DlsmError, match="not empty"), write_directory_atomically(tmp_path / "out") as temporary:
        (temporary / "new").touch()
    assert list_tree(tmp_path) == ["out", "out/old"]


def test_empty_working_directory_is_filled_and_stays_valid(tmp_path, monkeypatch):
    tmp_path.chmod(0o700)
    monkeypatch.chdir(tmp_path)
    with write_directory_atomically(".") as temporary:
        (temporary / "new").touch()
    assert list_tree(Path()) == ["new"]
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700
