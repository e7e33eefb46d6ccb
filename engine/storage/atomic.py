"""Atomic writes of local files and directories."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.paths import StrPath, expand_path

PARTIAL_PREFIX = ".partial-"


@contextmanager
def write_file_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path with the suffixes of `path`. The file written there replaces `path` on success.

    If `path` is a symbolic link, its target is replaced. A replaced file keeps its permissions.

    Raises:
        DlsmError: `path` exists and is not a regular file, or its directory is not writable.
    """
    target = expand_path(path).resolve()
    check_file_target(path)
    with _reserve_temporary_path(target.parent, Path(path).name, path) as temporary:
        previous = target.stat() if target.exists() else None
        if previous:
            temporary.touch(mode=0o600)  # The contents of a private file must not be readable in the meantime.
        yield temporary
        _sync_to_disk(temporary)
        if previous:
            with suppress(PermissionError):  # Only root can give a file to another user.
                os.chown(temporary, -1, previous.st_gid)
                os.chown(temporary, previous.st_uid, -1)
            temporary.chmod(stat.S_IMODE(previous.st_mode))
        temporary.replace(target)


def check_file_target(path: StrPath) -> None:
    """Raise `DlsmError` if `path` exists and is not a regular file."""
    target = expand_path(path)
    if target.exists() and not target.is_file():
        file_type = "a directory" if target.is_dir() else "not a regular file"
        raise DlsmError(f"Cannot write {path}: it is {file_type}; expected the path of a file.")


@contextmanager
def write_directory_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary directory whose contents appear at `path` on success. Delete it to cancel the write.

    An absent `path` appears in one rename. An empty directory is kept, since it may be the working directory or a
    mount point: the entries are moved into it, manifests (`*.json`) last.

    Raises:
        DlsmError: `path` is neither absent nor empty when the block ends, or it is not writable.
    """
    target = expand_path(path).resolve()
    fill_existing = target.is_dir() and is_absent_or_empty(target)
    with _reserve_temporary_path(target if fill_existing else target.parent, target.name, path) as temporary:
        temporary.mkdir()
        yield temporary
        if not temporary.exists():
            return
        for entry in [*temporary.rglob("*"), temporary]:
            _sync_to_disk(entry)
        if not is_absent_or_empty(target):
            raise DlsmError(f"{path} already exists and is not empty; remove it or choose another `out`.")
        if fill_existing:
            for entry in sorted(temporary.iterdir(), key=lambda entry: (entry.suffix == ".json", entry.name)):
                entry.rename(target / entry.name)
        else:
            temporary.replace(target)


def is_absent_or_empty(path: StrPath) -> bool:
    """Return whether `path` does not exist, or is a directory that holds only unfinished atomic writes."""
    path = expand_path(path)
    if not path.is_dir():
        return not path.exists()
    return all(entry.name.startswith(PARTIAL_PREFIX) for entry in path.iterdir())


def link_or_copy(source: StrPath, destination: StrPath) -> None:
    """Hard-link an immutable file, or copy it where the file system cannot link it."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


@contextmanager
def _reserve_temporary_path(directory: Path, name: str, output: StrPath) -> Iterator[Path]:
    """Yield an unused path in `directory` that ends in `name`, and delete whatever is left there afterwards."""
    temporary = directory / f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{name[-50:]}"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        temporary.touch(exist_ok=False)
        temporary.unlink()
    except OSError as error:
        raise DlsmError(f"Cannot write {output} ({error.strerror}); choose another path.") from None
    try:
        yield temporary
        _sync_to_disk(directory)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary, ignore_errors=True)
        else:
            temporary.unlink(missing_ok=True)


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
