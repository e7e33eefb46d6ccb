import gc
import multiprocessing
import os

import pytest
import torch

from dlsm.kernels.dispatch import Backend, use_backend

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")


# A full collection traverses the million long-lived objects of torch, numba and the collected tests.
gc.set_threshold(*gc.get_threshold()[:2], 1000)
# Child processes fork from a server that has imported these modules once.
multiprocessing.set_forkserver_preload(["tests.support.ranks", "pytest"])


def pytest_collection_modifyitems(items):
    """One xdist worker compiles numba's kernels while the other compiles Triton's, and then starts Ray's long tests."""

    def get_priority(item):
        is_first = item.path.parent.name == "compatibility" or item.path.name == "test_sm90.py"
        return 0 if is_first else 1 if item.get_closest_marker("ray") else 2

    items.sort(key=get_priority)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("triton"):
        pytest.importorskip("triton")
        pytest.importorskip("tests.support.interpreter").speed_up_interpreter()


@pytest.fixture
def triton_device():
    """A device on which operations use the Triton backend: the GPU, or the CPU under the interpreter."""
    if HAS_GPU:
        yield torch.device("cuda")
    else:
        with use_backend(Backend.TRITON):
            yield torch.device("cpu")


@pytest.fixture(params=["numba", pytest.param("triton", marks=pytest.mark.triton)])
def device(request):
    return torch.device("cpu") if request.param == "numba" else request.getfixturevalue("triton_device")
