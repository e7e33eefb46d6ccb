"""Dense and sparse matrices, from files and from memory. Nothing here unpickles."""

import re
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np

from dlsm.engine.config.options import DataSource
from dlsm.engine.errors import DlsmError
from dlsm.engine.io.readers.in_memory import is_instance
from dlsm.engine.io.readers.locations import LocalInput, make_read_error
from dlsm.engine.io.readers.text_blocks import read_blocks

MATRIX_FORMATS = (".mtx", ".npz", ".npy")
# The size line, and the line after it. Comments and blank lines may precede both.
MATRIX_MARKET_SIZES = re.compile(rb"^[ \t]*(\d{1,20}(?:[ \t]+\d{1,20}){1,2})[ \t]*\n\s*(.*)", re.MULTILINE)

Matrix = Any  # A NumPy array, or a SciPy sparse array or matrix. SciPy is imported only when it is needed.


def is_sparse(value: object) -> bool:
    """Return whether `value` is a SciPy sparse array or matrix."""
    return is_instance(value, "scipy.sparse", "sparray") or is_instance(value, "scipy.sparse", "spmatrix")


def to_matrix(value: DataSource) -> Matrix | None:
    """Convert an array, a sparse matrix or a tensor. Return None for any other object."""
    if is_instance(value, "torch", "Tensor"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
        if "sparse" not in str(value.layout):
            return value.numpy()
        from scipy.sparse import coo_array

        value = value.to_sparse_coo().coalesce()
        return coo_array((value.values().numpy(), tuple(value.indices().numpy())), shape=value.shape)
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    return value if is_sparse(value) else None


def load_matrix(file: LocalInput, keys: Sequence[str]) -> Matrix:
    """Load a `.npy`, `.npz` or `.mtx` file. Of several arrays in an `.npz`, return the first that `keys` names.

    Raises:
        DlsmError: The file is malformed or holds pickled objects.
    """
    if file.extension == ".mtx":
        return load_matrix_market(file)[0]
    try:
        return _load_numpy(file, keys)
    except DlsmError:
        raise
    except Exception as error:  # NumPy, SciPy and the decompressors raise many types for malformed files.
        if "pickle" in str(error) or "Python objects" in str(error):
            raise DlsmError(f"{file.name} is not a plain array, and pickles are never loaded; save numbers.") from None
        raise make_read_error(file.name, file.extension, error) from None


def load_matrix_market(file: LocalInput) -> tuple[Matrix, bool]:
    """Return the matrix of a Matrix Market file, and whether its banner declares a symmetry.

    A file without a banner is a general coordinate matrix. The declared sizes are checked against the line count
    first, because SciPy allocates by them.
    """
    from scipy.io import mmread

    data = b"".join(block.text.encode() for block in read_blocks(file)).lstrip()
    try:
        if not (size_line := MATRIX_MARKET_SIZES.search(data)):
            raise ValueError("it has no line of sizes")
        if not re.match(rb"%+MatrixMarket", data):
            field = b"pattern" if len(size_line[2].split()) == 2 else b"real"
            data = b"%%MatrixMarket matrix coordinate " + field + b" general\n" + data
        banner = data[: data.index(b"\n")].lower()
        sizes = list(map(int, size_line[1].split()))
        # A dense symmetric matrix lists only one triangle.
        entry_count = sizes[0] * (sizes[1] - 1) // 2 if b"array" in banner else sizes[-1]
        line_count = data.count(b"\n")
        if entry_count > line_count or (b"array" in banner and max(sizes) > line_count):
            raise ValueError(f"it declares the sizes {size_line[1].decode()} and has only {line_count:,} lines")
        if b"general" not in banner and sizes[0] != sizes[1]:
            raise ValueError("a symmetric matrix must be square")
        return mmread(BytesIO(data), spmatrix=False), b"general" not in banner
    except (ValueError, OverflowError, RuntimeError) as error:
        raise make_read_error(file.name, "Matrix Market", error) from None


def _load_numpy(file: LocalInput, keys: Sequence[str]) -> Matrix:
    data = None
    if file.is_compressed:
        with file.open_bytes() as stream:
            data = stream.read()
    loaded = np.load(file.path, mmap_mode="r") if data is None else np.load(BytesIO(data))
    if isinstance(loaded, np.ndarray):
        return np.asarray(loaded)
    with loaded:
        if "format" in loaded and "shape" in loaded:
            from scipy.sparse import load_npz

            matrix = load_npz(file.path if data is None else BytesIO(data))
            if hasattr(matrix, "check_format"):
                matrix.check_format()
            return matrix
        names = loaded.files if len(loaded.files) == 1 else [key for key in keys if key in loaded]
        if not names:
            raise DlsmError(f"{file.name} holds the arrays {loaded.files}; save only one, or name it {keys[0]}.")
        return np.asarray(loaded[names[0]])
