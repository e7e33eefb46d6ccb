"""A directory on a local disk or in an object store, such as `s3://bucket/run` or `gs://bucket/run`."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.atomic import is_absent_or_empty, write_file_atomically
from dlsm.engine.storage.manifest import decode_manifest, encode_manifest, make_corrupt_file_error
from dlsm.engine.storage.paths import StrPath, expand_path, is_location, is_uri, redact_uri

LOCK_TOKEN_PREFIX = "lock-"
UPLOAD_MARKER = "uploading"  # Exists from the start of an upload until after its manifest is written.
COPY_BUFFER_BYTES = 1 << 24


class Storage:
    """Files addressed by `/`-separated names relative to a location. The empty name is the location itself.

    Every method raises `DlsmError` if the file system reports a failure.

    Attributes:
        location: The absolute path, or the URI with its credentials and options.
        name: The location as messages show it.
        is_remote: Whether the location is in an object store.
    """

    def __init__(self, location: StrPath) -> None:
        if not is_location(location) or location == "":
            raise DlsmError(f"Invalid location {location!r}: expected a path, or an s3:// or gs:// URI.")
        self.is_remote = is_uri(location)
        self.name = redact_uri(location)
        self.location = str(location if self.is_remote else expand_path(location))
        if self.is_remote and (scheme := urlsplit(self.location).scheme) not in ("s3", "gs"):
            raise DlsmError(f"Unsupported URI scheme {scheme!r} in {self.name}: expected a path, s3:// or gs://.")

    def get_location(self, name: str) -> str:
        """Return the path or URI of `name`. A URI keeps its credentials and options."""
        base, separator, query = self.location.partition("?") if self.is_remote else (self.location, "", "")
        return f"{base.rstrip('/')}/{name}{separator}{query}"

    def get_display_name(self, name: str) -> str:
        """Return the path or URI of `name` as messages show it."""
        return f"{self.name.rstrip('/')}/{name}" if name else self.name

    def list_files(self, directory: str = "") -> list[fs.FileInfo]:
        """Return the files directly in `directory`, which need not exist."""
        with self._resolve(directory) as (filesystem, path):
            entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return [entry for entry in entries if entry.is_file]

    def list_tree(self, directory: str = "") -> list[str]:
        """Return the sorted names, relative to `directory`, of all files below it."""
        with self._resolve(directory) as (filesystem, path):
            entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return sorted(str(PurePosixPath(entry.path).relative_to(path)) for entry in entries if entry.is_file)

    def list_names(self, directory: str = "") -> list[str]:
        """Return the sorted names of the files and non-empty subdirectories in `directory`."""
        # A non-recursive listing of GCS omits directories that have no marker object.
        return sorted({name.partition("/")[0] for name in self.list_tree(directory)})

    def has_file(self, name: str) -> bool:
        """Return whether `name` is an existing file."""
        with self._resolve(name) as (filesystem, path):
            return filesystem.get_file_info(path).is_file

    @contextmanager
    def open_input(self, name: str) -> Iterator[pa.NativeFile]:
        """Open a file for random access."""
        with self._resolve(name, is_required=True) as (filesystem, path), filesystem.open_input_file(path) as file:
            yield file

    def read_bytes(self, name: str) -> bytes:
        """Return the contents of a file."""
        with self.open_input(name) as file:
            return file.read()

    def read_manifest(self, name: str, format_name: str, max_version: int) -> dict[str, Any]:
        """Read a manifest. See `decode_manifest` for the errors."""
        data = self.read_bytes(name) if self.has_file(name) else None
        return decode_manifest(data, self.get_display_name(name), format_name, max_version)

    def download_file(self, name: str, destination: Path) -> None:
        """Copy a file to the local path `destination`."""
        with self._resolve(name, is_required=True) as (filesystem, path):
            copy_to_local_file(filesystem, path, destination)

    @contextmanager
    def stage_file(self, name: str) -> Iterator[Path]:
        """Yield a local path. The file written there atomically replaces `name` on success."""
        if not self.is_remote:
            with write_file_atomically(Path(self.location, name)) as path:
                yield path
            return
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, PurePosixPath(self._root[1], name).name)
            yield path
            self.upload_file(path, name)

    def write_bytes(self, name: str, content: bytes) -> None:
        """Atomically create or replace a file."""
        with self.stage_file(name) as path:
            path.write_bytes(content)

    def write_manifest(self, name: str, format_name: str, version: int, content: Mapping[str, Any]) -> None:
        """Atomically create or replace a manifest."""
        self.write_bytes(name, encode_manifest(format_name, version, content))

    def upload_file(self, source: Path, name: str) -> None:
        """Copy the local file `source` to `name`. If that fails, an existing object keeps its contents."""

        # `fs.copy_files` drops the status of the close, which is where a store reports a failed upload. A stream
        # that is abandoned publishes what it has, so it gets one write, in a thread that Ctrl-C does not interrupt.
        def upload() -> None:
            with self._resolve(name) as (filesystem, path), pa.memory_map(str(source)) as file:
                content = file.read_buffer()
                with filesystem.open_output_stream(path, compression=None) as stream:
                    stream.write(content)

        with ThreadPoolExecutor(1) as executor:
            executor.submit(upload).result()

    def remove(self, name: str) -> None:
        """Delete a file or a directory tree, if it exists."""
        with self._resolve(name) as (filesystem, path):
            file_type = filesystem.get_file_info(path).type
            if file_type == fs.FileType.File:
                filesystem.delete_file(path)
            elif filesystem.type_name == "gcs":  # Its `delete_dir` fails on a directory without a marker object.
                for file_name in self.list_tree(name):
                    filesystem.delete_file(f"{path}/{file_name}")
            elif file_type == fs.FileType.Directory:
                filesystem.delete_dir(path)

    def is_unused(self, manifest_name: str) -> bool:
        """Return whether the location is absent or empty, apart from what an interrupted write has left."""
        if not self.is_remote:
            return is_absent_or_empty(self.location)
        names = self._list_content_names()
        return not names or (UPLOAD_MARKER in names and manifest_name not in names)

    @contextmanager
    def begin_upload(self) -> Iterator[None]:
        """Clear an unused remote location. It counts as unused until the block writes the manifest, last."""
        self.write_bytes(UPLOAD_MARKER, b"")
        for name in self._list_content_names() - {UPLOAD_MARKER}:
            self.remove(name)
        yield
        self.remove(UPLOAD_MARKER)

    def upload_directory(self, source: Path, manifest_name: str) -> None:
        """Copy the local directory `source` to an unused remote location."""
        files = sorted(filter(Path.is_file, source.rglob("*")), key=lambda file: file == source / manifest_name)
        with self.begin_upload():
            for file in files:
                self.upload_file(file, file.relative_to(source).as_posix())

    def _list_content_names(self) -> set[str]:
        return {name for name in self.list_names() if not name.startswith(LOCK_TOKEN_PREFIX)}

    @cached_property
    def _root(self) -> tuple[fs.FileSystem, str]:
        return fs.FileSystem.from_uri(self.location) if self.is_remote else (fs.LocalFileSystem(), self.location)

    @contextmanager
    def _resolve(self, name: str, is_required: bool = False) -> Iterator[tuple[fs.FileSystem, str]]:
        """Yield the file system and the path of `name` in it, and convert the block's errors to `DlsmError`."""
        try:
            filesystem, root = self._root
            yield filesystem, str(PurePosixPath(root, name))
        except (OSError, pa.ArrowException) as error:
            if is_required and isinstance(error, FileNotFoundError):
                raise make_corrupt_file_error(self.get_display_name(name), error) from None
            raise DlsmError(
                f"Cannot access {self.get_display_name(name)} ({describe_failure(error, self.location)}); "
                "check the location and your access to it."
            ) from None


def copy_to_local_file(filesystem: fs.FileSystem, path: str, destination: Path) -> None:
    """Copy the bytes of the file `path` of `filesystem` to the local path `destination`."""
    with filesystem.open_input_stream(path, compression=None) as stream, destination.open("wb") as file:
        shutil.copyfileobj(stream, file, COPY_BUFFER_BYTES)


def describe_failure(error: Exception, location: str) -> str:
    """Return the message of `error` on one line, without the credentials in the URI `location`."""
    return " ".join(str(error).replace(location, redact_uri(location)).split())
