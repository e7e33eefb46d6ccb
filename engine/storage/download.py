"""Downloads of inputs: a file over HTTP, or a file or directory tree from any file system that pyarrow supports."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.request import Request, urlopen

import pyarrow as pa
from pyarrow import fs

from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.filesystem import copy_to_local_file, describe_failure
from dlsm.engine.storage.paths import redact_uri

TIMEOUT_SECONDS = 60


def download(uri: str, destination: Path) -> None:
    """Copy the file or directory tree at `uri` to the new local path `destination`, without decompressing it.

    Raises:
        DlsmError: The source does not exist, or the transfer fails or ends early.
    """
    with _translate_errors(uri):
        if _is_http(uri):
            with urlopen(uri, timeout=TIMEOUT_SECONDS) as response, destination.open("wb") as file:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise OSError("the connection closed early")
            return
        filesystem, root = fs.FileSystem.from_uri(uri)
        for entry in _list_tree(filesystem, root):
            relative_path = PurePosixPath(entry.path).relative_to(root)
            if ".." in relative_path.parts:
                raise OSError(f"{entry.path} is outside the directory")
            (destination / relative_path).parent.mkdir(parents=True, exist_ok=True)
            copy_to_local_file(filesystem, entry.path, destination / relative_path)


def get_remote_version(uri: str) -> str | None:
    """Return a string that changes when the data at `uri` changes, without downloading the data.

    Returns None if an HTTP server answers a HEAD request with neither an ETag nor a modification time.

    Raises:
        DlsmError: The source does not exist or cannot be reached.
    """
    with _translate_errors(uri):
        if not _is_http(uri):
            entries = _list_tree(*fs.FileSystem.from_uri(uri))
            return repr(sorted((entry.path, entry.size, entry.mtime_ns) for entry in entries))
        with urlopen(Request(uri, method="HEAD"), timeout=TIMEOUT_SECONDS) as response:
            validators = [response.headers.get(name) for name in ("ETag", "Last-Modified")]
            return repr([*validators, response.headers.get("Content-Length")]) if any(validators) else None


def _is_http(uri: str) -> bool:
    return uri.lower().startswith(("http://", "https://"))


def _list_tree(filesystem: fs.FileSystem, root: str) -> list[fs.FileInfo]:
    """Return the file at `root`, or all files below the directory `root`."""
    root = root.rstrip("/")
    if (info := filesystem.get_file_info(root)).is_file:
        return [info]
    selector = fs.FileSelector(root, allow_not_found=True, recursive=True)
    if files := [entry for entry in filesystem.get_file_info(selector) if entry.is_file]:
        return files
    raise OSError("it does not exist or is empty")


@contextmanager
def _translate_errors(uri: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, HTTPException, pa.ArrowException) as error:
        cause = describe_failure(error, uri)
        raise DlsmError(f"Cannot fetch {redact_uri(uri)} ({cause}); check the URI and your access to it.") from None
