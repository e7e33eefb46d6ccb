import numpy as np
import pytest

from dlsm.kernels.compiler.numba_jit import kernel
from dlsm.kernels.compiler.parallel import get_partition_range, run_parallel
from tests.support.kernels import use_thread_count


@kernel
def scale_values(thread_index, thread_count, values, factor, negate, allocation_size):
    np.empty(allocation_size if thread_index == thread_count - 1 else 0)[:1] = 0
    for index in range(*get_partition_range(len(values), thread_index, thread_count)):
        values[index] *= -factor if negate else factor


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_each_partition_runs_once_for_any_dtype_and_stride(thread_count):
    with use_thread_count(thread_count):
        for dtype, step, factor in (np.float32, 1, 0.5), (np.float32, 3, 0.5), (np.int64, 1, 7), (np.float32, 1, 7):
            values = np.arange(23, dtype=dtype)
            expected = values.copy()
            expected[::step] *= -factor
            run_parallel(scale_values, values[::step], factor, True, 0)
            assert np.array_equal(values, expected)


@pytest.mark.parametrize("thread_count", [1, 2])
def test_a_failure_on_one_thread_is_raised(thread_count):
    with use_thread_count(thread_count), pytest.raises(MemoryError):
        run_parallel(scale_values, np.ones(4, np.float32), 0.5, False, 2**57)
