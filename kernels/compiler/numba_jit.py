"""numba's compiler with this project's options, and a disk cache keyed on each kernel's dependencies."""

import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs

from dlsm.kernels.compiler.numba_internals import enable_disk_cache, ignore_literal_types, serialize_compilation

Array = np.ndarray

# Not the full set: infinities and NaNs must propagate, so that a diverging run is detected.
FASTMATH = {"contract", "reassoc", "nsz", "arcp"}
JIT_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": FASTMATH, "error_model": "numpy", "no_cfunc_wrapper": True}
KERNELS_DIRECTORY = Path(__file__).resolve().parent.parent
CACHE_DIRECTORY = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path()) / "dlsm"
IMPORT_PATTERN = re.compile(rb"dlsm\.kernels(?:\.| import )(\w+)")


def compute_cache_key(source_path: Path, kernels_directory: Path = KERNELS_DIRECTORY) -> str:
    """Hash numba's version and every source that can change the machine code of the kernels in `source_path`.

    numba itself tracks only a kernel's own file, although it inlines functions and constants from other files. This
    key covers the file, the compiler package, and every module or package of `dlsm.kernels` that they import,
    transitively.
    """
    source = source_path.read_bytes()
    digest = hashlib.sha256(numba.__version__.encode() + source)
    pending_names = [b"compiler", *IMPORT_PATTERN.findall(source)]
    visited_names = set()
    while pending_names:
        name = pending_names.pop()
        if name not in visited_names:
            visited_names.add(name)
            for pattern in (f"{name.decode()}.py", f"{name.decode()}/**/*.py"):
                for path in sorted(kernels_directory.glob(pattern)):
                    source = path.read_bytes()
                    digest.update(source)
                    pending_names += IMPORT_PATTERN.findall(source)
    return digest.hexdigest()[:16]


@functools.cache
def _create_cache_directory(source_file: str) -> Path | None:
    """Return `None` if the directory is not writable, in which case every process compiles again."""
    try:
        directory = CACHE_DIRECTORY / compute_cache_key(Path(source_file))
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return None
    return directory


def kernel(function: Callable[..., Any] | None = None, *, parallel: bool = False) -> Any:
    """Compile `function` on its first call, and run it without the GIL. Use `@kernel` or `@kernel(parallel=True)`."""
    if function is None:
        return functools.partial(kernel, parallel=parallel)
    dispatcher = numba.njit(function, parallel=parallel, **JIT_OPTIONS)
    ignore_literal_types(dispatcher)
    directory = _create_cache_directory(function.__code__.co_filename)
    if directory is not None:
        enable_disk_cache(dispatcher, directory)
        serialize_compilation(dispatcher, directory / f"{function.__name__}.lock")
    return dispatcher
