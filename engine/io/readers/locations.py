"""Resolving a path, directory, archive or URI to local files, and opening them."""

import io
import json
import lzma
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.paths import StrPath, expand_path, is_location, is_uri, redact_uri

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": None}
ARCHIVES = {".zip": "zip", ".tar": "tar", ".tgz": "tar"}
NON_DATA_NAME = re.compile(r"[._].*|(readme|licen[cs]e)\b.*", re.IGNORECASE)
DELTA_LOG = "_delta_log"


class LocalInput(NamedTuple):
    """A local file or directory that holds an input."""

    path: Path
    name: str  # For messages.
    encoding: str | None = None  # Of text; None is UTF-8 with an optional byte order mark.
    partition: tuple[tuple[str, str], ...] = ()  # The `key=value` directories between the input's root and the file.

    @property
    def extension(self) -> str:
        """The lowercase extension, ignoring that of a compression."""
        name = Path(self.path.name.lower())
        return Path(name.stem).suffix if name.suffix in COMPRESSIONS else name.suffix

    @property
    def is_compressed(self) -> bool:
        """Whether the file name ends in the extension of a compression."""
        return self.path.suffix.lower() in COMPRESSIONS

    def list_parts(self) -> list["LocalInput"]:
        """Return the file itself, or a directory's data files in order, without markers such as `_SUCCESS`."""
        if not self.path.is_dir():
            return [self]
        if (self.path / ".hoodie").is_dir():
            raise DlsmError(f"{self.name} is a Hudi table, which keeps outdated files; export it as Parquet.")
        paths = [path.relative_to(self.path) for path in sorted(self.path.rglob("*")) if path.is_file()]
        paths = [path for path in paths if not any(map(NON_DATA_NAME.fullmatch, path.parts))]
        if (self.path / DELTA_LOG).is_dir():
            paths = sorted(_list_delta_files(self))
        if not paths:
            raise DlsmError(f"{self.name} holds no data files; check the path.")
        return [
            LocalInput(self.path / path, f"{self.name.rstrip('/')}/{path}", self.encoding, _parse_partition(path))
            for path in paths
        ]

    def open_bytes(self) -> BinaryIO:
        """Open the file, decompressing it according to its name."""
        suffix = self.path.suffix.lower()
        if suffix == ".xz":
            return cast(BinaryIO, lzma.open(self.path))
        return pa.input_stream(self.path, COMPRESSIONS.get(suffix))

    @contextmanager
    def open_text(self) -> Iterator[io.TextIOWrapper]:
        """Open the file as text, keeping its line ends. Decoding and read errors in the block become `DlsmError`."""
        encoding = self.encoding or "utf-8"
        try:
            codec = "utf-8-sig" if re.fullmatch(r"utf[-_]?8", encoding, re.IGNORECASE) else encoding
            try:
                file = io.TextIOWrapper(self.open_bytes(), codec, newline="")
            except LookupError:
                raise DlsmError(f"Invalid `encoding={encoding!r}`: expected a name such as 'cp1252'.") from None
            with file:
                yield file
        except UnicodeError as error:
            raise DlsmError(
                f"{self.name} is not {encoding} text ({getattr(error, 'reason', error)}); "
                "set `encoding` to its encoding, such as 'cp1252' or 'utf-16'."
            ) from None
        except (OSError, EOFError, lzma.LZMAError) as error:
            raise make_read_error(self.name, "text", error) from None


def make_read_error(name: str, file_format: str, cause: Exception) -> DlsmError:
    """Return the error for an input that cannot be parsed as `file_format`."""
    reason = (str(cause).splitlines() or [type(cause).__name__])[0][:200].rstrip(".")
    return DlsmError(f"{name} cannot be read as {file_format} ({reason}); check that it is complete and well-formed.")


def get_input_paths(*sources: object) -> list[str]:
    """Return the absolute path, or the URI without credentials, of each of `sources` that exists outside memory."""
    locations = [source for source in sources if is_location(source)]
    uris = [redact_uri(location) for location in locations if is_uri(location)]
    return [str(path) for path in map(expand_path, locations) if os.path.exists(path)] + uris


@contextmanager
def open_location(source: StrPath, encoding: str | None, temp_directory: Path | None = None) -> Iterator[LocalInput]:
    """Yield `source` as a local input. Downloads and extracted archives are deleted when the block ends.

    Raises:
        DlsmError: `source` does not exist, or cannot be downloaded or extracted.
    """
    location = os.fspath(source)
    with tempfile.TemporaryDirectory(dir=temp_directory) as directory:
        if is_uri(location):
            from dlsm.engine.storage.download import download

            path = Path(directory, Path(unquote(urlsplit(location).path)).name.lstrip(".") or "download")
            download(location, path)
        else:
            path = expand_path(location)
            if not location or not os.path.exists(path):
                raise DlsmError(f"There is no file or directory {location or repr(location)}; check the path.")
            if not (path.is_file() or path.is_dir()):  # A pipe can be read only once.
                with path.open("rb") as pipe, Path(directory, "piped").open("wb") as copy:
                    shutil.copyfileobj(pipe, copy)
                path = Path(copy.name)
        local_input = LocalInput(path, redact_uri(location), encoding)
        if local_input.extension in ARCHIVES and path.is_file():
            local_input = _extract_archive(local_input, Path(directory, ".extracted"))
        yield local_input


def _extract_archive(archive: LocalInput, output_directory: Path) -> LocalInput:
    try:
        if ARCHIVES[archive.extension] == "zip":
            shutil.unpack_archive(archive.path, output_directory, "zip")
        else:
            shutil.unpack_archive(archive.path, output_directory, "tar", filter="data")
    except Exception as error:  # Each decompressor has its own exception types.
        raise make_read_error(archive.name, "an archive", error) from None
    output_directory.mkdir(exist_ok=True)
    return archive._replace(path=output_directory)


def _parse_partition(path: Path) -> tuple[tuple[str, str], ...]:
    entries = (name.partition("=") for name in path.parent.parts)
    return tuple((key, unquote(value)) for key, separator, value in entries if separator)


def _list_delta_files(table: LocalInput) -> set[Path]:
    """Replay the log of a Delta Lake table and return the relative paths of its current data files."""
    commits = sorted((table.path / DELTA_LOG).glob("[0-9]" * 20 + ".json"))
    paths: set[Path] = set()
    try:
        if not commits or [int(commit.stem) for commit in commits] != list(range(len(commits))):
            raise ValueError("its log does not start at version 0; export the table as Parquet")
        for commit in commits:
            actions = [json.loads(line) for line in commit.read_bytes().splitlines() if line.strip()]
            additions = [action["add"] for action in actions if "add" in action]
            if any(addition.get("deletionVector") for addition in additions):
                raise ValueError("it has deletion vectors; export the table as Parquet")
            paths -= {Path(unquote(action["remove"]["path"])) for action in actions if "remove" in action}
            paths |= {Path(unquote(addition["path"])) for addition in additions}
        if any(path.is_absolute() or ".." in path.parts for path in paths):
            raise ValueError("its log refers to files outside the table")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise make_read_error(table.name, "a Delta table", error) from None
    return paths
