"""Triton's interpreter, without two costs that do not affect its results. They are half of its time."""

import dataclasses
import functools

from triton.runtime import interpreter


@functools.cache
def speed_up_interpreter():
    # It evaluates every integer operation again in 64 bits, for assertions that only the debug mode checks.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    # It scans `triton.language` for builtins to patch at every call of a device function. The first call suffices.
    call_and_patch = interpreter.InterpretedFunction.__call__
    called_functions = set()

    def call(function, *arguments, **options):
        if function.fn in called_functions:
            return function.rewrite()(*arguments, **options)
        called_functions.add(function.fn)
        return call_and_patch(function, *arguments, **options)

    interpreter.InterpretedFunction.__call__ = call
