import subprocess
import sys

import pytest

from bench import timing


def test_median_excludes_the_warmup_and_is_per_call(monkeypatch):
    elapsed = [0.0]
    durations = iter([100, 100, 100, 100, 1, 1, 9, 9, 2, 4])

    def advance_time():
        elapsed[0] += next(durations)

    monkeypatch.setattr(timing.time, "perf_counter", lambda: elapsed[0])
    assert timing.measure_median_seconds(advance_time, repeats=3, calls=2) == 3


def test_command_measurement_has_the_output_and_the_peak_memory():
    code = "import time; data = b'x' * 2**27; print(len(data)); time.sleep(0.5)"
    measurement = timing.measure_command([sys.executable, "-c", code])
    assert measurement.output == f"{2**27}\n"
    assert 0.125 < measurement.peak_gib < 0.5


def test_failed_command_raises():
    with pytest.raises(subprocess.CalledProcessError):
        timing.measure_command([sys.executable, "-c", "raise SystemExit(3)"])
