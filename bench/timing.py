"""The time of a function, and the time and peak memory of a command."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import psutil
import torch

WARMUP_REPEAT_COUNT = 2
POLL_INTERVAL_SECONDS = 0.05


def measure_median_seconds(function: Callable[[], object], repeats: int = 7, calls: int = 1) -> float:
    """Return the seconds per call: the median of `repeats` runs of `calls` calls each, after a warm-up."""
    durations = []
    for _ in range(WARMUP_REPEAT_COUNT + repeats):
        start_time = time.perf_counter()
        for _ in range(calls):
            function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        durations.append((time.perf_counter() - start_time) / calls)
    return statistics.median(durations[WARMUP_REPEAT_COUNT:])


class CommandMeasurement(NamedTuple):
    """The cost and the standard output of a command."""

    seconds: float
    peak_gib: float  # Resident memory of the process and its descendants, including mapped files.
    output: str


def measure_command(command: Sequence[object], **popen_options: Any) -> CommandMeasurement:
    """Run `command` to completion. Raise `CalledProcessError` if it fails."""
    arguments = [str(argument) for argument in command]
    with tempfile.TemporaryFile("w+") as output:
        peak_bytes = 0
        start_time = time.perf_counter()
        process = psutil.Popen(arguments, stdout=output, **popen_options)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                members = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
            time.sleep(POLL_INTERVAL_SECONDS)
        seconds = time.perf_counter() - start_time
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, arguments)
        output.seek(0)
        return CommandMeasurement(seconds, peak_bytes / 2**30, output.read())


def measure_dlsm(*arguments: object, **popen_options: Any) -> CommandMeasurement:
    """Measure `dlsm` with `arguments`, in a new process."""
    return measure_command([sys.executable, "-m", "dlsm", *arguments], **popen_options)
