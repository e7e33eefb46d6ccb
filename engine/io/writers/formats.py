"""The output formats, by file extension."""

from collections.abc import Collection
from pathlib import Path

from dlsm.engine.errors import DlsmError
from dlsm.engine.storage.paths import StrPath

DELIMITERS = {".tsv": "\t", ".csv": ",", ".tsv.gz": "\t", ".csv.gz": ","}
TABLE_FORMATS = (".parquet", *DELIMITERS)
EXPORT_FORMATS = (*TABLE_FORMATS, ".npz", ".safetensors", ".txt")


def get_file_format(path: StrPath, extensions: Collection[str]) -> str:
    """Return the member of `extensions` that ends `path`, ignoring case. Raise `DlsmError` if there is none."""
    for extension in extensions:
        if Path(path).name.lower().endswith(extension):
            return extension
    raise DlsmError(f"Unsupported extension in the output path {str(path)!r}: expected {', '.join(extensions)}.")
