"""Detection of changed inputs from their metadata, without reading them."""

from contextlib import suppress

from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.download import get_remote_version
from dlsm.engine.storage.paths import expand_path, is_location, is_uri, redact_uri


def get_input_version(source: object) -> str | None:
    """Return a string that changes when the file or directory `source` changes.

    Returns None if only reading can tell: for data in memory, a pipe, a missing path, or a server without metadata.
    """
    if not is_location(source):
        return None
    if is_uri(source):
        with suppress(DlsmError):  # A signed URL may permit GET and not HEAD. Reading reports any other failure.
            if version := get_remote_version(str(source)):
                return f"{redact_uri(source)} {version}"
        return None
    root = expand_path(source)
    statuses = [(path, path.stat()) for path in sorted([root, *root.rglob("*")]) if path.is_file()]
    versions = [(str(path), status.st_ino, status.st_size, status.st_mtime_ns) for path, status in statuses]
    return repr(versions) if versions else None
