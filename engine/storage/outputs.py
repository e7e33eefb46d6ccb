"""Output files: protection of inputs against overwriting, and staging for object stores."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.atomic import check_file_target
from dlsm.engine.storage.filesystem import Storage
from dlsm.engine.storage.paths import StrPath, expand_path, is_location, is_uri, redact_uri


@contextmanager
def stage_output(out: StrPath, *, inputs: Iterable[object] = (), overwrite: bool = True) -> Iterator[Path]:
    """Yield the local path to write the file `out` to: `out` itself, or for a URI a file that is uploaded on success.

    Args:
        inputs: Files and directories that `out` must not overwrite. Values that are not locations are ignored.
        overwrite: Whether an upload may replace an existing object. Local files are up to their writer.

    Raises:
        DlsmError: Before the block runs, if `out` is protected or its store is unreachable; after it, if the upload
            fails.
    """
    storage = Storage(out)
    check_output(out, inputs)
    if storage.has_file("") and storage.is_remote and not overwrite:
        raise DlsmError(f"{storage.name} already exists; remove it or choose another name.")
    if storage.is_remote:
        with storage.stage_file("") as path:
            yield path
    else:
        check_file_target(out)
        yield expand_path(out)


def check_output(out: StrPath, inputs: Iterable[object], role: str = "an input") -> None:
    """Raise `DlsmError` if `out` is one of the locations among `inputs`, or is inside one. `role` describes them."""
    output = Storage(out)
    for source in inputs:
        if is_location(source) and _contains(source, output.location):
            raise DlsmError(
                f"Cannot write {output.name}: that would modify {redact_uri(source)}, which is {role}; "
                "choose another output path."
            )


def _contains(source: StrPath, out: StrPath) -> bool:
    """Return whether `out` is `source` or is inside it, through any symbolic or hard link."""
    source_name = redact_uri(source).removeprefix("file://")
    if is_uri(source_name) or is_uri(out):
        return f"{redact_uri(out)}/".startswith(source_name.rstrip("/") + "/")
    source_path = expand_path(source_name).resolve()
    output_path = expand_path(out)
    if any(path.is_relative_to(source_path) for path in (output_path.resolve(), output_path.parent.resolve())):
        return True
    if not output_path.exists():
        return False
    return any(path.exists() and path.samefile(output_path) for path in (source_path, *source_path.rglob("*")))
