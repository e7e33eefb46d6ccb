"""Runs numba kernels on `torch.get_num_threads()` threads.

One parallel loop serves every kernel and calls it by address. With a `prange` loop in each kernel, numba would
optimize every kernel several times, which lengthens the first run's compilation.
"""

import functools
import os
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from dlsm.kernels.compiler.numba_internals import (
    cgutils,
    compile_to_address,
    emit_call_by_address,
    get_max_thread_count,
    set_threading_layer_priority,
)
from dlsm.kernels.compiler.numba_jit import kernel
from dlsm.kernels.compiler.simd import I64, intrinsic

# A task takes (thread_index, thread_count, closure_address), and returns 1 if the kernel raised an exception.
TASK_TYPE = ir.FunctionType(I64, [I64] * 3)
INT64 = numba.int64

# numba prefers TBB where it is installed, as under conda. Its threads would compete with torch's; OpenMP's are shared.
if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    set_threading_layer_priority(["omp", "tbb", "workqueue"])

_launchers: dict[tuple[object, ...], Callable[..., int]] = {}


@kernel
def get_partition_range(item_count: int, partition_index: int, partition_count: int) -> tuple[int, int]:
    """Return the start and stop of one of `partition_count` even partitions of `range(item_count)`."""
    return item_count * partition_index // partition_count, item_count * (partition_index + 1) // partition_count


def run_parallel(body: Any, *arguments: object) -> None:
    """Call the kernel `body(thread_index, thread_count, *arguments)` once on each thread.

    Raises:
        MemoryError: The kernel raised an exception on some thread. Only allocations raise in these kernels.
    """
    import torch  # Kernels that run on one thread do not need it.

    thread_count = torch.get_num_threads()
    if thread_count == 1:
        body(0, 1, *arguments)
        return
    numba.set_num_threads(min(thread_count, get_max_thread_count()))
    signature = [
        (argument.dtype, argument.ndim, argument.flags.num) if type(argument) is np.ndarray else type(argument)
        for argument in arguments
    ]
    key = (body, *signature)
    if key not in _launchers:
        _launchers[key] = _compile_launcher(body, numba.typeof(arguments))
    failure_count = _launchers[key](thread_count, arguments)
    if torch.get_num_threads() != thread_count:  # numba's first parallel call resets OpenMP's thread count.
        torch.set_num_threads(thread_count)
    if failure_count:
        raise MemoryError(f"{body.__name__} failed on {failure_count} of {thread_count} threads, likely out of memory.")


def _compile_launcher(body: Any, argument_types: Any) -> Callable[..., int]:
    loop_address = compile_to_address(_run_tasks, (INT64, INT64, INT64))
    body_address = compile_to_address(body, (INT64, INT64, *argument_types))
    # One copy for each body: processes that add different signatures to one function's cache can corrupt its index.
    name = f"launch_{body.__module__}_{body.__name__}".replace(".", "_")
    launcher = kernel(types.FunctionType(_launch_body.__code__.replace(co_name=name, co_qualname=name), globals()))
    return functools.partial(launcher.compile((INT64, INT64, INT64, argument_types)), loop_address, body_address)


def _launch_body(loop_address: int, body_address: int, thread_count: int, arguments: tuple[object, ...]) -> int:
    return _call_parallel_loop(loop_address, body_address, thread_count, arguments)


@kernel(parallel=True)
def _run_tasks(task_address: int, thread_count: int, closure_address: int) -> int:
    failure_count = 0
    for thread_index in numba.prange(thread_count):
        failure_count += _call_task(task_address, thread_index, thread_count, closure_address)
    return failure_count


@intrinsic
def _call_task(typing_context: Any, task_address: Any, thread_index: Any, thread_count: Any, closure: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        return builder.call(builder.inttoptr(values[0], TASK_TYPE.as_pointer()), values[1:])

    return INT64(INT64, INT64, INT64, INT64), emit


@intrinsic
def _call_parallel_loop(typing_context: Any, loop: Any, body: Any, thread_count: Any, argument_types: Any) -> Any:
    """Emit a task that reads the body's address and arguments from a closure on this thread's stack, and run it."""

    def emit(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        loop_address, body_address, task_count, arguments = values
        closure = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, [body_address, arguments]))
        task = _emit_task(context, builder.module, closure.type, argument_types)
        loop_arguments = [builder.ptrtoint(task, I64), task_count, builder.ptrtoint(closure, I64)]
        _, failure_count = emit_call_by_address(context, builder, loop_address, INT64, (INT64,) * 3, loop_arguments)
        return failure_count

    return INT64(INT64, INT64, INT64, argument_types), emit


def _emit_task(context: Any, module: ir.Module, closure_type: ir.Type, argument_types: Any) -> ir.Function:
    task = ir.Function(module, TASK_TYPE, module.get_unique_name("task"))
    task.linkage = "internal"
    builder = ir.IRBuilder(task.append_basic_block())
    thread_index, thread_count, closure_address = task.args
    closure = builder.load(builder.inttoptr(closure_address, closure_type))
    body_address, packed_arguments = cgutils.unpack_tuple(builder, closure, 2)
    arguments = [thread_index, thread_count, *cgutils.unpack_tuple(builder, packed_arguments, len(argument_types))]
    body_types = (INT64, INT64, *argument_types)
    has_failed, _ = emit_call_by_address(context, builder, body_address, numba.none, body_types, arguments)
    builder.ret(builder.zext(has_failed, I64))
    return task
