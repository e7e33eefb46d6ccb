"""Local paths and URIs. `import dlsm` imports this module, so it must import nothing slow."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeGuard
from urllib.parse import urlsplit

StrPath = str | os.PathLike[str]


def is_location(source: object) -> TypeGuard[StrPath]:
    """Return whether `source` is a path or a URI, as opposed to data in memory."""
    return isinstance(source, str | os.PathLike)


def is_uri(location: object) -> bool:
    """Return whether `location` is a string of the form `scheme://...`."""
    return isinstance(location, str) and re.match(r"\w+://", location) is not None


def redact_uri(location: StrPath) -> str:
    """Return a URI without its credentials and query, for messages and manifests. A path is returned unchanged."""
    text = os.fspath(location)
    if not is_uri(text):
        return text
    parts = urlsplit(text)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def expand_path(path: StrPath) -> Path:
    """Return `path` as an absolute path with `~` expanded. Symbolic links are not resolved."""
    return Path(os.path.expanduser(path)).absolute()


def list_existing_locations(sources: Iterable[object]) -> list[str]:
    """Return the redacted URIs among `sources`, and the absolute paths of those that are files or directories."""
    locations = [source for source in sources if is_location(source)]
    paths = [expand_path(location) for location in locations if not is_uri(location)]
    uris = [redact_uri(location) for location in locations if is_uri(location)]
    return uris + [str(path) for path in paths if os.path.isfile(path) or os.path.isdir(path)]


def get_cache_directory(key: str) -> Path:
    """Return the directory for this machine's copy of the remote run or graph with the identifier `key`."""
    from platformdirs.unix import Unix  # The documented cache is ~/.cache/dlsm on macOS too.

    return Unix("dlsm").user_cache_path / "copies" / hashlib.sha256(key.encode()).hexdigest()[:32]
