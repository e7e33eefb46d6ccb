"""Backend selection, and the dtypes that operations accept."""

import enum
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from dlsm.kernels.checks import check_array
from dlsm.kernels.types import CSR

__all__ = [
    "INDEX_DTYPES",
    "INT32",
    "INT64",
    "Backend",
    "check_array",
    "check_csr",
    "get_backend",
    "get_float_dtypes",
    "load_kernels",
    "to_numpy_views",
    "use_backend",
]

INT32 = (torch.int32,)
INT64 = (torch.int64,)
INDEX_DTYPES = (torch.int32, torch.int64)


class Backend(enum.StrEnum):
    """An implementation of the operations."""

    REFERENCE = "reference"  # Plain torch, on any device, in float32 or float64.
    NUMBA = "numba"
    TRITON = "triton"  # On CPU tensors it needs TRITON_INTERPRET=1.


# Not a context variable: the autograd and prefetch threads must see the override too.
_backend_override: Backend | None = None


def get_backend(device: torch.device) -> Backend:
    """Return the backend that `use_backend` selected, or else Triton for a CUDA device and numba for the CPU."""
    if _backend_override is not None:
        return _backend_override
    return Backend.TRITON if device.type == "cuda" else Backend.NUMBA


def load_kernels(package: str, device: torch.device, suffix: str = "") -> Any:
    """Return the module of `package` that implements the backend of `device`: `reference`, `cpu` or `gpu`.

    It is imported on first use, so a process loads only the compiler that it needs. `suffix` selects among the numba
    and Triton modules of a package that has several, such as `cpu_lookup`. The caller's protocol types the result.
    """
    module_names = {Backend.REFERENCE: "reference", Backend.NUMBA: f"cpu{suffix}", Backend.TRITON: f"gpu{suffix}"}
    return importlib.import_module(f"{package}.{module_names[get_backend(device)]}")


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Run every operation of this process, on all threads and devices, on `backend` within the context."""
    global _backend_override
    previous_backend = _backend_override
    _backend_override = Backend(backend)
    try:
        yield
    finally:
        _backend_override = previous_backend


def get_float_dtypes() -> tuple[torch.dtype, ...]:
    """Return the floating-point dtypes that operations accept: float32, and float64 on the reference backend."""
    return (torch.float32, torch.float64) if _backend_override is Backend.REFERENCE else (torch.float32,)


def check_csr(name: str, csr: CSR[torch.Tensor]) -> None:
    """Check that the argument `name` has a 1-D int64 `indptr` and 1-D int32 `indices`."""
    check_array(f"{name}.indptr", csr.indptr, INT64, (None,))
    check_array(f"{name}.indices", csr.indices, INT32, (None,))


def to_numpy_views(*tensors: torch.Tensor) -> list[np.ndarray]:
    """Return arrays that share the memory of CPU tensors. Gradient recording must be off if any requires a gradient."""
    return [tensor.numpy() for tensor in tensors]
