"""The adapter for numba's undocumented interfaces. Review it before raising numba's upper version bound."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from filelock import FileLock
from llvmlite import ir
from numba.core import caching, cgutils
from numba.core.compiler_lock import global_compiler_lock

__all__ = [
    "cgutils",
    "compile_to_address",
    "emit_call_by_address",
    "enable_disk_cache",
    "get_cpu_features",
    "get_max_thread_count",
    "ignore_literal_types",
    "serialize_compilation",
    "set_threading_layer_priority",
    "unpack_array",
]

_config: Any = numba.config  # Its attributes are created at run time.
_config_lock = threading.Lock()  # Kernel modules are imported on first use, by any thread.


class PathIndependentLocator(caching.UserProvidedCacheLocator):
    """numba's default adds a hash of the source's path, and Ray unpacks each job's code at a new path."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        """Return no subdirectory: the cache directory is already specific to the source's contents."""
        return ""


def enable_disk_cache(dispatcher: Any, directory: Path) -> None:
    """Cache the machine code of one compiled function under `directory`."""
    # numba has only process-wide settings, which it reads in `enable_caching`.
    with _config_lock:
        previous_settings = _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES
        _config.CACHE_DIR = str(directory)
        _config.CACHE_LOCATOR_CLASSES = f"{__name__}.{PathIndependentLocator.__name__}"
        try:
            dispatcher.enable_caching()
        finally:
            _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES = previous_settings


def serialize_compilation(dispatcher: Any, lock_path: Path) -> None:
    """Compile under a file lock, so that of several processes one compiles and the others load its machine code."""
    compile_signature = dispatcher.compile

    def compile_with_lock(signature: Any) -> Any:
        # Every thread takes numba's lock first, and a caller's file before its callees', so there is no deadlock.
        with global_compiler_lock, FileLock(lock_path):
            return compile_signature(signature)

    dispatcher.compile = compile_with_lock


def ignore_literal_types(dispatcher: Any) -> None:
    """Make calls from other kernels share one compilation. numba would compile again for each constant argument."""
    get_call_template = dispatcher.get_call_template

    def get_generic_template(argument_types: Sequence[Any], keyword_types: Any) -> Any:
        return get_call_template(tuple(map(numba.types.unliteral, argument_types)), keyword_types)

    dispatcher.get_call_template = get_generic_template


def get_cpu_features() -> str:
    """Return the LLVM feature string that numba compiles for, such as `"+avx2,-avx512f"`."""
    if _config.CPU_FEATURES is None:
        return llvmlite.binding.get_host_cpu_features().flatten()
    return _config.CPU_FEATURES


def get_max_thread_count() -> int:
    """Return the size of numba's thread pool."""
    return _config.NUMBA_NUM_THREADS


def set_threading_layer_priority(layers: list[str]) -> None:
    """Set the order in which numba tries its threading layers."""
    _config.THREADING_LAYER_PRIORITY = layers


def compile_to_address(dispatcher: Any, argument_types: tuple[Any, ...]) -> int:
    """Compile a function for `argument_types`, and return the address of its machine code."""
    dispatcher.compile(argument_types)
    compiled = dispatcher.overloads[argument_types]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def emit_call_by_address(
    context: Any,
    builder: ir.IRBuilder,
    address: ir.Value,
    return_type: Any,
    argument_types: Sequence[Any],
    arguments: Sequence[ir.Value],
) -> tuple[ir.Value, ir.Value]:
    """Emit a call in numba's calling convention. Return a flag that is set if it raised, and its result."""
    function_type = context.call_conv.get_function_type(return_type, argument_types)
    function = builder.inttoptr(address, function_type.as_pointer())
    status, result = context.call_conv.call_function(builder, function, return_type, argument_types, arguments)
    return status.is_error, result


def unpack_array(context: Any, builder: ir.IRBuilder, array_type: Any, array: ir.Value) -> Any:
    """Return the structure of an array value, with the fields `data`, `shape` and `strides`."""
    return context.make_array(array_type)(context, builder, array)
