"""Versioned JSON manifests, and the error for a stored file that cannot be read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.atomic import write_file_atomically
from dlsm.engine.storage.paths import StrPath


def make_corrupt_file_error(path: StrPath, cause: Exception | str) -> DlsmError:
    """Return the error for a missing, truncated or invalid file of a stored run or graph."""
    problem = "is missing" if isinstance(cause, FileNotFoundError) else f"is truncated or corrupt ({cause})"
    return DlsmError(f"{path} {problem}; restore the file, or create the run or graph again.")


def write_manifest(path: StrPath, format_name: str, version: int, content: Mapping[str, Any]) -> None:
    """Atomically write `content` as JSON, marked as `version` of the format `format_name` (such as "graph")."""
    with write_file_atomically(path) as temporary:
        temporary.write_bytes(encode_manifest(format_name, version, content))


def read_manifest(path: StrPath, format_name: str, max_version: int) -> dict[str, Any]:
    """Read a local manifest. See `decode_manifest` for the errors."""
    try:
        data = Path(path).read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        data = None
    return decode_manifest(data, str(path), format_name, max_version)


def encode_manifest(format_name: str, version: int, content: Mapping[str, Any]) -> bytes:
    """Return the bytes of a manifest."""
    return (json.dumps({"format": f"dlsm {format_name}", "version": version, **content}, indent=1) + "\n").encode()


def decode_manifest(data: bytes | None, path: str, format_name: str, max_version: int) -> dict[str, Any]:
    """Parse the bytes of the manifest at `path`; None stands for a missing file.

    Raises:
        DlsmError: The manifest is missing or corrupt, has another format, or is newer than `max_version`.
    """
    directory = path.rpartition("/")[0] or "."
    if data is None:
        raise DlsmError(f"{directory} is not a dlsm {format_name} directory: {path} is missing; check the path.")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise make_corrupt_file_error(path, error) from None
    is_manifest = isinstance(content, dict) and isinstance(content.get("version"), int)
    if not is_manifest or content.get("format") != f"dlsm {format_name}":
        raise DlsmError(f"{directory} is not a dlsm {format_name} directory: {path} has another format.")
    if content["version"] > max_version:
        raise DlsmError(
            f"{path} has {format_name} format {content['version']} and this dlsm reads up to {max_version}; "
            "upgrade dlsm."
        )
    return content
