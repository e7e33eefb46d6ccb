import pytest
import torch

from dlsm import DlsmError
from dlsm.engine.runtime.device import choose_pinned_arrays, count_pinned_bytes, select_device, use_tf32


@pytest.mark.parametrize("name", ["cuda:1", "gpu", "CPU"])
def test_unknown_device_is_refused(name):
    with pytest.raises(DlsmError, match=f"`device='{name}'`: expected one of auto, cpu, cuda"):
        select_device(name)


def test_earlier_arrays_have_priority_on_the_device():
    assert choose_pinned_arrays([60, 50, 40], 100) == [False, True, False]


def test_pinned_allocations_round_up_to_a_power_of_two():
    assert [count_pinned_bytes(size * 2**30) // 2**30 for size in (32, 33)] == [32, 64]


def test_tf32_context_restores_the_precision_of_the_caller():
    precision = torch.backends.cuda.matmul.fp32_precision
    with use_tf32():
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert torch.backends.cuda.matmul.fp32_precision == precision
